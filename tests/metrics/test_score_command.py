import json
import os
import subprocess
import sys

import pytest
from click.testing import CliRunner

from peft_struct.cli import main
from peft_struct.metrics import score

REFERENCES = ["int a = 1 ;", "return a + b ;", "f ( x , y ) ;"]
PREDICTIONS = ["int a = 1 ;", "", "f ( x , y ) ;"]
TEXT = ["--metrics", "bleu,exact_match"]
PLAIN = "\n".join(REFERENCES) + "\n"
KEYED = "".join(f"{number}\t{text}\n" for number, text in enumerate(REFERENCES))


@pytest.fixture
def run(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)

    def run(predictions, references, options, names=("my output.txt", "gold.txt")):
        for name, content in zip(names, (predictions, references), strict=True):
            (tmp_path / name).write_bytes(content if isinstance(content, bytes) else content.encode())
        return CliRunner().invoke(
            main, ["score", "--predictions", names[0], "--references", names[1], *options]
        )

    return run


def scores(result):
    assert result.exit_code == 0, result.output
    return json.loads(result.stdout)


@pytest.mark.parametrize(
    ("predictions", "references"),
    [
        ("int a = 1 ;\n\nf ( x , y ) ;\n", PLAIN),
        ("\ufeffint a = 1 ;\r\n\r\nf ( x , y ) ;", PLAIN + "\n\n"),
        ("int a = 1 ;\n\nf ( x , y ) ;\n\n\n", PLAIN),
        ("int a = 1 ;\n\nf ( x , y ) ;\n", KEYED),
        ("2\tf ( x , y ) ;\n\n0\tint a = 1 ;\n1\t\n", KEYED),
        ("id\ttext\n2\tf ( x , y ) ;\n1\n0\tint a = 1 ;\n", KEYED),
        ("2\tf ( x , y ) ;\n1\t\n0\tint a = 1 ;\n", PLAIN),
        ("3\tf ( x , y ) ;\n2\t\n1\tint a = 1 ;\n", PLAIN + "\n"),
        ("ex2\tf ( x , y ) ;\nex1\t\nex0\tint a = 1 ;\n", "ex" + KEYED.replace("\n", "\nex", 2)),
    ],
)
def test_every_form_gives_the_same_scores(run, predictions, references):
    expected = score(["bleu", "exact_match"], PREDICTIONS, REFERENCES)
    assert scores(run(predictions, references, [*TEXT, "--json"])) == expected


def test_tabs_in_code_are_not_ids(run):
    result = run("int\ta = 1 ;\nlong\tb = 2 ;\n\tc ;", "long\tb = 2 ;\nint\ta = 1 ;\nc ;", [*TEXT, "--json"])
    assert scores(result)["exact_match"] == pytest.approx(100 / 3)


def test_text_after_an_id_keeps_its_tabs(run):
    assert scores(run("0\ta\tb\n1\tc\td\n", "0\ta\tb\n1\tc\te\n", [*TEXT, "--json"]))["exact_match"] == 50


def test_summaries_are_scored_against_a_codexglue_split(run):
    rows = [
        {"code": "x", "docstring": "raw", "docstring_tokens": text.split()} for text in ("Add up .", "Stop")
    ]
    references = "\n".join(map(json.dumps, rows))
    result = run(
        "1\tstop\n0\tAdd up.\n", references, ["--task", "summarize:go", "--json"], ("out", "test.jsonl")
    )
    assert scores(result) == {"smoothed_bleu": 100}


def test_a_runs_own_predictions_file_serves_as_both(run):
    rows = "\n".join(json.dumps({"reference": "a\nb", "prediction": text}) for text in ("a\nb", "", "a", "b"))
    assert scores(run(rows, rows, [*TEXT, "--json"], ["predictions.jsonl"] * 2))["exact_match"] == 25


DEFECTS = "\n".join(json.dumps({"idx": 10 + n, "func": "", "target": t}) for n, t in enumerate([1, 0, 1, 1]))


@pytest.mark.parametrize(
    ("task", "predictions", "references", "name"),
    [
        ("defect", '13\t0\n"12"\t"0"\n11\t1\n10\t1\n', DEFECTS, "test.jsonl"),
        ("defect", "True\nvulnerable\n\nno\n0.0\n", DEFECTS, "test.jsonl"),
        ("defect", "1\n1\n0\n0\n", "Target;IDX\ntrue;1\nfalse;2\ntrue;3\ntrue;4\n", "test.csv"),
        (
            "clone",
            "1\t3\t1\r\n1\t2\t1\r\n4\t1\t0\r\n2\t3\t0",
            "1\t2\t1\n1\t3\t0\n2\t3\t1\n4\t1\t1\n",
            "test.txt",
        ),
        ("clone", "1 2 clone\n1 3 clone\n2 3 not clone\n4 1 no", "1,2,1\n1,3,0\n2,3,1\n4,1,1\n", "test.txt"),
    ],
)
def test_labels_in_codexglues_answer_files(run, task, predictions, references, name):
    result = run(predictions, references, ["--task", task, "--json"], ("predictions.txt", name))
    assert scores(result) == pytest.approx({"accuracy": 25, "precision": 50, "recall": 100 / 3, "f1": 40})


def test_labels_without_a_task_name_their_positive_class(run):
    output = run("spam\nspam\nspam\n", "ham\nham\nSpam\n", ["--metrics", "precision"]).output
    assert output.startswith("precision   33.33\n")
    assert "Rows: 3; the positive class is 'Spam'" in output
    assert "average:binary" in output


def test_references_without_data_flow_are_mentioned(run):
    result = run("f ( 1 ) ;\n", "f ( 1 ) ;\n", ["--task", "concode", "--json"])
    assert scores(result)["codebleu"] == 100
    assert "other three parts" in result.stderr


@pytest.mark.parametrize(
    ("predictions", "references", "options", "message"),
    [
        ("a\nb\n", PLAIN, TEXT, "my output.txt has 2 rows but gold.txt has 3"),
        ("", PLAIN, TEXT, "my output.txt has 0 rows"),
        ("a\n", "\n", TEXT, "gold.txt has no references"),
        ("a\n\nc\nd\n", "a\nb\n\nd\n", TEXT, "ambiguous"),
        (b"a\n\xe9\nc\n", PLAIN, TEXT, "my output.txt, line 2: not UTF-8"),
        ("0\ta\n2\tc\n", KEYED, TEXT, "gold.txt, line 2: no prediction has the id '1'"),
        (KEYED + "7\tx\n", KEYED, TEXT, "my output.txt, line 4: no reference has the id '7'"),
        (KEYED + "1\tx\n", KEYED, TEXT, "my output.txt, line 4: a second row with the id '1'"),
        ("0\ta\nb\n1\tb\n2\tc\n", KEYED, TEXT, "my output.txt, line 2: no id and tab"),
        (KEYED.replace("\t", " "), KEYED, TEXT, "put a tab after it"),
        ("1\n\n0\n", "1\n0\n0\n", ["--task", "defect"], "my output.txt, line 2: the label ''"),
        ("0\t1\n1\t0.7\n", "0\t1\n1\t0\n", ["--task", "defect"], "line 2: the label '0.7'"),
        ("0\t1\n1\t\n", "0\t1\n1\t0\n", ["--task", "defect"], "line 2: 1 cells, but the first row has 2"),
        (PLAIN, PLAIN, [], "give --task or --metrics"),
        (PLAIN, PLAIN, ["--metrics", "codebleu"], "needs the language"),
        (PLAIN, PLAIN, ["--task", "concode", "--metrics", "f1"], "labels and text need different metrics"),
    ],
)
def test_bad_input_gets_one_line_naming_the_cause(run, predictions, references, options, message):
    result = run(predictions, references, options)
    assert (result.exit_code, result.stdout) == (1, "")
    assert message in result.stderr
    assert result.stderr.count("\n") == 1


def test_scores_are_the_same_under_any_hash_seed_and_load_no_torch(tmp_path):
    (tmp_path / "gold").write_text("int f(int a, int b, int c) { int d = a + b * c; b = c - d; return b; }\n")
    (tmp_path / "out").write_text("int f(int a, int b, int c) { int d = c * b + a; a = c - d; return a; }\n")
    command = [
        sys.executable,
        "-X",
        "importtime",
        "-m",
        "peft_struct",
        "score",
        "--task",
        "concode",
        "--json",
    ]
    results = [
        subprocess.run(
            [*command, "--predictions", tmp_path / "out", "--references", tmp_path / "gold"],
            env=os.environ | {"PYTHONHASHSEED": seed},
            capture_output=True,
            text=True,
            check=True,
        )
        for seed in "012"
    ]
    assert len({result.stdout for result in results}) == 1
    assert 0 < json.loads(results[0].stdout)["codebleu_data_flow"] < 100
    imported = {line.split("|")[-1].strip() for line in results[0].stderr.splitlines()}
    assert "numpy" in imported
    assert not {"torch", "transformers", "datasets"} & imported


@pytest.mark.parametrize(("task", "key"), [("Classification", "accuracy"), ("generation", "exact_match")])
def test_your_own_table_is_scored_by_its_kind_and_column(tmp_path, task, key):
    table, lines = tmp_path / "rows.csv", tmp_path / "predicted.txt"
    table.write_text("label,Verdict\nx,accept\ny,reject\n")
    lines.write_text("accept\naccept\n")
    options = ["--task", task, "--predictions", str(lines), "--column", "verdict", "--json"]
    result = CliRunner().invoke(main, ["score", *options, "--references", str(table)])
    assert json.loads(result.stdout)[key] == 50
    assert (
        "is not a table" in CliRunner().invoke(main, ["score", *options, "--references", str(lines)]).stderr
    )


@pytest.mark.parametrize("name", ["pred", "predictions", "predicted", "generated"])
@pytest.mark.parametrize("suffix", ["jsonl", "tsv"])
def test_a_predictions_own_label_is_never_scored_in_its_place(run, name, suffix):
    rows = [{"idx": n, name: 1 - n % 2, "label": n % 2} for n in range(4)]
    lines = (
        map(json.dumps, rows)
        if suffix == "jsonl"
        else ("\t".join(map(str, r)) for r in [rows[0], *map(dict.values, rows)])
    )
    table, names = "\n".join(lines), [f"out.{suffix}"] * 2
    options = ["--task", "defect", "--json"]
    refused = run(table, table, [*options, "--column", "label"] if suffix == "tsv" else options, names)
    assert refused.exit_code == 1
    assert f"any of '{name}', 'label' could be the prediction" in refused.stderr
    assert scores(run(table, table, [*options, "--prediction-column", name], names))["accuracy"] == 0


def test_the_only_column_is_read_and_two_of_references_need_a_choice(run):
    names, options = ("out.jsonl", "gold.csv"), ["--metrics", "exact_match", "--json"]
    predictions = '{"index": 2, "pred": "b"}\n{"index": 1, "pred": "x"}'
    assert scores(run(predictions, "id,target\n1,a\n2,b\n", options, names)) == {"exact_match": 50}
    assert "--column" in run(predictions, "id,output,target\n1,x,a\n2,b,b\n", options, names).stderr


def test_a_reference_without_a_label_is_left_out_and_counted(run):
    result = run("1\n1\n0\n", "1\nNA\n1\n", ["--task", "classification", "--json"])
    assert scores(result)["accuracy"] == 50
    assert "Left out 1 rows" in result.stderr


def test_the_user_may_name_the_positive_class(run):
    options = ["--task", "classification", "--json", "--labels"]
    files = "buggy\nbuggy\nbuggy\n", "buggy\nbuggy\nclean\n"
    assert [scores(run(*files, [*options, order]))["recall"] for order in ("clean,buggy", "buggy,clean")] == [
        100,
        0,
    ]


def test_a_repeated_option_is_refused(run):
    result = run(PLAIN, PLAIN, ["--metrics", "bleu", "--metrics=exact_match"])
    assert result.exit_code == 2
    assert "--metrics takes one value, and was given 2 times" in result.stderr


def test_indices_are_not_taken_for_further_classes(run):
    files, options = ("1\n0\n0\n", "buggy\nclean\nclean\n"), ["--task", "classification", "--json"]
    assert "--labels" in run(*files, options).stderr
    assert scores(run(*files, [*options, "--labels", "clean,buggy"]))["accuracy"] == 100
