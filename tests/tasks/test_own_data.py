import bz2
import gzip
import lzma

import pytest

from peft_struct.errors import InputError
from peft_struct.tasks import Example, exemplar_snippets, load_task
from tests.tasks.files import all_rows, write, write_table

ROWS = [{"Before": f"f({n});", "After": f"g({n});", "Verdict": ("clean", "buggy")[n % 2]} for n in range(30)]
GENERATE = "source=before, target=AFTER"


def test_every_format_and_row_order_gives_the_same_splits(tmp_path):
    tables = {"a.jsonl": ROWS, "a.csv": ROWS, "a.parquet": ROWS, "reversed.csv": ROWS[::-1]}
    loaded = [
        load_task(data=write_table(tmp_path / name, rows), columns=GENERATE) for name, rows in tables.items()
    ]
    assert all(data.hashes == loaded[0].hashes for data in loaded)
    assert [len(rows) for rows in (loaded[0].train, loaded[0].validation, loaded[0].test)] == [24, 3, 3]
    assert set(all_rows(loaded[0])) == {Example(row["Before"], row["After"]) for row in ROWS}


def test_duplicates_stay_in_one_split(tmp_path):
    rows = [{"source": f"f({space}{n})", "target": f"way {space}."} for n in range(40) for space in ("", " ")]
    data = load_task(data=write_table(tmp_path / "a.csv", rows))
    splits = [
        {row.source.replace(" ", "") for row in rows} for rows in (data.train, data.validation, data.test)
    ]
    assert sum(map(len, splits)) == 40
    assert len(all_rows(data)) == 80


def test_a_pair_and_its_mirror_stay_in_one_split(tmp_path):
    sides = [(f"{a}{n}", f"{b}{n}", n % 2) for n in range(40) for a, b in ("ab", "ba")]
    data = load_task(
        data=write_table(tmp_path / "a.jsonl", [{"code1": a, "code2": b, "label": y} for a, b, y in sides])
    )
    assert data.task.kind == "pair"
    for rows in (data.train, data.validation, data.test):
        assert {row.source for row in rows} == {row.second for row in rows}


@pytest.mark.parametrize("spelling", [("ham", "spam"), (0, 1), (False, True), ("NO", "yes")])
def test_labels_as_words_numbers_or_truth_values(tmp_path, spelling):
    rows = [{"code": f"f({n});", "label": spelling[n % 2]} for n in range(30)]
    data = load_task(data=write_table(tmp_path / "a.jsonl", rows), language="C#")
    assert (data.task.kind, data.task.source_language) == ("classification", "c_sharp")
    assert set(all_rows(data)) == {Example(f"f({n});", n % 2) for n in range(30)}


def test_the_user_may_order_the_classes(tmp_path):
    path = write_table(tmp_path / "a.csv", ROWS)
    data = load_task(data=path, columns={"source": "Before", "label": "Verdict"}, labels="buggy,clean")
    assert Example("f(0);", 1) in all_rows(data)
    assert "The positive class is 'clean'." in data.notes


def test_a_target_of_truth_values_is_a_label(tmp_path):
    path = write_table(tmp_path / "a.jsonl", [{"func": f"f{n}", "target": n % 2} for n in range(9)])
    assert load_task(data=path).task.kind == "classification"
    assert load_task("generation", path).task.kind == "generation"


def test_a_folder_keeps_its_own_splits(tmp_path):
    for name, rows in (("Train.csv", ROWS[:20]), ("dev.jsonl", ROWS[20:25]), ("test.parquet", ROWS[25:])):
        write_table(tmp_path / name, rows)
    data = load_task(data=tmp_path, columns=GENERATE, language="java", target_language="cs")
    assert [row.source for row in data.test] == [row["Before"] for row in ROWS[25:]]
    assert (len(data.train), len(data.validation)) == (20, 5)
    assert "codebleu" in data.task.metrics


def test_a_missing_validation_split_comes_from_training(tmp_path):
    write_table(tmp_path / "train.csv", ROWS[:20])
    write_table(tmp_path / "test.csv", ROWS[20:])
    data = load_task(data=tmp_path, columns=GENERATE)
    assert [len(rows) for rows in (data.train, data.validation, data.test)] == [18, 2, 10]


@pytest.mark.parametrize("options", [{"language": "py"}, {"name": "summarize:python"}])
def test_docstrings_that_are_the_targets_are_removed(tmp_path, options):
    rows = [
        {"code": f'def f{n}():\n    "Give the number."\n    return {n}', "summary": "Give the number."}
        for n in range(9)
    ]
    data = load_task(data=write_table(tmp_path / "a.csv", rows), **options)
    assert data.task.summarizes
    assert {row.source for row in all_rows(data)} == {f"def f{n}():\n    return {n}" for n in range(9)}


def test_docstrings_that_are_the_targets_need_a_language(tmp_path):
    rows = [
        {"code": f'def f{n}():\n    "Give the number."', "docstring": "Give the number."} for n in range(9)
    ]
    path = write_table(tmp_path / "a.jsonl", rows)
    with pytest.raises(InputError, match=r"contains its target.*--language"):
        load_task(data=path)
    assert len(all_rows(load_task("generation", path))) == 9


def test_a_named_task_takes_a_table_with_its_own_columns(tmp_path):
    path = write_table(tmp_path / "a.csv", [{"Java": f"f({n});", "cs": f"F({n});"} for n in range(9)])
    assert Example("F(1);", "f(1);") in all_rows(load_task("translate:cs-java", path))


def test_exemplars_need_a_language(tmp_path):
    with pytest.raises(InputError, match="--language"):
        exemplar_snippets(load_task(data=write_table(tmp_path / "a.csv", ROWS), columns=GENERATE))


@pytest.mark.parametrize(
    ("content", "options", "message"),
    [
        ("a,b\n1,2\n", {}, "no source column; the columns are 'a', 'b'. Name one with --columns source=NAME"),
        ("source,target,label\na,b,1\n", {}, "both 'target' and 'label' could be the answer"),
        ("source,target\n", {}, "a.csv: no rows"),
        ("source,target\na,\nb,\n", {}, "a.csv: the column 'target' is empty"),
        ("source,target\na,b\na,c\nd,e\n", {}, "too few different rows to split: found 2"),
        ("source,label\na,x\nb,y\nc,z\n", {"labels": ["x", "y"]}, "a.csv, line 4: the label 'z'"),
        ("source,target\na,b\n", {"columns": "input=source"}, "expected PART=NAME"),
        ("source,target\na,b\n", {"columns": "source=source,target=Source"}, "cannot play two parts"),
        ("source,target\na,b\n", {"limit": 0}, "limit must be at least 1"),
        ("source,target\na,b\n", {"name": "defect", "language": "go"}, "sources of defect are c"),
    ],
)
def test_a_mistake_is_explained(tmp_path, content, options, message):
    with pytest.raises(InputError, match=message):
        load_task(data=write(tmp_path / "a.csv", content), **options)


def test_a_fix_of_one_operator_in_commented_code_is_not_taken_for_a_summary(tmp_path):
    sources = [f"def f{n}(a, b):\n{'    # compare' if n == 3 else ''}\n    return a < b" for n in range(20)]
    rows = [{"source": code, "target": code.replace("<", "<=")} for code in sources]
    data = load_task(data=write_table(tmp_path / "fixes.jsonl", rows), language="python")
    assert data.task.name == "generation"
    assert {row.source for row in all_rows(data)} == set(sources)


def test_labels_make_a_target_a_class_and_are_never_ignored(tmp_path):
    path = write_table(tmp_path / "a.csv", [{"source": f"f{n}", "target": "ab"[n % 2]} for n in range(10)])
    assert load_task(data=path, labels="b,a").task.labels == ("b", "a")
    with pytest.raises(InputError, match="takes no --labels"):
        load_task("generation", path, labels="b,a")
    with pytest.raises(InputError, match="takes no --target-language"):
        load_task("classification", path, target_language="java")


@pytest.mark.parametrize("column", ["label", "target"])
def test_a_missing_label_is_left_out_and_counted(tmp_path, column):
    rows = [{"code": f"f({n});", column: "NA" if n == 7 else n % 2} for n in range(30)]
    data = load_task(data=write_table(tmp_path / "a.csv", rows))
    assert data.task.labels == ("0", "1")
    assert set(all_rows(data)) == {Example(f"f({n});", n % 2) for n in range(30) if n != 7}
    assert "Left out 1 train rows with an empty input or answer." in data.notes


def test_unicode_forms_are_one_class_and_a_stray_spelling_is_named(tmp_path):
    spellings = ["sain", "d\u00e9faut", "sain", "de\u0301faut", "sain"]
    rows = [{"code": f"f({n});", "label": spellings[n % 5]} for n in range(30)]
    assert len(load_task(data=write_table(tmp_path / "a.csv", rows)).task.labels) == 2
    with pytest.raises(InputError, match=r"line 32: the label 'sain\.'"):
        load_task(data=write_table(tmp_path / "a.csv", [*rows, {"code": "g();", "label": "sain."}]))


@pytest.mark.parametrize("late", ["maybe", "2"])
def test_the_kind_of_task_is_read_from_every_row(tmp_path, late):
    rows = [{"code": f"f({n});", "target": late if n == 250 else n % 2} for n in range(300)]
    with pytest.raises(InputError, match=r"line 252: .*--task classification or --task generation"):
        load_task(data=write_table(tmp_path / "a.csv", rows))


def test_docstrings_that_begin_late_in_a_table_are_removed_too(tmp_path):
    docstring = '    """Give the number {0}."""\n'
    rows = [
        {
            "code": f"def f{n}():\n{docstring.format(n) if n > 200 else ''}    return x",
            "summary": f"Give the number {n}.",
        }
        for n in range(400)
    ]
    path = write_table(tmp_path / "a.jsonl", rows)
    assert not any("Give" in row.source for row in all_rows(load_task(data=path, language="python")))
    with pytest.raises(InputError, match="line 202: this source contains its target"):
        load_task(data=path)


def test_a_summary_in_a_log_message_is_never_trained_on_unasked(tmp_path):
    rows = [
        {"code": f'def f{n}():\n    log("add the {n} items")', "summary": f"Add the {n} items."}
        for n in range(9)
    ]
    path = write_table(tmp_path / "a.jsonl", rows)
    with pytest.raises(InputError, match="--task summarize"):
        load_task(data=path, language="python")
    assert not any("items" in row.source for row in all_rows(load_task("summarize", path, language="python")))


def test_a_column_that_only_later_rows_have_is_seen(tmp_path):
    rows = [{"code": f"f{n}", "label": n % 2, **({"second": "g"} if n else {})} for n in range(9)]
    with pytest.raises(InputError, match="line 1: no column 'second'"):
        load_task(data=write_table(tmp_path / "a.jsonl", rows))


def test_two_columns_that_could_play_one_part_need_a_choice(tmp_path):
    path = write_table(
        tmp_path / "a.csv", [{"source": "github", "code": f"f{n}", "label": n % 2} for n in range(9)]
    )
    with pytest.raises(
        InputError, match=r"any of 'source', 'code' could be the source.*--columns source=NAME"
    ):
        load_task(data=path)
    assert Example("f1", 1) in all_rows(load_task(data=path, columns="source=code"))
    with pytest.raises(InputError, match="name each part once"):
        load_task(data=path, columns="source=code,source=source")


@pytest.mark.parametrize(("suffix", "module"), [("gz", gzip), ("BZ2", bz2), ("xz", lzma)])
def test_a_compressed_table_beside_source_files_is_read_and_an_unused_one_named(tmp_path, suffix, module):
    plain = write_table(tmp_path / "rows.jsonl", ROWS)
    packed = write(tmp_path / "data" / f"train.jsonl.{suffix}", module.compress(plain.read_bytes()))
    write(tmp_path / "data" / "prepare.py", "def f():\n    pass\n")
    write_table(tmp_path / "data" / "eval.jsonl", ROWS[:2])
    data = load_task(data=tmp_path / "data", columns=GENERATE)
    assert data.hashes == load_task(data=plain, columns=GENERATE).hashes
    assert any("Not read" in note and "eval.jsonl" in note for note in data.notes)
    write(packed, packed.read_bytes()[:-9])
    with pytest.raises(InputError, match="damaged or cut short"):
        load_task(data=packed, columns=GENERATE)


@pytest.mark.parametrize("name", ["train.xlsx", "train.jsonl.zip", "train-00000-of-00002.parquet"])
def test_a_training_table_that_cannot_be_used_stops_the_run(tmp_path, name):
    write(tmp_path / name, "x")
    write(tmp_path / "a.py", "x = 1")
    with pytest.raises(InputError, match=f"{name} looks like the training split"):
        load_task(data=tmp_path)


def test_a_docstring_of_two_words_is_removed_too(tmp_path):
    rows = [
        {"code": f'def f{n}():\n    """Give x{n}."""\n    return 1', "docstring": f"Give x{n}."}
        for n in range(9)
    ]
    data = load_task(data=write_table(tmp_path / "a.jsonl", rows), language="python")
    assert not any("Give" in row.source for row in all_rows(data))
