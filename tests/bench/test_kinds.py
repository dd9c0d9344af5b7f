"""Regression and several labels a row, from the table to `score`; prediction in memory and as a stream."""

import json
import tracemalloc

import pytest

import peft_struct
from peft_struct import InputError, Options, load_predictor, train_adapter
from peft_struct.bench.prediction import iter_predictions
from peft_struct.tasks import load_task
from peft_struct.training.evaluation import Evaluator
from tests.bench.folders import results
from tests.tasks.files import all_rows, write, write_table

WORDS = ("size", "count", "value")
ANSWERS = {
    "regression": lambda words: 5000 + 100.5 * len(words),
    "multilabel": lambda words: sorted(words),
    "classification": lambda words: "sized" if "size" in words else "plain",
}


def rows(kind):
    subsets = [[word for bit, word in enumerate(WORDS) if number >> bit & 1] for number in range(8)]
    return [{"code": f"f({', '.join(words)});", "label": ANSWERS[kind](words)} for words in subsets]


def options(tiny, folder, kind):
    for split in ("train", "valid", "test"):
        write_table(folder / f"{split}.jsonl", rows(kind))
    model = tiny("roberta", initializer_range=0.2)
    return Options(
        backbone=model,
        task=kind,
        data=folder,
        language="java",
        max_steps=200,
        learning_rate=0.01,
        precision="float32",
    )


@pytest.fixture(scope="module", params=ANSWERS)
def trained(request, tiny, tmp_path_factory):
    folder = tmp_path_factory.mktemp(request.param)
    return request.param, *train_adapter(
        options(tiny, folder / "data", request.param), method="full", out=folder / "out", quiet=True
    )


def test_each_kind_is_learned_and_predicts_on_strings(trained):
    kind, folder, scores = trained
    found = load_predictor(folder)([row["code"] for row in rows(kind)])
    wanted = [row["label"] for row in rows(kind)]
    assert [each.prediction for each in found] == (
        pytest.approx(wanted, abs=20) if kind == "regression" else wanted
    )
    assert (
        next(iter(scores.values())) > 95 > max(next(iter(other.values())) for other in scores.beside.values())
    )
    chances = [each.probability for each in found]
    if kind == "multilabel":
        assert list(map(len, chances)) == list(map(len, wanted))
    else:
        assert all(chance is None if kind == "regression" else 0.5 < chance <= 1 for chance in chances)
    with pytest.raises(InputError, match="a list of strings"):
        load_predictor(folder)("f();")


@pytest.mark.parametrize("layout", ["text", "jsonl"])
def test_score_reads_what_predict_wrote(trained, cli, tmp_path, layout):
    kind, folder, scores = trained
    table = folder.with_name("data") / "valid.jsonl"
    written = write(tmp_path / f"out.{layout}", cli("predict", folder, table, "--format", layout).stdout)
    found = cli("score", "--task", kind, "--predictions", written, "--references", table, "--json").stdout
    assert json.loads(found) == pytest.approx(scores)


@pytest.mark.parametrize("kind", ["regression", "multilabel"])
def test_each_kind_is_benchmarked_on_pairs_and_reported(cli, tiny, tmp_path, kind):
    pairs = [
        {**row, "code": row["code"] + f"g{n}();", "second": "h();"} for n in range(5) for row in rows(kind)
    ]
    given = (
        "--task",
        kind,
        "--data",
        write_table(tmp_path / "a.jsonl", pairs),
        "--language",
        "java",
        "--max-steps",
        2,
    )
    shown = cli(
        "bench",
        "--backbone",
        tiny("t5"),
        *given,
        "--methods",
        "lora,pass-tuning-plus",
        "--samples",
        "--out",
        tmp_path / "out",
    ).stdout
    assert results(tmp_path / "out")["task"]["paired"]
    assert "against LoRA" in shown
    assert "Without a model, always giving" in shown
    [found] = load_predictor(tmp_path / "out" / "lora-seed0", force=True)([("f();", "g();")])
    assert found.second == "g();"


def test_labels_may_be_listed_in_any_usual_way(tmp_path):
    cells = ["a, b", "B;a", "['a', 'b']", '["b", "a"]', "a|b", "", "[]", "NA"]
    table = write_table(
        tmp_path / "a.csv", [{"code": f"f{n}", "label": cell} for n, cell in enumerate(cells)]
    )
    found = {row.source: row.target for row in all_rows(load_task("multilabel", table, labels="a,b"))}
    assert [found.get(f"f{n}") for n in range(8)] == [(0, 1)] * 5 + [(), (), None]


@pytest.mark.parametrize(
    ("task", "cells", "message"),
    [
        (None, ["0.5", "1", "2.25"], "line 2: '0.5' reads like a score; choose with --task regression"),
        ("regression", ["1", "2", "1,500"], "line 4: the score '1,500' is not a number"),
        ("regression", ["1", "1", "1"], "at least two different scores"),
        ("multilabel", ["[1, 0]", "[0, 1]"], "a 0 or 1 for each label"),
        ("multilabel", ["[1, 0, 1]", "[0, 0, 1]"], "line 2: .* list the names"),
    ],
)
def test_an_answer_with_two_readings_is_refused(tmp_path, task, cells, message):
    table = write_table(
        tmp_path / "a.csv", [{"code": f"f{n}", "label": cell} for n, cell in enumerate(cells)]
    )
    with pytest.raises(InputError, match=message):
        load_task(task, table)


def test_a_spreadsheets_total_is_no_row(tmp_path):
    rows = [{"code": f"f{n}", "label": n} for n in range(30)]
    table = write_table(tmp_path / "a.csv", [*rows, {"code": "Total", "label": 435}])
    with pytest.raises(InputError, match=r"line 32: .* sum of the others"):
        load_task("regression", table)


@pytest.mark.parametrize("trained", ["classification"], indirect=True)
def test_an_interrupted_predict_keeps_what_it_wrote(trained, cli, monkeypatch):
    outputs, windows = Evaluator.outputs, []

    def interrupted(self, *arguments):
        windows.append(1)
        if len(windows) == 3:
            raise KeyboardInterrupt
        return outputs(self, *arguments)

    monkeypatch.setattr(Evaluator, "outputs", interrupted)
    written = cli("predict", trained[1], "--batch-size", 2, stdin="void f() { }\n" * 100, status=1).stdout
    assert [json.loads(line)["name"] for line in written.splitlines()] == [f"stdin:{n}" for n in range(1, 65)]


@pytest.mark.parametrize("trained", ["classification"], indirect=True)
def test_memory_is_flat_at_ten_times_the_input(trained, tmp_path):
    def peak(count):
        table = write_table(
            tmp_path / "a.jsonl", [{"code": f"f({n});", "note": "x" * 4000} for n in range(count)]
        )
        predictions = iter_predictions(trained[1], table, quiet=True)
        tracemalloc.start()
        try:
            assert sum(1 for _ in predictions) == count
            return tracemalloc.get_traced_memory()[1]
        finally:
            tracemalloc.stop()

    assert peak(3000) - peak(300) < 1_000_000  # the further rows have 11 MB


def test_the_entry_points_are_exported():
    assert peft_struct.predict is peft_struct.bench.prediction.predict
    assert peft_struct.run_benchmark is peft_struct.bench.benchmark.run_benchmark


def test_a_listed_label_stays_whole_and_a_null_is_missing(tmp_path):
    cells = [["CWE-79: XSS, reflected"], ["read|write"], [], None] * 3
    data = load_task(
        data=write_table(
            tmp_path / "a.jsonl", [{"code": f"f{n}", "label": cell} for n, cell in enumerate(cells)]
        )
    )
    assert data.task.labels == ("CWE-79: XSS, reflected", "read|write")
    assert sorted(row.target for row in all_rows(data)) == [()] * 3 + [(0,)] * 3 + [(1,)] * 3


def test_an_outlier_among_the_scores_is_no_divergence(cli, tiny, tmp_path, no_report):
    table = [{"code": f"f({n});", "label": 1000 * (n == 3) + n} for n in range(12)]
    for split in ("train", "valid", "test"):
        write_table(tmp_path / f"{split}.jsonl", table if split == "train" else table[2:4])
    given = (
        "--task",
        "regression",
        "--data",
        tmp_path,
        "--max-steps",
        12,
        "--batch-size",
        1,
        "--methods",
        "none",
    )
    cli("bench", "--backbone", tiny("roberta"), *given, "--out", tmp_path / "out")
    assert results(tmp_path / "out")["runs"][0]["validation_curve"][-1][2] > 2
