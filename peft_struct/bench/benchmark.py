"""The benchmark: every method by every seed, trained, scored and reported."""

import json
import shutil
import traceback
from collections.abc import Callable, Iterable
from contextlib import ExitStack
from pathlib import Path
from typing import Any

from peft_struct.backbones.checkpoints import locate
from peft_struct.bench.experiment import Experiment, announce, prepare
from peft_struct.bench.layout import RESULTS, error_file, predictions_name, run_folder, tuning_folder
from peft_struct.bench.methods import DEFAULT_METHODS
from peft_struct.bench.plan import Plan, plan_benchmark
from peft_struct.bench.prediction import Outputs, Predictor, score_outputs
from peft_struct.bench.report import write_report
from peft_struct.bench.results import is_kept, open_results, write_results
from peft_struct.bench.settings import Options
from peft_struct.bench.training import fit
from peft_struct.errors import InputError
from peft_struct.running.hardware import hardware
from peft_struct.running.memory import PeakMemory
from peft_struct.running.progress import Monitor
from peft_struct.running.ranks import Ranks, RunError, describe
from peft_struct.running.storage import claim, replacing
from peft_struct.tasks import Example
from peft_struct.tasks.local_names import rename_variables

Record = dict[str, Any]

# Present in every run, so that a reader need not ask whether it failed.
_UNMEASURED = dict.fromkeys(
    (
        "learning_rate",
        "trainable_parameters",
        "total_parameters",
        "adapter_bytes",
        "peak_memory_bytes",
        "train_seconds",
        "train_examples_per_second",
        "predict_examples_per_second",
    )
)


def run_benchmark(
    options: Options,
    *,
    methods: Iterable[str] = DEFAULT_METHODS,
    seeds: int = 1,
    tune: bool = False,
    rename: bool = False,
    samples: bool = False,
    out: str | Path | None = None,
    quiet: bool = False,
) -> tuple[Path, list[Record]]:
    """Run whatever of `methods` by `seeds` the folder lacks, and write its results and reports.

    Returns the folder and the runs asked for, as results.json has them. A run that fails raises
    nothing: its `status` says so. With `rename`, each run is also scored with other local names.
    With `samples`, the report quotes test rows even where they are your own.
    """
    ranks = Ranks(options.device)
    monitor = Monitor(quiet=quiet or not ranks.is_first)
    ranks.each(lambda: locate(options.backbone))
    plan = ranks.each(
        lambda: plan_benchmark(options, methods=methods, seeds=seeds, tune=tune, out=out, download=True)
    )
    data = plan.data
    assert data is not None
    experiment = ranks.each(
        lambda: prepare(plan.settings, data, list(plan.rates), options.checkpoint_seconds, ranks, monitor)
    )
    with ExitStack() as held:
        ranks.first(lambda: held.enter_context(claim(plan.folder, RESULTS)))
        results = ranks.first(lambda: open_results(plan.folder, experiment, tune, plan.rates))
        announce(experiment)
        monitor.note(f"Writing to {plan.folder}; after an interruption, the same command resumes.")
        grid = _Grid(plan, experiment, results, _renamed_rows(experiment) if rename else [])
        runs = []
        for number, (method, seed) in enumerate(plan.runs, 1):
            runs.append(grid.run(method, seed, f"[{number}/{len(plan.runs)}] {method}"))
        ranks.first(lambda: write_report(plan.folder, samples=samples))
    return plan.folder, runs


def _renamed_rows(experiment: Experiment) -> list[Example]:
    """The test rows with other local names, or none if that changes nothing."""
    rows = experiment.data.test
    renamed = [rename_variables(experiment.task, row) for row in rows]
    changed = sum(new != old for new, old in zip(renamed, rows, strict=True))
    experiment.monitor.note(f"{changed:,} of the {len(rows):,} test rows have local names to replace.")
    return renamed if changed else []


class _Grid:
    """Every rank holds the same `results`, and so takes the same path through the runs."""

    def __init__(self, plan: Plan, experiment: Experiment, results: Record, renamed: list[Example]) -> None:
        self._plan, self._experiment, self._results, self._renamed = plan, experiment, results, renamed
        self._ranks, self._monitor = experiment.ranks, experiment.monitor

    def run(self, method: str, seed: int, heading: str) -> Record:
        identity = {"method": method, "seed": seed}
        earlier = _find(self._results["runs"], identity)
        if earlier and is_kept(self._plan.folder, earlier):
            self._monitor.note(f"{heading}, seed {seed}: finished earlier")
            return self._with_renamed(earlier, heading)
        folder = self._plan.folder / run_folder(method, seed)
        run: Record = {**identity, **_UNMEASURED, "loss_curve": [], "folder": folder.name}

        def work() -> Record:
            if self._experiment.trains(method):
                run["learning_rate"] = (
                    self._tuned(method, heading) if self._plan.tune else self._plan.rates[method]
                )
            self._monitor.heading = f"{heading}, seed {seed}:"
            return self._test(method, seed, run["learning_rate"], folder)

        outcome = self._attempt(work, folder.name)
        return self._with_renamed(
            self._record("runs", identity, run | outcome, f"{heading}, seed {seed}:"), heading
        )

    def _with_renamed(self, run: Record, heading: str) -> Record:
        """Add the scores on the renamed rows to a run in `results`, if they are wanted and not yet there."""
        if self._renamed and run["status"] == "finished" and "renamed_metrics" not in run:
            self._monitor.heading = f"{heading}, seed {run['seed']}, renamed:"
            run["renamed_metrics"] = self._evaluate(self._plan.folder / run["folder"], self._renamed)[1]
            self._save()
        return run

    def _test(self, method: str, seed: int, rate: float | None, folder: Path) -> Record:
        ranks, rows = self._ranks, self._experiment.data.test
        training = fit(self._experiment, method, seed, rate, folder)
        with PeakMemory(ranks.device) as memory:
            outputs, metrics = self._evaluate(folder, rows, timed=True)
            peak = max(ranks.gather(memory.bytes))
        ranks.first(
            lambda: _write_predictions(self._plan.folder / predictions_name(folder.name), rows, outputs)
        )
        measured = {
            **training,
            "metrics": metrics,
            "predictions": predictions_name(folder.name),
            "outputs": outputs.counts,
            "train_peak_memory_bytes": training["peak_memory_bytes"],
            "peak_memory_bytes": max(peak, training["peak_memory_bytes"]),
            "predict_examples_per_second": len(rows) / outputs.seconds,
            "hardware": hardware(ranks),
        }
        return ranks.first(lambda: measured)

    def _evaluate(
        self, folder: Path, rows: list[Example], timed: bool = False
    ) -> tuple[Outputs, dict[str, float]]:
        backbone = self._experiment.settings.backbone
        predictor = self._ranks.each(lambda: Predictor(folder, self._ranks, backbone=backbone))
        outputs = predictor(rows, self._monitor, warm_up=timed)
        return outputs, self._ranks.first(lambda: score_outputs(self._experiment.task, outputs, rows))

    def _tuned(self, method: str, heading: str) -> float:
        """The candidate rate with the best validation score. Its adapter becomes that of seed 0."""
        trials = [trial for trial in self._results["tuning"] if trial["method"] == method]
        best = next((trial for trial in trials if trial["chosen"]), None)
        if best is None:
            trials = [self._trial(method, rate, heading) for rate in self._plan.candidates(method)]
            if not (finished := [trial for trial in trials if trial["status"] == "finished"]):
                raise RunError(f"every learning rate failed; the first: {trials[0]['error']}")
            best = max(finished, key=lambda trial: trial["metrics"][self._experiment.task.metrics[0]])
            best["chosen"] = True
            self._save()
        rate = best["learning_rate"]
        self._ranks.first(lambda: self._keep_only(method, rate))
        return rate

    def _trial(self, method: str, rate: float, heading: str) -> Record:
        identity = {"method": method, "learning_rate": rate}
        earlier = _find(self._results["tuning"], identity)
        if earlier and earlier["status"] == "finished":
            return earlier
        folder = self._plan.folder / tuning_folder(method) / repr(rate)
        self._monitor.heading = f"{heading}, trying {rate:g}:"

        def work() -> Record:
            fit(self._experiment, method, 0, rate, folder)
            return {"metrics": self._evaluate(folder, self._experiment.data.validation)[1]}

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

    def _attempt(self, work: Callable[[], Record], name: str) -> Record:
        log = error_file(self._plan.folder, name)
        try:
            measured = work()
        except OSError:
            raise  # a full disk is no fault of this method, and would fail the next one too
        except Exception as error:
            if self._ranks.count > 1 and not isinstance(error, RunError | InputError):
                raise  # the other ranks have not heard of it, and only the launcher can stop them
            details = traceback.format_exc()
            self._ranks.first(lambda: _write_traceback(log, details))
            return {"status": "failed", "error": describe(error), "metrics": {}}
        self._ranks.first(lambda: log.unlink(missing_ok=True))
        return {"status": "finished", "error": None, **measured}

    def _record(self, part: str, identity: Record, entry: Record, heading: str) -> Record:
        earlier = _find(self._results[part], identity)
        self._results[part] = [*(other for other in self._results[part] if other is not earlier), entry]
        self._save()
        headline = self._experiment.task.metrics[0]
        outcome = (
            f"failed: {entry['error']}" if entry["error"] else f"{headline} {entry['metrics'][headline]:.2f}"
        )
        self._monitor.note(f"{heading} {outcome}")
        return entry

    def _save(self) -> None:
        self._ranks.first(lambda: write_results(self._plan.folder, self._results))


def _find(entries: list[Record], identity: Record) -> Record | None:
    return next((entry for entry in entries if identity.items() <= entry.items()), None)


def _write_predictions(path: Path, rows: list[Example], outputs: Outputs) -> None:
    path.parent.mkdir(exist_ok=True)
    with replacing(path) as partial, partial.open("w", encoding="utf-8") as file:
        for row, value, unfinished in zip(rows, outputs.values, outputs.unfinished, strict=True):
            record = {
                "source": row.source,
                "second": row.second,
                "reference": row.target,
                "prediction": value,
                "unfinished": unfinished,
            }
            file.write(json.dumps(record) + "\n")


def _write_traceback(path: Path, details: str) -> None:
    path.parent.mkdir(exist_ok=True)
    with replacing(path) as partial:
        partial.write_text(details, encoding="utf-8")
