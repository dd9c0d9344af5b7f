"""What may be published holds nothing of the user's data or machine."""

import json
import os
import re
import shutil
import stat

import pytest
from huggingface_hub import constants
from peft import PeftModel

from peft_struct import load_backbone
from peft_struct.training.methods import METHODS
from tests.bench.folders import snapshot
from tests.tasks.files import write, write_table

SECRETS = re.compile(rb"(?i)payroll|salary|hunter2|4815162|confidential|wages|acme|col_")
CODE = 'int payroll{0}(int salary) {{ /* confidential */ log("hunter2"); return 4815162 + {0}; }}'
SHORT = ("--language", "java", "--max-steps", 1, "--batch-size", 2, "--target-length", 4, "--quiet")


@pytest.fixture
def private(tiny, tmp_path):
    """The options of a run whose table, columns and backbone all have telling names."""
    rows = [{"col_a": CODE.format(n), "col_b": f"Add up wages {n}."} for n in range(12)]
    table = write_table(tmp_path / "acme data" / "acme.csv", rows)
    backbone = shutil.copytree(tiny("bart"), tmp_path / "acme data" / "model")
    return ("--backbone", backbone, "--data", table, "--columns", "source=col_a,target=col_b", *SHORT)


def leaks(folder, tmp_path):
    files = snapshot(folder)
    assert files
    return [
        name for name, data in files.items() if SECRETS.search(data) or os.fsencode(tmp_path.name) in data
    ]


@pytest.mark.parametrize("method", [name for name, each in METHODS.items() if each.trains != "no model"])
def test_all_that_train_writes_may_be_published(cli, private, tmp_path, method):
    out = tmp_path / "out"
    cli("train", *private, "--method", method, "--out", out)
    assert leaks(out, tmp_path) == []
    assert len({stat.S_IMODE(path.stat().st_mode) for path in out.iterdir() if path.name != ".lock"}) == 1
    answer = json.loads(cli("predict", out, private[3]).stdout.splitlines()[0])
    assert answer["source"] == CODE.format(0)


def test_the_recorded_backbone_is_found_here_and_asked_for_elsewhere(cli, private, tmp_path, monkeypatch):
    out = tmp_path / "out"
    cli("train", *private, "--method", "lora", "--out", out)
    card = json.loads((out / "peft_struct.json").read_text())
    assert PeftModel.from_pretrained(load_backbone(card["backbone"], card["task_type"])[0], out).peft_config
    monkeypatch.setattr(constants, "HF_ASSETS_CACHE", str(tmp_path / "another machine"))
    assert "a folder named model" in cli("predict", out, private[3], status=1).stderr
    cli("predict", out, private[3], "--backbone", private[1])


def test_a_benchmarks_adapters_and_reports_hold_no_path_and_no_row(cli, private, tmp_path):
    out = tmp_path / "out"
    command = ("bench", *private, "--methods", "lora,pass-tuning", "--out", out)
    shown = cli(*command).stdout
    assert leaks(out / "lora-seed0", tmp_path) == leaks(out / "pass-tuning-seed0", tmp_path) == []
    for name in ("report.md", "report.html"):
        assert not re.search(
            f"payroll|wages|acme data|{tmp_path.name}", (out / name).read_text().replace("\\", "")
        )
    assert "payroll" not in shown
    cli(*command, "--samples")
    assert "payroll" in (out / "report.html").read_text()


def test_a_report_names_a_folder_of_code_and_its_files_without_their_paths(cli, tiny, tmp_path):
    for name in "abcd":
        write(tmp_path / "my code" / f"{name}.py", f"def {name}(x, y):\n    z = x\n    return z + y\n")
    write(tmp_path / "my code" / "bad.py", b"\xff")
    options = ("--task", "varmisuse", "--data", tmp_path / "my code", "--methods", "none", "--max-steps", 1)
    cli("bench", "--backbone", tiny("roberta"), *options, "--out", tmp_path / "out")
    page = (tmp_path / "out" / "report.html").read_text()
    assert "bad.py" in page
    assert tmp_path.parent.name not in page
