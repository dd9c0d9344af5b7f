import pytest

from peft_struct.data.tables import read_table
from peft_struct.errors import InputError
from tests.tasks.files import write, write_table

COLUMNS = ("source", "target")
CLEAN = [("f(a, b);\ng();", "007"), ("NA", "null")]


def cells(path):
    return [tuple(map(record.text, COLUMNS)) for record in read_table(path, COLUMNS)]


@pytest.mark.parametrize("name", ["mes données.jsonl", "rows.csv", "rows.parquet"])
def test_cells_stay_text(tmp_path, name):
    assert (
        cells(write_table(tmp_path / name, [dict(zip(COLUMNS, row, strict=True)) for row in CLEAN])) == CLEAN
    )


@pytest.mark.parametrize(
    ("name", "content"),
    [
        ("a.csv", '\ufeffsource,target\r\n"f(a, b);\r\ng();",007\r\n\r\n,\r\nNA,null'),
        ("a.CSV", 'sep=;\nTarget ;SOURCE;\n007;"f(a, b);\ng();";\nnull;NA;\n'),
        ("a.csv", 'Export, May\n\nsource, target\n"f(a, b);\ng();", 007\nsource, target\nNA, null\n'),
        ("a.tsv", 'source\ttarget\n"f(a, b);\ng();"\t007\nNA\tnull\n'),
        (
            "a.jsonl",
            '\ufeff{"Source":"f(a, b);\\r\\ng();","TARGET":"007"}\r\n\r\n{"source":"NA","target":"null"}',
        ),
        ("a.json", '[\n{"source":"f(a, b);\\ng();","target":"007"},\n{"source":"NA","target":"null"}\n]'),
    ],
)
def test_a_table_as_people_save_it(tmp_path, name, content):
    assert cells(write(tmp_path / name, content)) == CLEAN


def test_json_numbers_stay_as_written(tmp_path):
    assert cells(write(tmp_path / "a.jsonl", '{"source": 1.10, "target": true}')) == [("1.10", "true")]


def test_a_cell_may_pass_the_csv_modules_own_limit(tmp_path):
    assert cells(write(tmp_path / "a.csv", f"source,target\n{'x' * 200_000},y")) == [("x" * 200_000, "y")]


@pytest.mark.parametrize(
    ("name", "content", "message"),
    [
        ("a.csv", 'source,target\n"a\nb",c\nd,e,f\n', "a.csv, line 4: 3 cells, but the header has 2"),
        ("a.csv", 'source,target\na,b\n"c,d\ne,f\n', "a.csv, line 3: not valid CSV"),
        ("a.csv", "source,Source,target\na,b,c\n", "two columns are named 'source'"),
        ("a.csv", "source,doc\na,b\n", "no column 'target'; the columns are 'source', 'doc'"),
        ("a.jsonl", '{"source":"a","target":"b"}\n\n{"source":', "a.jsonl, line 3: not valid JSON"),
        ("a.jsonl", '"a"\n', "line 1: expected a JSON object"),
        ("a.jsonl", '{"source":{"a":1},"target":"b"}', "column 'source' holds a dict"),
        ("a.jsonl", '{"source":"\\ud83d","target":"b"}', "half of a surrogate pair"),
        ("a.parquet", "PAR1 cut short", "a.parquet: not a readable Parquet file"),
        ("a.xlsx", "", "a.xlsx: not a table"),
    ],
)
def test_a_fault_is_named_with_its_place(tmp_path, name, content, message):
    with pytest.raises(InputError, match=message):
        cells(write(tmp_path / name, content))


@pytest.mark.parametrize("other", [{}, {"id": "7"}])
@pytest.mark.parametrize("code", ["def f(self, input, target, w):\n  pass", "f(a, input, target, b)"])
def test_code_that_lists_column_names_is_not_taken_for_the_header(tmp_path, code, other):
    path = write_table(tmp_path / "a.csv", [{**other, "code": text} for text in ("a", code, "b")])
    records = read_table(path, ("code", "input", "target"))
    assert [record.text("code") for record in records] == ["a", code, "b"]
