import pickle
import sys

import pytest

from benchmarks.def_use_accuracy import compare, library_files
from peft_struct.analysis import analyze, parse


def test_variables_and_bindings():
    tree = parse("int f(int x) {\n  { long x = 1; g(x); }\n  x += y;\n}", "java")
    analysis = analyze(tree)
    summary = [
        (
            variable.name,
            variable.type,
            tree.kinds[variable.scope],
            len(variable.definitions),
            len(variable.uses),
        )
        for variable in analysis.variables
    ]
    assert summary == [
        ("x", "int", "method_declaration", 2, 1),
        ("x", "long", "block", 1, 1),
        ("y", None, "program", 0, 1),
    ]
    assert list(analysis.bindings.values()) == [0, 1, 1, 0, 2]
    assert [tree.lines[node] for node in analysis.statements] == [1, 2, 2, 3]


@pytest.mark.parametrize(
    ("language", "code", "expected"),
    [
        ("java", "class A { int a; void f(int b) { { int gone; } int a = 1; HERE(); int later; } }", "b a"),
        ("python", "g = 1\nclass A:\n  hidden = 1\n  def f(a):\n    HERE()\n    later = 1", "g A a later"),
        ("javascript", "function f(a) { { let gone; var b; } HERE(); }", "f a b"),
        ("go", "func f(a int) { b := HERE(); c := 1 }", "a"),
        ("php", "$hidden = 1; function f($a) { HERE(); }", "$a"),
        ("ruby", "hidden = 1\nK = 2\ndef f(a)\n  a.each { |b| HERE() }\n  later = 1\nend", "K a b"),
    ],
)
def test_in_scope(language, code, expected):
    tree = parse(code, language)
    here = next(leaf for leaf in tree.leaves if tree.text(leaf) == "HERE")
    assert [variable.name for variable in analyze(tree).in_scope(here)] == expected.split()


@pytest.mark.parametrize(
    ("body", "reaches"), [("n = 0", False), ("if (g()) n = 0", True), ("{ int n = 0; n++; }", True)]
)
def test_a_macro_that_assigns_to_a_variable_by_name_ends_its_definitions(body, reaches):
    analysis = analyze(parse(f"#define RESET() {body}\nint f(int n) {{ RESET(); return n; }}", "c"))
    assert bool(analysis.data_flow) == reaches
    assert [analysis.tree.text(leaf) for leaf in analysis.bindings] == ["n", "n"]


def test_an_analysis_can_cross_between_processes():
    analysis = analyze(parse("def f(a):\n    return a", "python"))
    copy = pickle.loads(pickle.dumps(analysis))
    assert copy.data_flow == analysis.data_flow != []
    assert [variable.name for variable in copy.in_scope(copy.statements[-1])] == ["f", "a"]


@pytest.mark.skipif(sys.version_info[:2] != (3, 11), reason="the reference reads Python 3.11's bytecode")
def test_def_use_pairs_agree_with_cpython():
    names = {"ast.py", "configparser.py", "contextlib.py", "shutil.py", "statistics.py", "tokenize.py"}
    tally = compare([path for path in library_files() if path.name in names])
    assert tally.functions > 300
    assert tally.precision >= 0.99
    assert tally.recall >= 0.99
