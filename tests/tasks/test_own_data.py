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


@pytest.mark.parametrize("spelling", [("clean", "buggy"), (0, 1), (False, True), ("NO", "yes")])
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
    with pytest.raises(InputError, match=r"contain their targets.*--language"):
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
