"""`import peft_struct` registers the methods with peft, in either order, and itself loads no torch."""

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
def test_importing_registers_the_methods_quietly(program):
    done = subprocess.run([sys.executable, "-c", program], capture_output=True, text=True)
    assert (done.returncode, done.stdout, done.stderr) == (0, "", "")


def test_every_public_name_resolves():
    assert all(getattr(peft_struct, name).__name__ == name for name in peft_struct.__all__)
    assert not hasattr(peft_struct, "no_such_name")
