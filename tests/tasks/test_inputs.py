import io
import sys

import pytest

from peft_struct.errors import InputError
from peft_struct.tasks import Input, get_task, load_task, read_inputs
from tests.tasks.files import all_rows, write, write_table

PYTHON = (
    'import os\r\nclass A:\r\n    def f(self):\r\n        "Doc."\r\n        return 1\r\ndef g(): return 2\r\n'
)
FUNCTIONS = {3: "def f(self):\n    return 1", 6: "def g(): return 2"}
JAVA_ROWS = "int f() { return 1; }\n\nint g( { return 2; }\n"


def piped(monkeypatch, text, name):
    monkeypatch.setattr(sys, "stdin", io.TextIOWrapper(io.BytesIO(text.encode())))
    return read_inputs("-", get_task(name))


def test_a_source_file_or_folder_gives_its_functions_as_training_saw_them(tmp_path):
    path = write(tmp_path / "src" / "a.py", PYTHON)
    write(tmp_path / "b.go", "func f() {}")
    expected = [Input(f"{path}:{line}", code) for line, code in FUNCTIONS.items()]
    assert read_inputs(path, get_task("summarize:stdlib")) == expected
    assert read_inputs(tmp_path, get_task("summarize:stdlib")) == expected


def test_an_unreadable_file_in_a_folder_is_never_passed_over_silently(tmp_path):
    write(tmp_path / "a.py", PYTHON)
    write(tmp_path / "b.py", b"\xff")
    notes = []
    assert len(read_inputs(tmp_path, get_task("summarize:python"), notes=notes)) == 2
    assert "b.py, line 1: not UTF-8" in notes[0]
    with pytest.raises(InputError, match="line 1: not UTF-8"):
        read_inputs(tmp_path, get_task("summarize:python"))


@pytest.mark.parametrize("name", ["rows.txt", "test.java-cs.txt.java"])
def test_a_file_of_rows_gives_every_line_even_one_that_does_not_parse(tmp_path, name):
    path = write(tmp_path / name, JAVA_ROWS)
    expected = [Input(f"{path}:1", "int f() { return 1; }"), Input(f"{path}:3", "int g( { return 2; }")]
    assert read_inputs(path, get_task("translate:java-cs")) == expected


def test_a_table_gives_its_input_columns_and_never_the_answer(tmp_path):
    path = write_table(tmp_path / "a.jsonl", [{"code": "answer", "nl": "question", "other": "x"}])
    assert read_inputs(path, get_task("concode")) == [Input(f"{path}:1", "question")]
    assert read_inputs(path, get_task("clone"), columns="source=other,second=nl") == [
        Input(f"{path}:1", "x", "question")
    ]


def test_standard_input_takes_code_lines_or_records(monkeypatch):
    assert piped(monkeypatch, PYTHON, "summarize:python") == [
        Input(f"stdin:{n}", code) for n, code in FUNCTIONS.items()
    ]
    assert piped(monkeypatch, "int x = 1;\nf(x);", "defect") == [Input("stdin:1", "int x = 1;\nf(x);")]
    assert [item.name for item in piped(monkeypatch, JAVA_ROWS, "refine:small")] == ["stdin:1", "stdin:3"]
    assert [item.source for item in piped(monkeypatch, "add one\nadd two", "concode")] == [
        "add one",
        "add two",
    ]
    assert piped(monkeypatch, '{"func1": "a", "func2": "b"}', "clone") == [Input("stdin:1", "a", "b")]


@pytest.mark.parametrize(
    ("name", "task", "message"),
    [
        ("a.py", "defect", "a python file, but the inputs of defect are c"),
        ("a.java", "clone", "a pair task needs a table"),
        ("a.txt", "defect", "nothing to predict for"),
    ],
)
def test_input_that_does_not_fit_the_task_is_explained(tmp_path, name, task, message):
    with pytest.raises(InputError, match=message):
        read_inputs(write(tmp_path / name, "\n"), get_task(task))


def test_a_table_is_read_by_the_columns_of_training(tmp_path):
    def source(row, **columns):
        path = write_table(tmp_path / "a.csv", [row])
        trained = "source=doc,target=code"
        return read_inputs(path, get_task("refine:small"), training_columns=trained, **columns)[0].source

    row = {"code": "answer", "text": "other", "Doc": "question"}
    assert source(row) == "question"
    assert source(row, columns="source=code") == "answer"
    assert source({"code": "answer", "text": "other"}) == "other"
    with pytest.raises(InputError, match="no source column"):
        source({"code": "answer"})


@pytest.mark.parametrize(
    ("name", "text", "task", "message"),
    [
        ("a.cpp", "int f()\n{\n  return 1;\n}\n", "defect", "a cpp file"),
        ("a.h", "class A {\n  int f() { return 1; }\n};\n", "defect", "a cpp file"),
        ("a.ts", "let a = 1;\n", "summarize:javascript", "a typescript file"),
        ("a.ipynb", '{"cells": []}', "summarize:python", "a notebook file"),
        ("a.kt", "fun f() {}\n", "concode", "a Kotlin file"),
        ("tool", "#!/usr/bin/env python\nprint(1)\n", "summarize:python", "tool:1: .*--read-as source"),
        ("tool", "import os\nprint(1)\n", "summarize:python", "does not say what it holds"),
        ("a.txt", "int f()\n{\n  return 1;\n}\n", "defect", "a.txt:2: .*--read-as source"),
        ("a.java", "int f() { }\n" * 30 + "int g() { if (\nint h() { }\n", "refine:small", "a.java:31: "),
    ],
)
def test_a_program_is_never_read_a_line_at_a_time(tmp_path, name, text, task, message):
    with pytest.raises(InputError, match=message):
        read_inputs(write(tmp_path / name, text), get_task(task))


def test_the_user_may_say_how_a_file_is_read(tmp_path):
    path, task = write(tmp_path / "tool", PYTHON), get_task("summarize:python")
    assert [item.source for item in read_inputs(path, task, read_as="source")] == list(FUNCTIONS.values())
    assert len(read_inputs(path, task, read_as="lines")) == 6


def test_many_short_functions_do_not_cut_up_a_long_one(tmp_path):
    path = write(tmp_path / "a.c", "int f() { return 1; }\n" * 40 + "int g() {\n  return 2;\n}\n")
    assert read_inputs(path, get_task("defect"))[40:] == [Input(f"{path}:41", "int g() {\n  return 2;\n}")]


@pytest.mark.parametrize(
    ("task", "name"),
    [
        ("translate:cs-java", "translate/train.java-cs.txt.cs"),
        ("refine:small", "refine/small/test.buggy-fixed.buggy"),
    ],
)
def test_codexglues_files_give_a_row_a_line(assets, task, name):
    path = assets / "data" / name
    assert [item.source for item in read_inputs(path, get_task(task))] == [
        line.strip() for line in path.read_text(encoding="utf-8").splitlines()
    ]


@pytest.mark.parametrize("step", ["    ", "\t", "  "])
def test_a_method_is_the_same_text_from_a_file_and_from_a_table(tmp_path, step):
    def method(number):
        return f"{step}def f{number}(self):\n{step * 2}if self:\n{step * 3}return 1"

    table = write_table(tmp_path / "a.jsonl", [{"code": method(n), "label": n % 2} for n in range(9)])
    data = load_task(data=table, language="python")
    wanted = f"def f0(self):\n{step}if self:\n{step * 2}return 1"
    assert wanted in {row.source for row in all_rows(data)}
    assert read_inputs(table, data.task)[0].source == wanted
    assert read_inputs(write(tmp_path / "a.py", f"class A:\n{method(0)}\n"), data.task)[0].source == wanted


def test_a_spreadsheet_is_named_as_one(tmp_path):
    with pytest.raises(InputError, match=r"spreadsheet.*CSV"):
        read_inputs(write(tmp_path / "rows.xlsx", b"PK\x03\x04\xff"), get_task("defect"))
