"""The comparison with clang's IR, on functions whose pairs are known."""

import importlib
import shutil
from pathlib import Path

import pytest

pytestmark = pytest.mark.skipif(not shutil.which("clang"), reason="the reference is clang's IR")

# Ten pairs of `a` and `x`. The address of `taken` is, so its pairs are left out.
BOTH = """int g(int *);
int f(int a) {
    int x = 0, taken = a;
#if 0
    x = 1;
#endif
    while (a && (x = g(&taken))) {
        %s
        if (x) break;
        --a;
    }
    return x + a;
}
"""


@pytest.fixture
def compare(monkeypatch):
    monkeypatch.syspath_prepend(Path(__file__).parents[2] / "benchmarks")
    return importlib.import_module("c_def_use_accuracy").compare


@pytest.mark.parametrize(("name", "local"), [("a.c", ""), ("a.cpp", "struct S { ~S() {} } guard;")])
@pytest.mark.parametrize("expanded", [False, True])
def test_both_sides_find_the_same_pairs(compare, tmp_path, name, local, expanded):
    (tmp_path / name).write_text(BOTH % local)
    tally = compare(name[2:], [tmp_path], expanded=expanded)
    assert (tally.agreed, tally.examples) == (10, {})


def test_a_macro_from_a_header_is_a_disagreement_until_it_is_expanded(compare, tmp_path):
    (tmp_path / "a.h").write_text("#define CLEAR(v) v = 0\n")
    (tmp_path / "a.c").write_text('#include "a.h"\nint f(int a) {\n    CLEAR(a);\n    return a;\n}\n')
    tally = compare("c", [tmp_path])
    cause = "a macro assigns to the variable"
    assert (tally.extra, tally.missed) == ({cause: 2}, {cause: 1})
    assert not compare("c", [tmp_path], expanded=True).examples
