import sys

import pytest

from peft_struct.analysis import MAX_DEPTH, MAX_SOURCE_BYTES, analyze, limits, parse, reading
from peft_struct.errors import InputError

DEPTH = sys.getrecursionlimit() + 100


@pytest.mark.parametrize(
    ("language", "start", "opening", "core", "closing"),
    [
        ("python", "x = 1\n", "[", "x", " for _ in y]"),
        ("python", "x = 1\n", "lambda: ", "x", ""),
        ("python", "x = 1\n", "0 if not y else ", "x", ""),
        ("java", "int x = 1;", "while (y) { try {", "g(x);", "} finally { g(); } }"),
        ("java", "int x = 1;", "try { g(); } finally {", "g(x);", "}"),
        ("c", "int x = 1;", "switch (y) { case 1:", "g(x);", "}"),
        ("c_sharp", "int x = 1;", "if (y) g(); else ", "g(x);", ""),
        ("go", "x := 1\n", "for y { _ = T{{ func() {\n", "g(x)\n", "} }} }\n"),
        ("javascript", "let x = 1; let ", "[", "y = x", "]"),
        ("php", "$x = 1; return ", "$y && !(", "$x", ")"),
        ("typescript", "let x = 1; ", "(", "x", " as T)!"),
        ("cpp", "int x = 1; auto f = ", "[=] { return ", "x", "; }"),
        ("cpp", "int x = 1;", "namespace n { struct S { void f() { g(); } };", "int y = x;", "}"),
        ("rust", "let x = 1;", "'a: loop { if let Some(_) = g() {", "g(x);", "} }"),
        ("rust", "let x = 1; let _ = ", "vec![", "x", "]"),
        ("ruby", "x = 1\n", "y.each do\n", "x\n", "end\n"),
    ],
    ids=lambda value: value.strip()[:12],
)
def test_nesting_deeper_than_pythons_stack(language, start, opening, core, closing):
    end = {"javascript": " = z;", "php": ";", "cpp": ";", "rust": ";"}.get(language, "")
    tree = parse(start + opening * DEPTH + core + closing * DEPTH + end, language)
    assert not tree.partial
    assert [tree.text(use).lstrip("$") for _, use in analyze(tree).data_flow] == ["x"]


def test_too_large():
    with pytest.raises(InputError, match="10,000,002 bytes, and the limit is 10,000,000"):
        parse("é" * (MAX_SOURCE_BYTES // 2 + 1), "python")


def test_too_deep():
    with pytest.raises(InputError, match="nested more than 20,000 levels"):
        parse("(" * MAX_DEPTH + "a" + ")" * MAX_DEPTH, "python")


def test_too_slow_to_parse(monkeypatch):
    monkeypatch.setattr(reading, "PARSE_SECONDS", -1)
    with pytest.raises(InputError, match="too tangled to parse as c"):
        parse("/* " * 50_000, "c")


@pytest.mark.parametrize(
    "code",
    [
        "void f(int x) {" + "if (g()) x++;" * 50 + "}",
        "int x;" + "void f() { x++; }" * 50,
        "void f(int a) {" + "x = (a + " * 50 + "1" + ")" * 50 + "; }",
        "void f() {" + "if (g()) {" * 50 + "return;" + "} else goto out;" * 50 + "out:" + "g();" * 50 + "}",
    ],
    ids=["data flow", "between functions", "computed from", "control"],
)
def test_too_many_edges(code, monkeypatch):
    tree = parse(code, "c")
    analyze(tree)
    monkeypatch.setattr(limits, "MAX_EDGES", 1000)
    with pytest.raises(InputError, match="more than 1,000 edges"):
        analyze(tree)
