"""`import peft_struct` registers the methods with peft, in either order, and itself loads no torch."""

import os
import subprocess
import sys

import pytest

import peft_struct

REGISTERED = "assert 'PEFT_STRUCT_PASS_TUNING' in peft.PEFT_TYPE_TO_CONFIG_MAPPING"


@pytest.mark.parametrize(
    "program",
    [
        "import sys, importlib.util, peft_struct; peft_struct.build_graph('x = 1', 'python');"
        "assert not {'torch', 'peft', 'transformers'} & set(sys.modules);"
        f"importlib.util.find_spec('peft'); import peft; {REGISTERED}",
        f"import peft, peft_struct; {REGISTERED}",
        f"from peft_struct import initialize_prefix; import peft; {REGISTERED}",
    ],
    ids=["before peft", "after peft", "a name that needs peft"],
)
def test_importing_registers_the_methods_quietly(program, tmp_path):
    environment = {name: value for name, value in os.environ.items() if not name.startswith(("HF_", "XDG_"))}
    environment["HOME"] = str(tmp_path)
    done = subprocess.run([sys.executable, "-c", program], capture_output=True, text=True, env=environment)
    assert (done.returncode, done.stdout, done.stderr) == (0, "", "")
    assert not list(tmp_path.iterdir())


@pytest.mark.parametrize(
    "command",
    [
        "peft_struct --help",
        "peft_struct bench --help",
        "peft_struct graph f.py --format html",
        "peft_struct score --task translate:java-cs --predictions f.py --references f.py",
        "caps_pretrain --help",
        "caps_pretrain annotate f.py",
    ],
)
def test_commands_without_a_model_load_no_torch(command, tmp_path):
    (tmp_path / "f.py").write_text("x = 1\n")
    arguments = [sys.executable, "-X", "importtime", "-m", *command.split()]
    done = subprocess.run(arguments, capture_output=True, text=True, check=True, cwd=tmp_path)
    imported = {line.rpartition("|")[2].strip() for line in done.stderr.splitlines()}
    assert "click" in imported
    assert not {"torch", "transformers", "peft"} & imported


def test_every_public_name_resolves():
    assert all(getattr(peft_struct, name).__name__ == name for name in peft_struct.__all__)
    assert not hasattr(peft_struct, "no_such_name")
