"""Validating during training, and what `train` says of its result."""

import json
import shutil

import pytest
import torch
from tensorboard.backend.event_processing.event_accumulator import EventAccumulator

from peft_struct import InputError, Options, load_predictor, train_adapter
from peft_struct.training import backbone, run, trainer
from peft_struct.training.checkpoint import History
from tests.bench.folders import outcome, runs, snapshot, weights
from tests.tasks.files import write


def scripted(monkeypatch, scores):
    """Give each step's validation its score from `scores` and a rising loss. Returns each step's weights."""
    seen, finish = {}, trainer.ResumableTrainer._finish_step

    def watch(self, *arguments):
        seen["step"] = step = len(self.history.losses) + 1
        seen[step] = sorted(float(each.detach().sum()) for each in self._weights.values())
        return finish(self, *arguments)

    monkeypatch.setattr(trainer.ResumableTrainer, "_finish_step", watch)
    monkeypatch.setattr(run, "score_values", lambda task, *_: {task.metrics[0]: scores[seen["step"] - 1]})
    monkeypatch.setattr(run.Evaluator, "loss", lambda *_: float(seen["step"]))
    return seen


def test_the_best_steps_weights_are_kept_and_training_stops_early(cli, short, tmp_path, monkeypatch):
    seen = scripted(monkeypatch, [1.0, 2.0, 5.0, 3.0, 5.0, 9.0, 9.0, 9.0])
    options = ("--methods", "lora", "--max-steps", 8, "--eval-every", 1, "--patience", 2, "--out", tmp_path)
    assert "stopped early, at step 5 of 8" in cli("bench", *short, *options).stderr
    found = runs(tmp_path)["lora", 0]
    assert (found["best_step"], found["steps"]) == (3, 5)
    assert [score for _, score, _ in found["validation_curve"]] == [1, 2, 5, 3, 5]
    assert (
        sorted(float(each.sum()) for each in weights(tmp_path / "lora-seed0").values()) == seen[3] != seen[5]
    )
    assert "report-validation.svg" in (tmp_path / "report.md").read_text()
    assert "report-validation.svg" in snapshot(tmp_path)


def test_the_best_weights_and_the_patience_survive_an_interruption(
    cli, short, tmp_path, monkeypatch, no_report
):
    scripted(monkeypatch, [1.0, 5.0, 2.0, 3.0, 4.0, 9.0, 9.0])
    command = ("bench", *short, "--methods", "lora", "--max-steps", 7, "--eval-every", 1, "--patience", 3)
    cli(*command, "--out", tmp_path / "whole")
    save = trainer.save_checkpoint

    def die_at_four(path, parameters, optimizer, history, best):
        save(path, parameters, optimizer, history, best)
        if len(history.losses) == 4:
            raise KeyboardInterrupt

    monkeypatch.setattr(trainer, "save_checkpoint", die_at_four)
    for status in (1, 0):
        cli(*command, "--checkpoint-seconds", 0, "--out", tmp_path / "resumed", status=status)
    assert outcome(tmp_path / "resumed") == outcome(tmp_path / "whole")
    assert runs(tmp_path / "resumed")["lora", 0]["best_step"] == 2


def test_a_falling_loss_or_the_warm_up_is_no_reason_to_stop():
    def waited(losses, warmup=0):
        steps = [{"step": step, "score": 0, "loss": loss} for step, loss in enumerate(losses, 1)]
        return History(validations=steps).validations_without_gain(warmup)

    assert (waited([3, 2, 1]), waited([1, 2, 3]), waited([1, 2, 3], warmup=2)) == (0, 2, 1)


def test_train_shows_its_score_beside_the_untuned_model_and_copying(cli, short, tmp_path):
    command = ("train", *short, "--method", "lora", "--out", tmp_path / "lora")
    shown = cli(*command).stdout
    untuned = cli("train", *short, "--method", "none", "--out", tmp_path / "none").stdout.splitlines()[0]
    assert untuned.replace("Validation", "  beside the untuned model") in shown.splitlines()
    assert "  beside copying the input: smoothed_bleu" in shown
    assert cli(*command).stdout == shown


def test_a_classifier_that_has_learned_nothing_is_a_failed_run(cli, short, tiny, tables, tmp_path):
    options = ("--backbone", tiny("roberta"), "--data", tables["classification"], "--out", tmp_path)
    for _ in range(2):
        result = cli("train", *short, *options, status=1)
        assert "beside always giving the commonest class" in result.stdout
        assert "training failed: it gives one answer to every validation row" in result.stderr
    assert "--force" in cli("predict", tmp_path, stdin="int f() { }", status=1).stderr
    with pytest.raises(InputError, match="failed"):
        load_predictor(tmp_path)
    assert json.loads(cli("predict", tmp_path, "--force", stdin="int f() { }").stdout)["probability"] > 1 / 3


def test_a_run_loads_its_backbone_once_and_builds_no_graph_in_a_step(
    cli, short, tmp_path, monkeypatch, no_report
):
    loads, load, train = [], backbone.load_backbone, trainer.ResumableTrainer.run

    def without_graphs(self):
        with monkeypatch.context() as patch:
            patch.setattr("peft_struct.graph.table.build_graph", lambda *_: pytest.fail("a graph was built"))
            return train(self)

    monkeypatch.setattr(
        backbone, "load_backbone", lambda *given, **more: loads.append(1) or load(*given, **more)
    )
    monkeypatch.setattr(trainer.ResumableTrainer, "run", without_graphs)
    cli("train", *short, "--out", tmp_path / "train")
    assert len(loads) == 1
    cli("bench", *short, "--methods", "none,full,pass-tuning-plus", "--seeds", 2, "--out", tmp_path / "bench")
    assert len(loads) == 1 + 6


def test_tensorboard_gets_each_step_once_and_outside_the_adapter(cli, short, tmp_path, monkeypatch):
    save = trainer.save_checkpoint

    def die_at_two(path, parameters, optimizer, history, best):
        if len(history.losses) == 2:
            raise KeyboardInterrupt
        save(path, parameters, optimizer, history, best)

    command = (
        "train",
        *short,
        "--report-to",
        "TensorBoard",
        "--checkpoint-seconds",
        0,
        "--out",
        tmp_path / "a",
    )
    with monkeypatch.context() as patch:
        patch.setattr(trainer, "save_checkpoint", die_at_two)
        cli(*command, status=1)
    cli(*command)
    logs = [EventAccumulator(str(path)).Reload() for path in (tmp_path / "a-logs").rglob("events.*")]
    found = {
        tag: [each for log in logs if tag in log.Tags()["scalars"] for each in log.Scalars(tag)]
        for tag in ("train/loss", "eval/loss")
    }
    curve = json.loads((tmp_path / "a" / "peft_struct.json").read_text())["training"]["loss_curve"]
    torch.testing.assert_close(sorted([each.step, each.value] for each in found["train/loss"]), curve)
    assert [each.step for each in found["eval/loss"]] == [3]
    assert not any("events" in name for name in snapshot(tmp_path / "a"))
    assert "not installed" in cli(*command, "--report-to", "nowhere", status=1).stderr


@pytest.mark.parametrize(
    ("family", "method"),
    [("bart", "pass-tuning-plus"), ("t5", "prefix"), ("roberta", "lora"), ("llama", "full")],
)
def test_gradient_checkpointing_changes_no_weight(tiny, tables, tmp_path, monkeypatch, family, method):
    calls, checkpoint = [], torch.utils.checkpoint.checkpoint
    monkeypatch.setattr(
        "transformers.modeling_utils.checkpoint",
        lambda *given, **more: calls.append(1) or checkpoint(*given, **more),
    )
    given = {
        "backbone": tiny(family),
        "data": tables["generation"],
        "language": "java",
        "precision": "float32",
    }
    for on in (False, True):
        options = Options(**given, max_steps=2, target_length=4, beams=1, gradient_checkpointing=on)
        train_adapter(options, method=method, out=tmp_path / str(on), quiet=True)
        assert bool(calls) == on
    torch.testing.assert_close(weights(tmp_path / "True"), weights(tmp_path / "False"), atol=1e-4, rtol=0)


def test_a_config_file_gives_any_option_and_the_command_line_wins(cli, tmp_path):
    lines = [
        'backbone = ["codet5", "plbart"]',
        'task = "refine:small"',
        "Max_Steps = 7",
        "batch-size = 3",
        'methods = ["lora", "bitfit"]',
        "dry-run = true",
        "tune = false",
        "[learning-rate]",
        "lora = 0.5",
    ]
    path = write(tmp_path / "run.toml", "\ufeff" + "\r\n".join(lines))
    shown = [line.split() for line in cli("bench", "--config", path, "--batch-size", 5).stdout.splitlines()]
    for fact in ("min_steps 7", "batch_size 5", "lora 0 0.5", "bitfit 0 0.003"):
        assert shown.count(fact.split()) == 2
    assert "epochs" in cli("bench", "--config", path, "--epochs", 2).stdout
    for text, cause in (
        ("steps = 1", "'steps' is not an option"),
        ("a b", "not TOML"),
        ("seeds = 1.5", "--seeds"),
    ):
        assert cause in cli("bench", "--backbone", "codet5", "--config", write(path, text), status=2).stderr


def test_a_late_divergence_keeps_the_best_weights(cli, short, tmp_path, monkeypatch):
    seen, finish = scripted(monkeypatch, [1.0, 5.0, 2.0]), trainer.ResumableTrainer._finish_step
    monkeypatch.setattr(
        trainer.ResumableTrainer,
        "_finish_step",
        lambda self, loss, norm: finish(self, float("nan") if 3 in seen else loss, norm),
    )
    result = cli("bench", *short, "--methods", "lora", "--max-steps", 6, "--eval-every", 1, "--out", tmp_path)
    assert "it diverged, and step 2 is scored" in result.stdout
    assert sorted(float(each.sum()) for each in weights(tmp_path / "lora-seed0").values()) == seen[2]


def test_validation_rows_of_one_class_fail_no_run_and_a_report_marks_one_that_failed(
    cli, short, tiny, tables, tmp_path
):
    data = shutil.copytree(tables["classification"], tmp_path / "data")
    given = (*short, "--backbone", tiny("roberta"), "--data", data)
    assert (
        "lora, seed 0: it gives one answer"
        in cli("bench", *given, "--methods", "lora", "--out", tmp_path / "a").stdout
    )
    write(data / "valid.jsonl", '{"source": "int f();", "label": "low"}')
    assert "cannot show whether training works" in cli("train", *given, "--out", tmp_path / "b").stderr
