"""The `bench` command on one backbone and task: every method by every seed, trained, scored and reported."""

import json
import shutil
import traceback
from collections.abc import Callable, Iterable, Sequence
from contextlib import ExitStack
from dataclasses import replace
from pathlib import Path
from typing import Any

from peft_struct.bench import rate_search
from peft_struct.bench.layout import RESULTS, error_file, predictions_name, run_folder, tuning_folder
from peft_struct.bench.plan import Plan, load_rows, make_plan
from peft_struct.bench.report import write_report
from peft_struct.bench.results import is_kept, open_results, write_results
from peft_struct.bench.settings import Options
from peft_struct.errors import InputError, RunError
from peft_struct.storage import claim, replacing
from peft_struct.tasks import Example
from peft_struct.tasks.kinds.base import Output
from peft_struct.tasks.local_names import rename_variables
from peft_struct.training.evaluation import count_outputs, score_values
from peft_struct.training.experiment import Experiment
from peft_struct.training.hardware import hardware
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


def run_benchmark(
    options: Options,
    *,
    methods: Iterable[Any] | None = None,
    seeds: int = 1,
    tune: bool = False,
    rename: bool = False,
    samples: bool = False,
    out: str | Path | None = None,
    quiet: bool = False,
) -> tuple[Path, list[Entry]]:
    """Run whatever of `methods` by `seeds` the folder lacks, and write its results and reports.

    Args:
        methods: Names, paths of peft configs, or `PeftConfig`s. By default the preset's.
        seeds: Each method runs with the seeds from 0 to this less one.
        tune: Search for each method's learning rate on the validation rows.
        rename: Also score each run on test rows with other local names.
        samples: Quote test rows in the report even where they are your own.
        out: The run folder. By default one under runs/ that is named after the settings.
        quiet: Show no notes and no progress.

    Returns:
        The folder, and the runs asked for as results.json has them. A run that fails raises nothing:
        its `status` says so.

    Raises:
        InputError: The data, settings or folder cannot be used.
    """
    options = replace(options, preset=options.preset or "quick")
    runtime = options.start(quiet)
    ranks = runtime.ranks
    settings, stored = ranks.each(lambda: load_rows(options, runtime))
    with ExitStack() as held:
        held.enter_context(stored.until_done(private=settings.data is not None))
        plan = ranks.each(lambda: make_plan(options, settings, stored.data.task, methods, seeds, tune, out))
        first_seed = next((seed for method, seed in plan.runs if (method, seed) not in plan.finished), 0)
        experiment = ranks.each(
            lambda: Experiment(settings, stored, list(plan.methods.values()), first_seed, runtime)
        )
        ranks.first(lambda: held.enter_context(claim(plan.folder, RESULTS)))
        results = ranks.first(lambda: open_results(plan.folder, experiment, tune, plan.rates))
        experiment.announce()
        runtime.monitor.note(f"Writing to {plan.folder}; after an interruption, the same command resumes.")
        runner = _Runner(plan, experiment, results, _renamed_rows(experiment) if rename else [])
        runs = [
            runner.run(method, seed, f"[{number}/{len(plan.runs)}] {method}")
            for number, (method, seed) in enumerate(plan.runs, 1)
        ]
        ranks.first(lambda: write_report(plan.folder, samples=samples))
    return plan.folder, runs


def _renamed_rows(experiment: Experiment) -> list[Example]:
    """The test rows with other local names, or none if that changes nothing."""
    rows = experiment.data.test
    renamed = [rename_variables(experiment.task, row) for row in rows]
    changed = sum(new != old for new, old in zip(renamed, rows, strict=True))
    experiment.runtime.monitor.note(
        f"{changed:,} of the {len(rows):,} test rows have local names to replace."
    )
    return renamed if changed else []


class _Runner:
    """Every rank holds the same `results`, and so takes the same path through the runs."""

    def __init__(self, plan: Plan, experiment: Experiment, results: Entry, renamed: list[Example]) -> None:
        self._plan, self._experiment, self._results, self._renamed = plan, experiment, results, renamed
        self._ranks, self._monitor = experiment.runtime.ranks, experiment.runtime.monitor
        self._headline = experiment.task.metrics[0]

    def run(self, method: str, seed: int, heading: str) -> Entry:
        identity, name = {"method": method, "seed": seed}, run_folder(method, seed)
        earlier = _find(self._results["runs"], identity)
        if earlier and is_kept(self._plan.folder, earlier):
            self._monitor.note(f"{heading}, seed {seed}: finished earlier")
            if self._renamed and "renamed_metrics" not in earlier:
                earlier |= self._score_renamed(self._open(method, seed, earlier["learning_rate"], name))
                self._save()
            return earlier
        entry: Entry = {**identity, **_UNMEASURED, "protocol": PROTOCOL, "loss_curve": [], "folder": name}

        def work() -> Entry:
            if self._experiment.trains(self._plan.methods[method]):
                entry["learning_rate"] = (
                    self._tuned(method, heading) if self._plan.tune else self._plan.rates[method]
                )
            self._monitor.heading = f"{heading}, seed {seed}:"
            return self._test(self._open(method, seed, entry["learning_rate"], name), method, name)

        outcome = self._attempt(work, name)
        return self._record("runs", identity, entry | outcome, f"{heading}, seed {seed}:")

    def _open(self, method: str, seed: int, rate: float | None, name: str) -> Run:
        folder = self._plan.folder
        return Run(
            self._experiment, self._plan.methods[method], seed, rate, folder / name, folder / "logs" / name
        )

    def _test(self, run: Run, method: str, name: str) -> Entry:
        experiment, ranks, examples = self._experiment, self._ranks, self._experiment.data.test
        training, rows = run.train(), experiment.rows("test", self._plan.methods[method])
        outputs, seconds = run.evaluator().timed_outputs(rows, self._monitor)
        ranks.first(lambda: _write_predictions(self._plan.folder / predictions_name(name), examples, outputs))
        measured = {
            "protocol": 1,  # unless its card says otherwise
            **training,
            "predictions": predictions_name(name),
            "outputs": count_outputs(outputs),
            "train_peak_memory_bytes": training["peak_memory_bytes"],
            "peak_memory_bytes": max(run.peak_memory_bytes(), training["peak_memory_bytes"]),
            "predict_examples_per_second": len(rows) / seconds,
            "hardware": hardware(ranks),
            **(self._score_renamed(run) if self._renamed else {}),
        }
        return ranks.first(lambda: measured | {"metrics": self._score(outputs, examples)})

    def _score(self, outputs: list[Output], examples: Sequence[Example]) -> dict[str, float]:
        return score_values(self._experiment.task, [each.value for each in outputs], examples)

    def _score_renamed(self, run: Run) -> Entry:
        evaluator = run.evaluator()
        outputs = evaluator.outputs(list(map(evaluator.encode, self._renamed)), self._monitor)
        return {"renamed_metrics": self._score(outputs, self._renamed)}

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
            run.train()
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
            self._ranks.first(lambda: _write_lines(log, [details]))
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


def _write_predictions(path: Path, rows: Sequence[Example], outputs: list[Output]) -> None:
    records = (
        {"source": row.source, "second": row.second, "reference": row.target, "prediction": value}
        | {"probability": probability, "unfinished": unfinished}
        for row, (value, probability, unfinished) in zip(rows, outputs, strict=True)
    )
    _write_lines(path, (json.dumps(record) + "\n" for record in records))


def _write_lines(path: Path, lines: Iterable[str]) -> None:
    path.parent.mkdir(exist_ok=True)
    with replacing(path) as partial, partial.open("w", encoding="utf-8") as file:
        file.writelines(lines)
