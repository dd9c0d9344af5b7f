"""One run of a benchmark: its learning rate, its adapter, its predictions and its entry in the results."""

import shutil
import traceback
from collections.abc import Callable, Sequence
from contextlib import suppress
from dataclasses import replace
from itertools import zip_longest
from pathlib import Path
from typing import Any

from peft_struct.bench import rate_search
from peft_struct.bench.layout import (
    error_file,
    predictions_file,
    predictions_name,
    run_folder,
    tuning_folder,
)
from peft_struct.bench.plan import Plan
from peft_struct.bench.predictions_file import read_predictions, write_lines, write_predictions
from peft_struct.bench.results import is_kept, write_results
from peft_struct.errors import InputError, RunError
from peft_struct.retrieval.neighbours import Neighbours, answers_of
from peft_struct.tasks import Example
from peft_struct.tasks.kinds.base import Output
from peft_struct.training.adapter import CARD, Card
from peft_struct.training.evaluation import count_outputs, score_values
from peft_struct.training.experiment import Experiment
from peft_struct.training.hardware import hardware
from peft_struct.training.look_up import SHARED_INDEX
from peft_struct.training.methods import Method
from peft_struct.training.ranks import describe
from peft_struct.training.run import Run
from peft_struct.training.settings import PROTOCOL

Entry = dict[str, Any]  # a run or a trial, as results.json has it

# Present in every run, so that a reader need not ask whether it failed.
_UNMEASURED = dict.fromkeys(
    (
        *("learning_rate", "best_step", "trainable_parameters", "total_parameters", "adapter_bytes"),
        *("peak_memory_bytes", "train_seconds", "train_examples_per_second", "predict_examples_per_second"),
    )
)


class Runner:
    """Every rank holds the same `results`, and so takes the same path through the runs."""

    def __init__(self, plan: Plan, experiment: Experiment, results: Entry, renamed: list[Example]) -> None:
        self._plan, self._experiment, self._results, self._renamed = plan, experiment, results, renamed
        self._ranks, self._monitor = experiment.runtime.ranks, experiment.runtime.monitor
        self._headline = experiment.task.metrics[0]

    def run(self, method: str, seed: int, heading: str) -> Entry:
        identity, name = {"method": method, "seed": seed}, run_folder(method, seed)
        earlier, chosen = _find(self._results["runs"], identity), self._plan.methods[method]
        has_model = chosen.trains != "no model"
        if chosen.retrieves:
            self._experiment.look_up.save(self._plan.folder / SHARED_INDEX)
        if earlier and is_kept(self._plan.folder, earlier):
            self._monitor.note(f"{heading}, seed {seed}: finished earlier")
            if self._renamed and "renamed_metrics" not in earlier:
                run = self._open(method, seed, earlier["learning_rate"], name) if has_model else None
                earlier |= self._score_renamed(run, chosen)
                self._save()
            if "novel_metrics" not in earlier:
                earlier |= self._score_novel(predictions_file(self._plan.folder, earlier))
                self._save()
            return earlier
        entry: Entry = {**identity, **_UNMEASURED, "protocol": PROTOCOL, "loss_curve": [], "folder": name}

        def work() -> Entry:
            if not has_model:
                return self._test_without_model(chosen, name)
            if chosen.retrieves:
                entry["learning_rate"] = self._take_adapter(chosen, seed)
            elif self._experiment.trains(chosen):
                entry["learning_rate"] = (
                    self._tuned(method, heading) if self._plan.tune else self._plan.rates[method]
                )
            self._monitor.heading = f"{heading}, seed {seed}:"
            return self._test(self._open(method, seed, entry["learning_rate"], name), method, name)

        outcome = self._attempt(work, name)
        return self._record("runs", identity, entry | outcome, f"{heading}, seed {seed}:")

    def _take_adapter(self, method: Method, seed: int) -> float | None:
        """Copy the adapter that the method's base has trained, and return its learning rate."""
        base = _find(self._results["runs"], {"method": method.base_name, "seed": seed, "status": "finished"})
        if base is None:
            raise RunError(f"{method.base_name} failed, and it has no other adapter")
        source, folder = (
            self._plan.folder / name for name in (base["folder"], run_folder(method.name, seed))
        )

        def copy() -> None:
            shutil.rmtree(folder, ignore_errors=True)
            shutil.copytree(source, folder, ignore=shutil.ignore_patterns(CARD, "predictions.jsonl"))
            replace(Card.read(source), method=method.name).write(folder)

        self._ranks.first(copy)
        return base["learning_rate"]

    def _open(self, method: str, seed: int, rate: float | None, name: str) -> Run:
        folder = self._plan.folder
        return Run(
            self._experiment, self._plan.methods[method], seed, rate, folder / name, folder / "logs" / name
        )

    def _test(self, run: Run, method: str, name: str) -> Entry:
        experiment, chosen = self._experiment, self._plan.methods[method]
        run.train()
        if chosen.retrieves:
            run.fit_retrieval(experiment.settings.beams)
        training, rows = run.card.training or {}, experiment.rows("test", chosen)
        outputs, seconds = run.evaluator().timed_outputs(rows, self._monitor)
        neighbours, searching = experiment.look_up.neighbours("test") if chosen.retrieves else ([], 0)
        return {
            "protocol": 1,  # unless its card says otherwise
            **training,
            "train_peak_memory_bytes": training["peak_memory_bytes"],
            "peak_memory_bytes": max(run.peak_memory_bytes(), training["peak_memory_bytes"]),
            "predict_examples_per_second": len(rows) / (seconds + searching),
            "hardware": hardware(self._ranks),
            **self._keep(name, outputs, neighbours),
            **self._score_renamed(run, chosen),
        }

    def _test_without_model(self, method: Method, name: str) -> Entry:
        rows = self._experiment.data.test
        neighbours, seconds = (
            self._experiment.look_up.neighbours("test") if method.name == "nearest" else ([], 0)
        )
        return {
            "has_model": False,
            "trainable_parameters": 0,
            "predict_examples_per_second": len(rows) / seconds if seconds else None,
            **self._keep(name, _without_model(rows, neighbours), neighbours),
            **self._score_renamed(None, method),
        }

    def _keep(self, name: str, outputs: list[Output], neighbours: Neighbours) -> Entry:
        """Write and score a run's predictions for the test rows."""
        path, examples = self._plan.folder / predictions_name(name), self._experiment.data.test
        self._ranks.first(lambda: write_predictions(path, examples, outputs, neighbours))
        return {
            "predictions": predictions_name(name),
            "outputs": count_outputs(outputs),
            "metrics": self._ranks.first(lambda: self._score(outputs, examples)),
            **self._score_novel(path),
        }

    def _score(self, outputs: list[Output], examples: Sequence[Example]) -> dict[str, float]:
        return score_values(self._experiment.task, [each.value for each in outputs], examples)

    def _score_novel(self, predictions: Path) -> Entry:
        """On the test rows that have no near-duplicate in training."""
        known, examples = {*self._results["data"]["near_duplicates"]}, self._experiment.data.test

        def score() -> dict[str, float]:
            outputs = [Output(row["prediction"]) for row in read_predictions(predictions)]
            if len(outputs) != len(examples):
                raise InputError(f"{predictions} is damaged: it lacks rows. Delete it to have it again")
            numbers = [number for number in range(len(examples)) if number not in known]
            with suppress(InputError):  # no row is left, or too few for a correlation
                return self._score([outputs[at] for at in numbers], [examples[at] for at in numbers])
            return {}

        return {"novel_metrics": self._ranks.first(score)}

    def _score_renamed(self, run: Run | None, method: Method) -> Entry:
        if not (examples := self._renamed):
            return {}
        looks_up = method.retrieves or method.name == "nearest"
        neighbours = (
            self._experiment.look_up.find(examples, self._experiment.data.test)[0] if looks_up else []
        )
        if run is None:
            outputs = _without_model(examples, neighbours)
        else:
            evaluator = run.evaluator()
            rows = [evaluator.encode(*pair) for pair in zip_longest(examples, neighbours)]
            outputs = evaluator.outputs(rows, self._monitor)
        return {"renamed_metrics": self._score(outputs, examples)}

    def _tuned(self, method: str, heading: str) -> float:
        """The rate with the best validation score. Its adapter becomes that of seed 0."""
        best = _find(self._results["tuning"], {"method": method, "chosen": True})
        if best is None:
            trials: dict[float, Entry] = {}
            scores: dict[float, float | None] = {}
            while rate := rate_search.next_rate(self._plan.rates[method], scores):
                trials[rate] = self._trial(method, rate, heading)
                scores[rate] = trials[rate]["metrics"].get(self._headline)
            if (rate := rate_search.best_rate(scores)) is None:
                raise RunError(
                    f"every learning rate failed; the first: {next(iter(trials.values()))['error']}"
                )
            best = trials[rate]
            best["chosen"] = True
            self._save()
        chosen: float = best["learning_rate"]
        self._ranks.first(lambda: self._keep_only(method, chosen))
        return chosen

    def _trial(self, method: str, rate: float, heading: str) -> Entry:
        identity = {"method": method, "learning_rate": rate}
        earlier = _find(self._results["tuning"], identity)
        if earlier and earlier["status"] == "finished":
            return earlier
        self._monitor.heading = f"{heading}, trying {rate:g}:"

        def work() -> Entry:
            run = self._open(method, 0, rate, f"{tuning_folder(method)}/{rate!r}")
            greedy = run.train().get("validation_metrics") or {}
            if self._experiment.settings.beams == 1 and greedy.keys() >= {*self._experiment.task.metrics}:
                return {"metrics": greedy}
            rows, examples = self._experiment.validation_sample(self._plan.methods[method])
            return {"metrics": self._score(run.evaluator().outputs(rows, self._monitor), examples)}

        trial = {**identity, **self._attempt(work, f"{tuning_folder(method)}-{rate!r}"), "chosen": False}
        return self._record("tuning", identity, trial, f"{self._monitor.heading} validation")

    def _keep_only(self, method: str, rate: float) -> None:
        trials, first_run = (
            self._plan.folder / name for name in (tuning_folder(method), run_folder(method, 0))
        )
        if (trials / repr(rate)).exists():
            shutil.rmtree(first_run, ignore_errors=True)
            (trials / repr(rate)).replace(first_run)
        shutil.rmtree(trials, ignore_errors=True)

    def _attempt(self, work: Callable[[], Entry], name: str) -> Entry:
        log = error_file(self._plan.folder, name)
        try:
            measured = work()
        except OSError:
            raise  # a full disk is no fault of this method, and would fail the next one too
        except Exception as error:
            if self._ranks.count > 1 and not isinstance(error, RunError | InputError):
                raise  # the other ranks have not heard of it, and only the launcher can stop them
            details = traceback.format_exc()
            self._ranks.first(lambda: write_lines(log, [details]))
            return {"status": "failed", "error": describe(error), "metrics": {}}
        self._ranks.first(lambda: log.unlink(missing_ok=True))
        return {"status": "finished", "error": None, **measured}

    def _record(self, part: str, identity: Entry, entry: Entry, heading: str) -> Entry:
        earlier = _find(self._results[part], identity)
        self._results[part] = [*(other for other in self._results[part] if other is not earlier), entry]
        self._save()
        score = entry["metrics"].get(self._headline)
        self._monitor.note(
            f"{heading} failed: {entry['error']}"
            if entry["error"]
            else f"{heading} {self._headline} {score:.2f}"
        )
        return entry

    def _save(self) -> None:
        self._ranks.first(lambda: write_results(self._plan.folder, self._results))


def _find(entries: list[Entry], identity: Entry) -> Entry | None:
    return next((entry for entry in entries if identity.items() <= entry.items()), None)


def _without_model(rows: Sequence[Example], neighbours: Neighbours) -> list[Output]:
    """The answers of `nearest`, or without `neighbours` those of `copy`."""
    return list(map(Output, answers_of(neighbours) if neighbours else (row.source for row in rows)))
