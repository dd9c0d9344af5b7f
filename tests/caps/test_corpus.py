import gzip
import json
import subprocess
import sys

import pytest

from caps_pretrain import annotate_all
from caps_pretrain.corpus import build_corpus, building, extraction, open_corpus
from caps_pretrain.corpus.cutting import cut_to_fit
from peft_struct.analysis import LANGUAGES, parse
from peft_struct.errors import InputError
from tests.caps.samples import SUMS, python_function, write_project


def build(sources, out, **options):
    return build_corpus(sources, out, **{"workers": 1, "quiet": True, **options})


def rows(corpus, *splits):
    splits = splits or ("train", "validation")
    return [row for split in splits for language in corpus.languages for row in corpus.rows(split, language)]


def skipped(corpus):
    return {reason: entry["count"] for reason, entry in corpus.record["skipped"].items()}


def shard_bytes(corpus):
    return {path.name: path.read_bytes() for path in (corpus.folder / "data").iterdir()}


def search_net(count=40):
    return [
        json.dumps(
            {"repo": f"r{n % 20}", "path": f"{n}.py", "language": "python", "code": python_function(n)}
        )
        for n in range(count)
    ]


def test_a_folder_becomes_shards_that_datasets_reads(tmp_path):
    import datasets

    corpus = build(write_project(tmp_path / "my código"), tmp_path / "corpus")
    loaded = datasets.load_dataset(str(corpus.folder), cache_dir=str(tmp_path / "cache"))
    assert {split: len(part) for split, part in loaded.items()} == {"train": 36, "validation": 4}
    files = [{row["origin"].split(",")[0] for row in part} for part in loaded.values()]
    assert not files[0] & files[1]
    for row in loaded["validation"]:
        targets = annotate_all(row["code"], row["language"])
        assert [row["token_types"], row["sememes"], row["dependencies"]] == list(targets.values())


def test_bad_files_are_counted_and_named(tmp_path, monkeypatch):
    project = write_project(tmp_path / "project", files=2)
    (project / "latin.py").write_bytes(b"def f():\n    return '\xe9'\n")
    (project / "broken.py").write_text("def g(a):\n    return a + / 2\n")
    (project / "zcopy.py").write_text("def f0( a ):\n  b = a+0  # again\n  return b\n")
    (project / "huge.py").write_text("x = 1\n" * 200_000)
    (project / "trap.py").write_text("def trap(): pass\n")
    (project / "ignored.py").write_text("def secret(): pass\n")
    (project / ".gitignore").write_text("ignored.py\n")
    targets_of = extraction.targets_of
    monkeypatch.setattr(
        extraction,
        "targets_of",
        lambda code, **how: 1 / 0 if b"trap" in code.tree.source else targets_of(code, **how),
    )
    corpus = build(project, tmp_path / "corpus")
    assert len(rows(corpus)) == 8
    names = dict(line.split("\t") for line in (corpus.folder / "skipped.txt").read_text().splitlines())
    assert {reason: name.removeprefix(f"{project}/").split(".")[0] for reason, name in names.items()} == {
        "unreadable file": "latin",
        "syntax error": "broken",
        "duplicate": "zcopy",
        "file too large": "huge",
        "not analysed": "trap",
    }
    assert skipped(corpus) == dict.fromkeys(names, 1)


def test_codesearchnet_is_held_out_by_repository_and_its_test_split_is_not_read(tmp_path):
    (tmp_path / "csn").mkdir()
    lines = search_net()
    lines[3:3] = ["{broken", "[]", '{"language": "cobol", "code": "x"}', '{"text": "x"}', ""]
    (tmp_path / "csn/python_train_0.jsonl.gz").write_bytes(
        gzip.compress("\r\n".join(lines).encode("utf-8-sig"))
    )
    (tmp_path / "csn/python_train_1.jsonl.gz").write_bytes(b"not gzip")
    (tmp_path / "csn/python_test_0.jsonl").write_text(search_net(99)[-1])
    corpus = build(tmp_path / "csn", tmp_path / "corpus")
    train, validation = (
        {row["repository"] for row in rows(corpus, split)} for split in ("train", "validation")
    )
    assert validation and not train & validation
    assert len(rows(corpus)) == 40
    assert skipped(corpus) == {"unreadable row": 3, "unknown language": 1, "unreadable file": 1}
    assert "line 4: not valid JSON" in corpus.record["skipped"]["unreadable row"]["first"]


def test_a_hub_data_set(tmp_path, monkeypatch):
    import datasets

    monkeypatch.setattr(datasets.config, "HF_DATASETS_CACHE", tmp_path / "cache")
    (tmp_path / "hub").mkdir()
    for split, numbers in {"train": range(5), "test": range(5, 9)}.items():
        columns = {"func_code_string": [python_function(number) for number in numbers]}
        datasets.Dataset.from_dict(columns).to_parquet(tmp_path / f"hub/{split}.parquet")
    with pytest.raises(InputError, match="names no language; pass --language"):
        build([], tmp_path / "corpus", hub=[str(tmp_path / "hub")])
    assert len(rows(build([], tmp_path / "corpus", hub=[str(tmp_path / "hub")], languages=["Py"]))) == 5
    with pytest.raises(InputError, match="cannot fetch nobody/nothing"):
        build([], tmp_path / "other", hub=["nobody/nothing"])


def test_excluded_functions_stay_out(tmp_path):
    (tmp_path / "train.jsonl").write_text("\n".join(search_net(5)))
    (tmp_path / "test.py").write_text('def f2(a):\n    """Documented."""\n    b = a + 2\n    return b\n')
    corpus = build(tmp_path / "train.jsonl", tmp_path / "corpus", exclude=[tmp_path / "test.py"])
    assert skipped(corpus) == {"excluded": 1}
    assert python_function(2).strip() not in [row["code"] for row in rows(corpus)]


def test_excluding_a_data_sets_folder_excludes_its_held_out_splits(tmp_path):
    (tmp_path / "set").mkdir()
    for split, lines in {"train": search_net(5), "test": search_net(2), "valid": search_net(3)[2:]}.items():
        (tmp_path / f"set/{split}.jsonl").write_text("\n".join(lines))
    assert skipped(build(tmp_path / "set", tmp_path / "corpus", exclude=[tmp_path / "set"])) == {
        "excluded": 3
    }


def test_a_docstring_hides_neither_an_excluded_function_nor_a_copy(tmp_path):
    def documented(number, text):
        return python_function(number).replace(":\n", f':\n    """{text}"""\n', 1)

    (tmp_path / "a.py").write_text(documented(1, "One.") + documented(2, "Two.") + documented(2, "Again."))
    (tmp_path / "test.py").write_text(python_function(1))
    corpus = build(tmp_path / "a.py", tmp_path / "corpus", exclude=[tmp_path / "test.py"])
    assert skipped(corpus) == {"excluded": 1, "duplicate": 1}


def test_a_script_beside_a_data_set_does_not_hide_its_test_rows(tmp_path):
    (tmp_path / "set").mkdir()
    (tmp_path / "set/preprocess.py").write_text("def main(): run()\n")
    for split, count in {"train": 5, "test": 2}.items():
        (tmp_path / f"set/{split}.jsonl").write_text("\n".join(search_net(count)))
    corpus = build(tmp_path / "set/train.jsonl", tmp_path / "corpus", exclude=[tmp_path / "set"])
    assert skipped(corpus) == {"excluded": 2}


def test_splits_named_like_source_files_are_kept_apart(tmp_path):
    (tmp_path / "set").mkdir()
    for split, numbers in {"train": (1, 2, 3), "valid": (4,), "test": (3, 5)}.items():
        methods = (f"int f() {{return {number};}}\n" for number in numbers)
        (tmp_path / f"set/{split}.java-cs.txt.java").write_text("".join(methods))
    assert len(rows(build(tmp_path / "set", tmp_path / "all"))) == 3
    assert skipped(build(tmp_path / "set", tmp_path / "clean", exclude=[tmp_path / "set"])) == {"excluded": 1}


@pytest.mark.parametrize("language", LANGUAGES)
def test_cutting_keeps_whole_statements_and_a_whole_function(language):
    tree = parse(SUMS[language], language)
    cut = cut_to_fit(tree, lambda code: len(code) < len(SUMS[language]) - 5)
    assert not cut.partial
    assert b"skipped" in cut.source and b"return" not in cut.source
    assert b"for" not in cut_to_fit(tree, lambda code: len(code) < 90).source
    assert cut_to_fit(tree, lambda code: len(code) < 20) is None


@pytest.mark.parametrize(
    ("language", "code"),
    [("javascript", "const f = a => g(a, a, a);"), ("ruby", "def f(a) = a + g(a, a, a)")],
)
def test_a_body_that_is_one_expression_is_not_cut(language, code):
    assert cut_to_fit(parse(code, language), lambda shorter: len(shorter) < len(code)) is None


def test_cutting_passes_over_the_body_of_a_default():
    kept = "def f(key=lambda v: v.x + 1):\n    a = 1"
    cut = cut_to_fit(parse(kept + "\n    b = 2", "python"), lambda code: "b = 2" not in code)
    assert cut.source.decode() == kept


def test_a_cut_function_gets_the_targets_of_what_is_left(tmp_path):
    (tmp_path / "a.py").write_text(SUMS["python"] + f"def g():\n    return '{'x' * 99}'\n")
    corpus = build(tmp_path / "a.py", tmp_path / "corpus", max_chars=60, abstract_names=True)
    [row] = rows(corpus)
    assert row["code"].startswith("def add(items):\n    total = 0") and "for" not in row["code"]
    assert row["sememes"] == annotate_all(row["code"], "python", abstract_names=True)["sememes"]
    assert skipped(corpus) == {"too long": 1}


def test_a_killed_build_goes_on_to_the_same_shards_on_two_workers(tmp_path, monkeypatch):
    project = write_project(tmp_path / "project")
    (project / "zcopy.py").write_text(python_function(0))
    killed = f"""
import os
from caps_pretrain.corpus import build_corpus, building, ledger
building._JOB_TEXTS = 3
add = ledger.Ledger._add
ledger.Ledger._add = lambda self, row: os._exit(9) if "m4.py" in row.origin else add(self, row)
build_corpus({str(project)!r}, {str(tmp_path / "resumed")!r}, workers=2)
"""
    # Capturing the output also waits for the orphaned workers, which hold its pipes.
    assert subprocess.run([sys.executable, "-c", killed], capture_output=True, timeout=120).returncode == 9
    with pytest.raises(InputError, match="not finished"):
        open_corpus(tmp_path / "resumed")

    whole = build(project, tmp_path / "whole")
    monkeypatch.setattr(building, "_JOB_TEXTS", 3)
    read = []
    monkeypatch.setattr(
        building, "extract", lambda job, recipe: read.extend(job) or extraction.extract(job, recipe)
    )
    resumed = build(project, tmp_path / "resumed")
    assert len(read) == 9
    assert resumed.record == whole.record
    assert shard_bytes(resumed) == shard_bytes(whole)


def test_a_folder_is_never_reused_for_something_else(tmp_path):
    project = write_project(tmp_path / "project", files=2)
    corpus = build(project, tmp_path / "corpus")
    assert build(project, corpus.folder) == corpus
    with pytest.raises(InputError, match="max_chars was 2000, now 99"):
        build(project, corpus.folder, max_chars=99)
    with pytest.raises(InputError, match="not empty"):
        build(project, project)
    (project / "m0.py").write_text(python_function(77))
    with pytest.raises(InputError, match="digest_of_sources was"):
        build(project, corpus.folder)


def test_other_versions_and_damaged_shards_are_refused(tmp_path):
    corpus = build(write_project(tmp_path / "project", files=2), tmp_path / "corpus")
    shard = corpus.folder / "data/train-java-00000.arrow"
    shard.write_bytes(shard.read_bytes()[:900])
    with pytest.raises(InputError, match="damaged"):
        corpus.rows("train", "java")
    for key in ("format_version", "target_version"):
        (corpus.folder / "corpus.json").write_text(json.dumps(corpus.record | {key: 99}))
        with pytest.raises(InputError, match="version 99"):
            open_corpus(corpus.folder)


def test_code_in_another_language_is_counted_and_may_not_be_most_of_a_folder(tmp_path):
    (tmp_path / "code").mkdir()
    for number in range(12):
        name = f"m{number}.{'js' if number < 3 else 'kt'}"
        (tmp_path / "code" / name).write_text(f"function f{number}() {{ return {number}; }}")
    with pytest.raises(InputError, match=r"9 Kotlin, 3 javascript.*--language"):
        build(tmp_path / "code", tmp_path / "corpus")
    assert skipped(build(tmp_path / "code", tmp_path / "corpus", languages=["js"])) == {"Kotlin file": 9}


def test_a_corpus_of_all_the_first_eight_languages_is_still_the_default_one(tmp_path):
    (tmp_path / "code").mkdir()
    (tmp_path / "code" / "a.java").write_text(SUMS["java"])
    first = build(tmp_path / "code", tmp_path / "corpus", languages=LANGUAGES[:8])
    assert build(tmp_path / "code", tmp_path / "corpus").record == first.record
    with pytest.raises(InputError, match="languages"):
        build(tmp_path / "code", tmp_path / "corpus", languages=["java"])


def test_a_header_is_annotated_in_its_folders_language(tmp_path):
    (tmp_path / "code").mkdir()
    (tmp_path / "code" / "a.cc").write_text("int A::f() { return 1; }")
    (tmp_path / "code" / "a.h").write_text(SUMS["cpp"])
    assert [row["language"] for row in rows(build(tmp_path / "code", tmp_path / "corpus"))] == ["cpp"] * 2
