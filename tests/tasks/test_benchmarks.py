"""CodeXGLUE's tasks, from its files and from copies of the Hub's repositories."""

import json
import re
from dataclasses import asdict, replace

import pytest

from peft_struct.errors import InputError
from peft_struct.tasks import TASKS, Example, Task, audit, exemplar_snippets, get_task, load_task
from peft_struct.tasks.catalog import BENCHMARKS
from peft_struct.tasks.readers import hub
from tests.tasks.files import all_rows, write, write_table

SPLITS = {"train": range(40), "validation": range(40, 50), "test": range(50, 60)}
JAVA, SHARP, DOCUMENTED = (
    "int f{0}() {{ return 0; }}",
    "int F{0}() {{ return 0; }}",
    'def f{0}():\n        """Give number {0}."""\n        return 0',
)


def hub_row(name, n):
    java, sharp = JAVA.format(n), SHARP.format(n)
    return {"id": n} | {
        "translate": {"java": java + "\n", "cs": sharp + "\n"},
        "refine": {"buggy": java + "\n", "fixed": sharp + "\n"},
        "concode": {"nl": f"give number {n}", "code": java},
        "summarize": {"code": DOCUMENTED.format(n), "docstring_tokens": ["Give", "number", str(n), "."]},
        "defect": {"func": java, "target": n % 2 == 1},
        "clone": {"id1": n, "id2": -n, "func1": java, "func2": sharp, "label": n % 2 == 1},
    }[name.partition(":")[0]]


EXPECTED = {
    "translate:java-cs": Example(JAVA.format(1), SHARP.format(1)),
    "translate:cs-java": Example(SHARP.format(1), JAVA.format(1)),
    "refine:medium": Example(JAVA.format(1), SHARP.format(1)),
    "concode": Example("give number 1", JAVA.format(1)),
    "summarize:python": Example("def f1():\n    return 0", "Give number 1 ."),
    "defect": Example(JAVA.format(1), 1),
    "clone": Example(JAVA.format(1), 1, SHARP.format(1)),
}


def write_codexglue(root, name, blank_test=None):
    folder = root / {"translate:java-cs": "translate", "translate:cs-java": "translate"}.get(
        name, name.replace(":", "/")
    )
    for split, numbers in SPLITS.items():
        rows = [
            hub_row(name, n) | ({blank_test: ""} if blank_test and split == "test" else {}) for n in numbers
        ]
        stem = {"validation": "dev" if name == "concode" else "valid"}.get(split, split)
        if name.startswith(("translate", "refine")):
            middle = "java-cs.txt" if name.startswith("translate") else "buggy-fixed"
            for column in rows[0].keys() - {"id"}:
                write(folder / f"{stem}.{middle}.{column}", "".join(row[column] for row in rows))
        elif name == "clone":
            write(folder / f"{stem}.txt", "".join(f"a{n}\tb{n}\t{n % 2}\n" for n in numbers))
        else:
            write_table(folder / f"{stem}.{'json' if name == 'concode' else 'jsonl'}", rows)
    if name == "clone":
        sides = (("a", JAVA), ("b", SHARP))
        write_table(
            folder / "data.jsonl",
            [{"idx": f"{x}{n}", "func": f.format(n)} for x, f in sides for n in range(60)],
        )
    return folder


@pytest.fixture
def local_hub(tmp_path, monkeypatch):
    """Lays a data set's repository under its Hub id in the working folder, where `datasets` looks first."""
    import datasets

    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(datasets.config, "HF_DATASETS_CACHE", tmp_path / "cache")

    def publish(name, hub_id, config, blank_test=None):
        for split, numbers in SPLITS.items():
            rows = [
                hub_row(name, n) | ({blank_test: ""} if blank_test and split == "test" else {})
                for n in numbers
            ]
            write_table(tmp_path / hub_id / config / f"{split}.parquet", rows)
        files = [{"split": split, "path": f"{config}/{split}.parquet"} for split in SPLITS]
        card = json.dumps({"configs": [{"config_name": config, "data_files": files}]})
        write(tmp_path / hub_id / "README.md", f"---\n{card}\n---\n")

    return publish


@pytest.mark.parametrize(
    ("name", "hub_id", "config"),
    [
        ("translate:java-cs", "cc_code_to_code_trans", "default"),
        ("translate:cs-java", "cc_code_to_code_trans", "default"),
        ("refine:medium", "cc_code_refinement", "medium"),
        ("concode", "tc_text_to_code", "default"),
        ("summarize:python", "ct_code_to_text", "python"),
        ("defect", "cc_defect_detection", "default"),
        ("clone", "cc_clone_detection_big_clone_bench", "default"),
    ],
)
def test_the_hub_and_the_files_give_the_same_rows(tmp_path, local_hub, name, hub_id, config):
    local_hub(name, f"google/code_x_glue_{hub_id}", config)
    folder = write_codexglue(tmp_path / "data", name)
    fetched = load_task(name)
    assert fetched.train[1] == EXPECTED[name]
    assert [len(rows) for rows in (fetched.train, fetched.validation, fetched.test)] == [40, 10, 10]
    assert not fetched.official_test
    for path in {folder, folder.parent, tmp_path / "data"}:
        assert load_task(name, path).hashes == fetched.hashes


def test_a_limit_reads_only_the_rows_it_keeps(local_hub, monkeypatch):
    local_hub("clone", BENCHMARKS["clone"].hub_id, "default")
    read = []
    monkeypatch.setattr(hub, "Example", lambda *cells: read.append(cells) or Example(*cells))
    assert len(all_rows(load_task("clone", limit=3))) == 9
    assert len(set(read)) <= 9 + 2  # and the first of each evaluation split, to see that it has answers


def test_only_the_whole_official_test_split_is_official(local_hub, monkeypatch):
    local_hub("defect", BENCHMARKS["defect"].hub_id, "default")
    monkeypatch.setitem(BENCHMARKS, "defect", replace(BENCHMARKS["defect"], test_rows=10))
    assert [load_task("defect", limit=limit).official_test for limit in (None, 10, 9)] == [True, True, False]


def test_a_thousand_other_rows_are_not_the_official_translation_split(tmp_path):
    folder = write_codexglue(tmp_path, "translate:java-cs")
    for side in ("java", "cs"):
        write(folder / f"test.java-cs.txt.{side}", "int f() {}\n" * 1000)
    assert not load_task("translate:java-cs", folder).official_test


def test_a_data_set_that_cannot_be_fetched_says_how_to_pass_files(local_hub):
    with pytest.raises(InputError, match=r"^cannot fetch google/code_x_glue_cc_defect_detection .* --data$"):
        load_task("defect")


@pytest.mark.parametrize("origin", ["hub", "files"])
def test_without_test_answers_validation_is_scored_and_training_rows_tune(tmp_path, local_hub, origin):
    local_hub("concode", BENCHMARKS["concode"].hub_id, "default", blank_test="code")
    folder = write_codexglue(tmp_path / "data", "concode", blank_test="code")
    data = load_task("concode", folder if origin == "files" else None)
    assert [row.target for row in data.test] == [JAVA.format(n) for n in SPLITS["validation"]]
    assert len(data.validation) == 4
    assert sorted(row.target for row in data.train + data.validation) == sorted(map(JAVA.format, range(40)))
    assert "no answers, so the validation split is scored" in " ".join(data.notes)


def test_concode_exemplars_are_never_evaluation_answers(tmp_path):
    data = load_task("concode", write_codexglue(tmp_path, "concode"))
    data.train.append(Example("asked another way", data.test[0].target))
    assert exemplar_snippets(data) == ([JAVA.format(n) for n in range(40)], "java")


def test_exemplars_are_the_training_sources_on_both_sides_of_a_pair(tmp_path):
    snippets, language = exemplar_snippets(load_task("clone", write_codexglue(tmp_path, "clone")))
    assert (set(snippets), language) == (
        {side.format(n) for side in (JAVA, SHARP) for n in range(40)},
        "java",
    )


def test_the_audit_counts_broken_code_and_overlap(tmp_path):
    data = load_task("translate:java-cs", write_codexglue(tmp_path, "translate:java-cs"))
    data.train += [Example("int g( {", SHARP.format(0)), Example(JAVA.format(99), "int G( {")]
    data.test += [Example("int  g({", "other"), replace(data.train[0]), Example(JAVA.format(98), "int G( {")]
    assert audit(data) == {
        "partly_parsed": {"train": 2, "validation": 0, "test": 1},
        "train_test_overlap": {"inputs": 2, "rows": 1},
    }


def test_a_limit_takes_a_fixed_sample_within_any_larger_one(tmp_path):
    folder = write_codexglue(tmp_path, "defect")
    few, more = (load_task("defect", folder, limit=limit) for limit in (5, 8))
    assert [row.source for row in few.train] == [JAVA.format(n) for n in (4, 10, 20, 22, 25)]
    assert set(few.train) < set(more.train)
    assert few.hashes["train"] != more.hashes["train"]
    assert "Took a fixed sample of 5 from 40 train rows." in few.notes


def test_evaluation_splits_may_have_a_limit_of_their_own(tmp_path):
    data = load_task("defect", write_codexglue(tmp_path, "defect"), limit=5, eval_limit=7)
    assert [len(rows) for rows in (data.train, data.validation, data.test)] == [5, 7, 7]


def test_max_chars_applies_to_every_side_and_before_the_limit(tmp_path):
    folder = write_codexglue(tmp_path, "translate:java-cs")
    write(
        folder / "train.java-cs.txt.cs",
        "".join(SHARP.format(n) + "// long" * (n > 5) + "\n" for n in range(40)),
    )
    data = load_task("translate:java-cs", folder, max_chars=len(JAVA.format(10)), limit=4)
    assert len(data.train) == 4
    assert {row.target for row in data.train} < set(map(SHARP.format, range(6)))
    assert "Kept the 6 of 40 train rows with no side over 23 characters." in data.notes
    with pytest.raises(InputError, match="train split has no rows of at most 5 characters"):
        load_task("translate:java-cs", folder, max_chars=5)


def test_a_row_with_an_empty_side_is_left_out_and_counted(tmp_path):
    folder = write_codexglue(tmp_path, "translate:java-cs")
    path = folder / "test.java-cs.txt.cs"
    write(path, path.read_text().replace(SHARP.format(52), ""))
    data = load_task("translate:java-cs", folder)
    assert data.test == [Example(JAVA.format(n), SHARP.format(n)) for n in SPLITS["test"] if n != 52]
    assert "Left out 1 test rows with an empty input or answer." in data.notes


@pytest.mark.parametrize(
    ("name", "file", "content", "message"),
    [
        (
            "clone",
            "test.txt",
            "a1\tb1\t0\na1\tb99\t1\n",
            "test.txt, line 2: data.jsonl has no function 'b99'",
        ),
        ("clone", "test.txt", "a1\tb1\t7\n", "test.txt, line 1: the label '7'"),
        ("defect", "valid.jsonl", "\n", "valid.jsonl: the validation split has no rows"),
        ("defect", "train.jsonl", '{"func": "f"}', "train.jsonl: no label column"),
        ("defect", "dev.jsonl", "", "both dev.jsonl and valid.jsonl"),
        (
            "summarize:python",
            "train.jsonl",
            '{"language": "go", "code": "f", "docstring_tokens": ["a"]}',
            "a 'go' row, but the task is summarize:python",
        ),
    ],
)
def test_a_fault_in_the_files_is_named(tmp_path, name, file, content, message):
    folder = write_codexglue(tmp_path, name)
    write(folder / file, content)
    with pytest.raises(InputError, match=re.escape(message)):
        load_task(name, folder)


def test_the_wrong_folder_or_no_task_is_explained(tmp_path):
    write_codexglue(tmp_path, "translate:java-cs")
    with pytest.raises(InputError, match=r"no train\.buggy-fixed\.buggy in it"):
        load_task("refine:small", tmp_path)
    with pytest.raises(InputError, match="choose with --task among translate:java-cs, translate:cs-java"):
        load_task(data=tmp_path)
    with pytest.raises(InputError, match="folder of refine:medium, not of refine:small"):
        load_task("refine:small", write_codexglue(tmp_path, "refine:medium"))


def test_task_names_take_any_spelling_of_a_language():
    assert get_task("Translate:C#-Java").name == "translate:cs-java"
    assert get_task("summarize:JS").name == "summarize:javascript"
    with pytest.raises(InputError, match=r"choose from refine:small, refine:medium$"):
        get_task("refine")


def test_a_task_survives_json():
    assert all(Task.from_dict(json.loads(json.dumps(asdict(task)))) == task for task in TASKS.values())


def test_the_real_translation_benchmark(assets):
    data = load_task("translate:java-cs", assets / "data")
    assert [len(rows) for rows in (data.train, data.validation, data.test)] == [10_295, 499, 1000]
    assert data.official_test
    assert audit(data)["train_test_overlap"] == {"inputs": 45, "rows": 3}


@pytest.mark.parametrize(("name", "positives"), [("defect", [1778, 232, 487]), ("clone", [1711, 245, 497])])
def test_real_labels(assets, name, positives):
    data = load_task(name, assets / "data")
    assert [sum(row.target for row in rows) for rows in (data.train, data.validation, data.test)] == positives
    assert not data.official_test


@pytest.mark.parametrize("language", ["python", "java", "go", "javascript", "php", "ruby"])
def test_no_real_summarisation_input_contains_its_target(assets, language):
    def words(text):
        return f" {' '.join(re.findall(r'[a-z0-9]+', text.lower()))} "

    data = load_task(f"summarize:{language}", assets / "data" / "summarize")
    assert len(data.test) in (150, 500)
    assert [
        row for row in all_rows(data) if words(row.target).strip() and words(row.target) in words(row.source)
    ] == []


@pytest.mark.parametrize("name", [None, "summarize:python"])
def test_a_repository_with_training_files_of_its_own_is_still_mined(tmp_path, name):
    for number in range(3):
        write(tmp_path / f"m{number}.py", f'def f{number}():\n    "Return some small number."\n    return 1')
    write(tmp_path / "data" / "train.jsonl", '{"code": "x", "image": "a.png"}')
    write(tmp_path / "dataset" / "train.txt", "a.png")
    assert load_task(name, tmp_path).notes[0].startswith("3 documented functions were mined")


def test_a_named_task_takes_json_lines_with_the_default_column_names(tmp_path):
    write(tmp_path / "train.jsonl", "".join(f'{{"code": "f{n}();", "label": {n % 2}}}\n' for n in range(10)))
    data = load_task("defect", tmp_path)
    assert (data.task.name, len(data.train)) == ("defect", 8)


def test_one_benchmarks_files_are_not_reported_as_anothers(tmp_path):
    folder = write_codexglue(tmp_path, "defect")
    with pytest.raises(InputError, match="laid out for defect, not for refine:small"):
        load_task("refine:small", folder)
    assert load_task("refine:small", folder, columns="source=func").task.name == "refine:small"
