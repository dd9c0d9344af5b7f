"""How a source is cut into functions for the page."""

from pathlib import Path

import pytest

from peft_struct.analysis import language_of, parse
from peft_struct.graph.sections import sections

FIXTURES = sorted((Path(__file__).parents[1] / "analysis" / "fixtures").iterdir())


def cut(code, language):
    tree = parse(code, language)
    return [(each.owner, each.name, tree.source[each.start : each.end].decode()) for each in sections(tree)]


@pytest.mark.parametrize("path", FIXTURES, ids=lambda path: path.name)
def test_the_sections_are_the_whole_source(path):
    code = path.read_text(encoding="utf-8").replace("\n", "\r\n")
    texts = [text for *_, text in cut(code, language_of(path))]
    assert "".join(texts) == code
    assert all(text and not text.endswith("\r") for text in texts)


def test_a_function_takes_the_rest_of_its_lines_unless_they_hold_other_code():
    assert cut("class A { class B {\n  int f() { return 1; } // one\n  void g() {} int n; } }", "java") == [
        ("", None, "class A { class B {\n"),
        ("A.B", "f", "  int f() { return 1; } // one\n"),
        ("A.B", "g", "  void g() {}"),
        ("", None, " int n; } }"),
    ]


def test_a_function_takes_its_attributes():
    code = "#[test]\nfn f() {}\n"
    assert cut(code, "rust") == [("", "f", code)]


def test_a_function_without_a_name_is_listed_unless_it_wraps_named_ones():
    code = "on(() => go());\n(function () {\n  function inner() {}\n})();"
    assert [name for _, name, _ in cut(code, "javascript") if name] == ["(unnamed)", "inner"]
