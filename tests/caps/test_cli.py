import subprocess
import sys

import pytest
from click.testing import CliRunner

from caps_pretrain import annotate
from caps_pretrain.cli import main
from tests.caps.samples import SUMS, write_project


def test_annotate_prints_one_target_or_all(tmp_path):
    file = tmp_path / "Add.JAVA"
    file.write_bytes(SUMS["java"].replace("\n", "\r\n").encode("utf-8-sig"))
    result = CliRunner().invoke(main, ["annotate", str(file), "--objective", "token-types"])
    assert result.stdout == annotate(SUMS["java"], "java", "token-types") + "\n"
    result = CliRunner().invoke(
        main, ["annotate", "-", "--language", "py", "--abstract-names"], input="x = 1\n"
    )
    assert "== sememes ==\nassign[var[int], op[=], literal[int]]\n\n== dependencies ==" in result.stdout


@pytest.mark.parametrize(
    ("command", "message"),
    [
        ("annotate notes.txt", "notes.txt: cannot tell the language"),
        ("annotate latin.py", "latin.py: line 2: not UTF-8"),
        ("annotate missing.py", "No such file"),
        ("build missing --out corpus", "missing: no such file or folder"),
        ("build notes.txt --out corpus", "neither source code nor"),
        (
            "build latin.py --out corpus --workers 1",
            "no usable function was found (unreadable file: latin.py, line 2",
        ),
        ("build --out corpus", "name a source folder"),
    ],
)
def test_bad_input_gives_one_line(tmp_path, monkeypatch, command, message):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "notes.txt").write_text("x")
    (tmp_path / "latin.py").write_bytes(b"x = 1\ny = '\xe9'\n")
    result = CliRunner().invoke(main, command.split())
    assert result.exit_code == 1
    assert message in result.stderr and result.stderr.count("\n") == 1


def test_annotating_and_building_load_no_torch(tmp_path):
    project = write_project(tmp_path / "project", files=2)
    commands = [["train", "--help"], ["annotate", str(project / "m0.py")]]
    commands.append(["build", str(project), "--out", str(tmp_path / "corpus"), "--workers", "1"])
    script = f"""
import sys
from caps_pretrain.cli import main
for arguments in {commands!r}:
    main(arguments, standalone_mode=False)
assert not {{"torch", "transformers", "peft"}} & sys.modules.keys()
"""
    subprocess.run([sys.executable, "-c", script], check=True, capture_output=True)
    assert (tmp_path / "corpus/data/train-java-00000.arrow").exists()
