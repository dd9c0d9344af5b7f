import json
import shutil
from dataclasses import replace

import pytest
import torch
from huggingface_hub import constants

from peft_struct.bench import rate_search
from peft_struct.bench.plan import make_plan, preview
from peft_struct.bench.settings import Options
from peft_struct.metrics import score
from peft_struct.storage import claim
from peft_struct.training.methods import METHODS
from tests.bench.folders import outcome, predictions, results, runs, snapshot, weights
from tests.tiny import put_in_hub_cache, save_skeleton, save_tiny


def plan_benchmark(options, methods):
    options = replace(options, preset=options.preset or "quick")
    return make_plan(options, *preview(options)[:2], methods, 1, False, None)


@pytest.fixture(scope="module")
def everything(cli, short, tmp_path_factory):
    """Every method, under autocast and with beams."""
    folder = tmp_path_factory.mktemp("everything") / "résultats 1"
    result = cli(
        "bench", *short, "--methods", "all", "--precision", "bfloat16", "--beams", 2, "--out", folder
    )
    return folder, result


@pytest.fixture
def finished(cli, short, tmp_path, no_report):
    """A finished folder, and the command that made it."""
    command = ("bench", *short, "--methods", "lora", "--out", tmp_path / "out")
    cli(*command)
    return tmp_path / "out", command


def test_every_method_is_trained_measured_and_reported(everything):
    folder, result = everything
    found = {method: run for (method, _), run in runs(folder).items()}
    assert list(found) == list(METHODS)
    for name in ("copy", "nearest"):
        assert found.pop(name)["trainable_parameters"] == 0
        assert name in result.stdout and not (folder / f"{name}-seed0").exists()
    untouched = found.pop("none")
    assert (untouched["trainable_parameters"], untouched["learning_rate"], untouched["loss_curve"]) == (
        0,
        None,
        [],
    )
    assert found["full"]["trainable_parameters"] == untouched["total_parameters"]
    for method, run in found.items():
        assert method in result.stdout
        assert run["learning_rate"] == METHODS[method].learning_rate
        assert [step for step, _ in run["loss_curve"]] == [1, 2, 3]
        assert run["adapter_bytes"] >= 4 * run["trainable_parameters"] > 0
        assert run["train_examples_per_second"] == pytest.approx(
            8 / run["train_seconds"]
        )  # all but the first step
        assert not any(tensor.dtype == torch.bfloat16 for tensor in weights(folder / run["folder"]).values())
    assert len({str(run["loss_curve"]) for run in found.values()}) >= len(found) - 1
    assert {"report.md", "report.html"} <= set(snapshot(folder))
    assert not [
        name for name in snapshot(folder) if "unfinished" in name or name.endswith((".bin", ".partial"))
    ]


def test_the_ablations_are_what_they_are_named(everything):
    def config(method):
        stored = json.loads((everything[0] / f"{method}-seed0" / "adapter_config.json").read_text())
        return stored["gnn"], stored["graph"], stored["num_virtual_tokens"]

    assert config("pass-tuning") == ("gat", "exemplar", 4)
    assert config("pass-tuning-gcn") == ("gcn", "exemplar", 4)
    assert config("pass-tuning-tokens") == ("gat", "tokens", 4)


def test_scores_are_against_the_references_as_the_data_has_them(everything, tables):
    folder, _ = everything
    stored = results(folder)
    targets = [
        json.loads(line)["target"] for line in (tables["generation"] / "test.jsonl").read_text().splitlines()
    ]
    assert stored["data"]["cut"]["test"] > 0
    for run in stored["runs"]:
        rows = predictions(folder / run["folder"])
        assert [row["reference"] for row in rows] == targets
        assert run["metrics"] == score(
            stored["task"]["metrics"], [row["prediction"] for row in rows], targets
        )


@pytest.mark.parametrize("method", ["none", "full", "lora", "pass-tuning", "pass-tuning-plus-scrambled"])
def test_predict_gives_what_bench_scored(everything, cli, tables, method):
    folder = everything[0] / f"{method}-seed0"
    printed = cli("predict", folder, tables["generation"] / "test.jsonl", "--precision", "bfloat16").stdout
    scored = [row["prediction"] for row in predictions(folder)]
    assert [json.loads(line)["prediction"] for line in printed.splitlines()] == scored
    assert len(set(scored)) > 1


@pytest.mark.parametrize(
    ("family", "kind"), [("roberta", "pair"), ("t5", "classification"), ("roberta", "generation")]
)
def test_none_trains_just_a_fresh_head(cli, short, tiny, tables, tmp_path, no_report, family, kind):
    options = ("--backbone", tiny(family), "--data", tables[kind], "--out", tmp_path)
    cli("bench", *short, *options, "--methods", "none,pass-tuning")
    head = weights(tmp_path / "none-seed0")
    assert {name.split(".")[0] for name in head} < {"classifier", "classification_head", "fresh_decoder"}
    none, tuned = (run["trainable_parameters"] for run in runs(tmp_path).values())
    assert 0 < none == sum(tensor.numel() for tensor in head.values()) < tuned


def test_a_run_does_not_depend_on_those_before_it_and_a_folder_extends(finished, cli, short, tmp_path):
    folder, command = finished
    first = runs(folder)["lora", 0]
    cli(*command, "--methods", "bitfit", "--learning-rate", "bitfit=0.01")
    cli(*command, "--seeds", 2)
    assert runs(folder)["lora", 0] == first
    extended = outcome(folder)
    assert list(extended) == [("lora", 0), ("bitfit", 0), ("lora", 1)]
    assert extended["lora", 0] != extended["lora", 1]

    other = tmp_path / "other"
    cli(*command, "--methods", "bitfit,lora", "--learning-rate", "bitfit=0.01", "--out", other)
    assert outcome(other) == {key: extended[key] for key in [("lora", 0), ("bitfit", 0)]}


def test_a_folder_refuses_other_work_and_stays_as_it_was(finished, cli, tables, tmp_path):
    folder, command = finished
    before = snapshot(folder)
    edited = shutil.copytree(tables["generation"], tmp_path / "edited")
    (edited / "train.jsonl").write_text((edited / "train.jsonl").read_text().replace("size", "length"))
    for change, cause in [
        (("--batch-size", 2), "batch_size was 4, now 2"),
        (("--learning-rate", 0.5), "the learning rate of lora was"),
        (("--tune",), "tune was False"),
        (("--data", edited), "other data (in: train)"),
    ]:
        assert cause in cli(*command, *change, status=1).stderr
    with claim(folder, "results.json"):
        assert "another process" in cli(*command, status=1).stderr
    assert snapshot(folder) == before

    moved = shutil.copytree(tables["generation"], tmp_path / "moved")
    assert "finished earlier" in cli(*command, "--data", moved).stderr


def test_a_deleted_run_is_made_again(finished, cli):
    folder, command = finished
    before = outcome(folder)
    shutil.rmtree(folder / "lora-seed0")
    cli(*command)
    assert outcome(folder) == before


def test_a_backbone_that_changed_in_place_is_noticed(cli, short, tmp_path, no_report):
    command = (
        "bench",
        *short,
        "--backbone",
        tmp_path / "model",
        "--methods",
        "none",
        "--out",
        tmp_path / "out",
    )
    save_tiny("bart", tmp_path / "model")
    cli(*command)
    save_tiny("bart", tmp_path / "model", seed=1)
    assert "other weights" in cli(*command, status=1).stderr


@pytest.mark.parametrize(
    ("name", "content", "cause"),
    [
        ("notes.txt", "mine", "is not empty"),
        ("results.json", '{"runs": []}', "not written by peft-struct"),
        ("results.json", '{"format_version": 1, "ru', "is damaged"),
        ("results.json", '{"format_version": 99}', "format version 99"),
    ],
)
def test_a_foreign_folder_is_left_alone(cli, short, tmp_path, name, content, cause):
    (tmp_path / name).write_text(content)
    assert cause in cli("bench", *short, "--out", tmp_path, status=1).stderr
    assert [(path.name, path.read_text()) for path in tmp_path.iterdir()] == [(name, content)]


def test_a_diverged_run_fails_alone_and_may_start_again_at_another_rate(cli, short, tmp_path, no_report):
    command = ("bench", *short, "--methods", "lora,full,bitfit", "--max-steps", 10, "--out", tmp_path)
    result = cli(*command, "--learning-rate", "lora=1e30,full=3", status=1)
    assert "2 of 3 runs failed" in result.stderr
    overflowed, ruined, sound = runs(tmp_path).values()
    assert (overflowed["status"], overflowed["metrics"], sound["status"]) == ("failed", {}, "finished")
    assert "not finite" in overflowed["error"]
    assert "the loss rose" in ruined["error"]

    cli(*command, "--methods", "lora")
    assert runs(tmp_path)["lora", 0]["status"] == "finished"
    assert not (tmp_path / "errors" / "lora-seed0.txt").exists()


def test_tuning_gives_each_method_the_same_search_on_validation_rows(
    cli, short, tmp_path, no_report, monkeypatch
):
    scored = []

    def second_is_best(task, outputs, examples):
        if len(examples) >= 5:  # fewer are the test rows without a near-duplicate
            scored.append(len(examples))
        return dict.fromkeys(task.metrics, 9.0 if len(scored) % 5 == 2 else 1.0)

    monkeypatch.setattr("peft_struct.bench.runner.score_values", second_is_best)
    tuned, plain, short = tmp_path / "tuned", tmp_path / "plain", (*short, "--beams", 2)
    cli("bench", *short, "--methods", "lora,bitfit,none", "--learning-rate", 0.03, "--tune", "--out", tuned)
    assert scored == [5, 5, 5, 5, 7, 5, 5, 5, 5, 7, 7]
    assert [
        (trial["method"], trial["learning_rate"], trial["chosen"]) for trial in results(tuned)["tuning"]
    ] == [
        (method, rate, rate == 0.01) for method in ("lora", "bitfit") for rate in (0.03, 0.01, 0.09, 0.00333)
    ]
    assert not list(tuned.glob("*-tuning"))
    scored.clear()
    cli("bench", *short, "--methods", "lora", "--learning-rate", 0.01, "--out", plain)
    assert outcome(tuned)["lora", 0] == outcome(plain)["lora", 0]


def test_a_greedy_trial_takes_the_scores_of_its_best_step(cli, short, tmp_path, no_report, monkeypatch):
    scores = iter([1.0, 5.0, 2.0] + [3.0] * 6)
    monkeypatch.setattr(
        "peft_struct.training.run.score_values", lambda task, *_: dict.fromkeys(task.metrics, next(scores))
    )
    cli("bench", *short, "--methods", "lora", "--eval-every", 1, "--tune", "--out", tmp_path / "out")
    found = results(tmp_path / "out")
    expected = [dict.fromkeys(found["task"]["metrics"], score) for score in (5.0, 3.0, 3.0)]
    assert [trial["metrics"] for trial in found["tuning"]] == expected
    assert found["runs"][0]["validation_metrics"] == expected[0]


@pytest.mark.parametrize(("unwritable", "status"), [(3, 0), (13, 1)])
def test_unwritable_targets_are_counted_or_refused(cli, short, tiny, tmp_path, no_report, unwritable, status):
    rows = [{"source": f"int x{n};", "target": "漢字" if n < unwritable else "size"} for n in range(24)]
    (tmp_path / "rows.jsonl").write_text("\n".join(map(json.dumps, rows)))
    options = ("--backbone", tiny("plbart"), "--data", tmp_path / "rows.jsonl", "--out", tmp_path / "out")
    result = cli("bench", *short, *options, "--methods", "none", status=status)
    if status:
        assert "cannot write 13 of the 24 targets" in result.stderr
        assert not (tmp_path / "out").exists()
    else:
        assert sum(results(tmp_path / "out")["data"]["unwritable_targets"].values()) == 3
        assert "tokenizer cannot write" in result.stderr


@pytest.mark.parametrize(
    ("options", "status", "cause"),
    [
        (("--methods", "lora,dora"), 1, "unknown method 'dora'"),
        (("--learning-rate", "dora=0.1"), 1, "unknown method 'dora'"),
        (("--learning-rate", "nan"), 1, "positive number"),
        (("--learning-rate", "0"), 1, "positive number"),
        (("--learning-rate", "fast"), 2, "give a number"),
        (("--epochs", 2), 1, "not both"),
        (("--accumulation", 5), 1, "cannot be shared"),
        (("--language", ""), 1, "pass --language"),
        (("--backbone", "nobody/nothing"), 1, "cannot fetch nobody/nothing"),
    ],
)
def test_bad_options_are_refused_before_anything_is_written(cli, short, tmp_path, options, status, cause):
    assert cause in cli("bench", *short, *options, "--out", tmp_path / "out", status=status).stderr
    assert not (tmp_path / "out").exists()


def test_a_dry_run_needs_no_model_or_data_and_writes_nothing(cli, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    options = ("--backbone", "codet5", "--task", "translate:java-cs", "--preset", "paper", "--seeds", 2)
    lines = [line.split() for line in cli("bench", *options, "--dry-run").stdout.splitlines()]
    for fact in (
        "beams 10",
        "source_length 320",
        "target_length 256",
        "warmup_steps 1000",
        "pass-tuning 1 0.0005",
    ):
        assert fact.split() in lines
    assert not list(tmp_path.iterdir())


def test_a_dry_run_shows_what_is_finished(finished, cli):
    *_, done, waiting = cli(*finished[1], "--seeds", 2, "--dry-run").stdout.splitlines()
    assert "finished" in done
    assert "finished" not in waiting


def test_the_bare_command_runs_plbart_from_the_hub_cache(cli, assets, tmp_path, monkeypatch):
    model = save_skeleton(assets, "plbart-base", tmp_path / "model")
    cache = put_in_hub_cache(model, "uclanlp/plbart-base", tmp_path / "hub")
    monkeypatch.setattr(constants, "HF_HUB_CACHE", str(cache))
    monkeypatch.chdir(tmp_path)
    result = cli("bench", "--backbone", "plbart", "--max-steps", 2, "--limit", 8)
    [folder] = (tmp_path / "runs").iterdir()
    assert (results(folder)["backbone"], results(folder)["task"]["name"]) == (
        "uclanlp/plbart-base",
        "summarize:stdlib",
    )
    assert list(runs(folder)) == [
        (name, 0) for name in ("copy", "nearest", "none", "lora", "lora+retrieval", "pass-tuning")
    ]
    assert "pass-tuning" in result.stdout


@pytest.mark.parametrize(
    ("skeleton", "task"),
    [
        ("codet5-base", "summarize:stdlib"),
        ("codet5-base", "translate:java-cs"),
        ("plbart-base", "translate:java-cs"),
    ],
)
def test_true_configs_and_tokenizers(cli, assets, tmp_path, no_report, skeleton, task):
    data = ("--data", assets / "data" / "translate") if task.startswith("translate") else ()
    options = ("--max-steps", 2, "--limit", 4, "--target-length", 16, "--out", tmp_path / "out")
    model = save_skeleton(assets, skeleton, tmp_path / "model")
    cli("bench", "--backbone", model, "--task", task, *data, *options, "--methods", "lora,pass-tuning")
    stored = results(tmp_path / "out")
    assert not stored["data"]["official_test"]
    assert [set(stored["task"]["metrics"]) <= set(run["metrics"]) for run in stored["runs"]] == [True, True]


def test_plus_reads_an_exemplar_where_the_input_is_not_code(cli, tiny, tables, tmp_path, no_report):
    command = ("bench", "--backbone", tiny("bart"), "--data", tables["generation"], "--max-steps", 2)
    command += ("--target-language", "java", "--target-length", 4, "--out", tmp_path)
    assert "not code" in cli(*command, "--methods", "pass-tuning-plus-scrambled", status=1).stderr
    assert "reads an exemplar's graph" in cli(*command, "--methods", "pass-tuning-plus").stderr
    config = json.loads((tmp_path / "pass-tuning-plus-seed0" / "adapter_config.json").read_text())
    assert (config["graph"], config["lora_rank"]) == ("exemplar", 1)
    assert "exemplar_index" in runs(tmp_path)["pass-tuning-plus", 0]


def test_renamed_rows_are_scored_for_finished_runs_too(cli, tiny, tmp_path):
    def write(folder, first, second):
        folder.mkdir()
        for split, numbers in (("train", range(8)), ("valid", range(8, 10)), ("test", range(10, 16))):
            code = f"int f(int {first}, int {second}) {{ return {first} + %d; }}"
            rows = [{"source": code % number, "target": f"add {number}"} for number in numbers]
            (folder / f"{split}.jsonl").write_text("\n".join(map(json.dumps, rows)))
        return folder

    out = tmp_path / "out"
    command = (
        "bench",
        "--backbone",
        tiny("bart", init_std=0.3),
        "--data",
        write(tmp_path / "a", "size", "key"),
    )
    command += (
        "--language",
        "java",
        "--methods",
        "pass-tuning-plus",
        "--max-steps",
        30,
        "--learning-rate",
        0.03,
    )
    command += ("--target-length", 8, "--precision", "float32", "--out", out)
    cli(*command)
    before = runs(out)["pass-tuning-plus", 0]
    result = cli(*command, "--rename-variables")
    assert "6 of the 6 test rows have local names" in result.stderr
    assert "with local names replaced" in (out / "report.md").read_text()
    after = runs(out)["pass-tuning-plus", 0]
    by_hand = cli("predict", out / before["folder"], write(tmp_path / "b", "v0", "v1") / "test.jsonl").stdout
    written = [json.loads(line)["prediction"] for line in by_hand.splitlines()]
    references = [f"add {number}" for number in range(10, 16)]
    assert after.pop("renamed_metrics") == score(results(out)["task"]["metrics"], written, references)
    assert after == before


@pytest.mark.parametrize(("task", "has_control"), [("refine:small", True), ("concode", False)])
def test_all_methods_are_those_that_the_task_can_run(task, has_control):
    plan = plan_benchmark(Options(backbone="plbart", task=task), methods=["all"])
    assert "pass-tuning-plus" in plan.rates
    assert ("pass-tuning-plus-scrambled" in plan.rates) == has_control


def test_lora_and_plus_share_a_rate_that_is_lower_for_a_classifier():
    generator, classifier = (
        plan_benchmark(Options(backbone="plbart", task=task), methods=["lora", "pass-tuning-plus"]).rates
        for task in ("refine:small", "defect")
    )
    assert (
        classifier["lora"]
        == classifier["pass-tuning-plus"]
        < generator["lora"]
        == generator["pass-tuning-plus"]
    )


@pytest.mark.parametrize(
    ("peak", "tried"),
    [(1, [1, 0.333, 3]), (30, [1, 0.333, 3, 9, 27, 81]), (0.1, [1, 0.333, 3, 0.111, 0.037]), (1e9, None)],
)
def test_the_search_goes_on_while_the_best_rate_lies_at_an_end(peak, tried):
    scores = {}
    while rate := rate_search.next_rate(1, scores):
        scores[rate] = min(rate / peak, peak / rate)
    assert list(scores) == tried if tried else len(scores) == rate_search.MOST_TRIALS
