"""The `bench` command on one backbone and task: every method by every seed, trained, scored and reported."""

from collections.abc import Iterable
from contextlib import ExitStack
from dataclasses import replace
from pathlib import Path
from typing import Any

from peft_struct.bench.layout import (
    RESULTS,
)
from peft_struct.bench.plan import load_rows, make_plan
from peft_struct.bench.report import write_report
from peft_struct.bench.results import open_results
from peft_struct.bench.runner import Entry, Runner
from peft_struct.bench.settings import Options
from peft_struct.storage import claim
from peft_struct.tasks import Example
from peft_struct.tasks.local_names import rename_variables
from peft_struct.training.experiment import Experiment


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
        held.enter_context(stored.until_done(private=settings.data is not None or options.fixes is not None))
        plan = ranks.each(lambda: make_plan(options, settings, stored.data.task, methods, seeds, tune, out))
        first_seed = next((seed for method, seed in plan.runs if (method, seed) not in plan.finished), 0)
        experiment = ranks.each(
            lambda: Experiment(settings, stored, list(plan.methods.values()), first_seed, runtime)
        )
        ranks.first(lambda: held.enter_context(claim(plan.folder, RESULTS)))
        results = ranks.first(lambda: open_results(plan.folder, experiment, tune, plan.rates))
        experiment.announce()
        runtime.monitor.note(f"Writing to {plan.folder}; after an interruption, the same command resumes.")
        runner = Runner(plan, experiment, results, _renamed_rows(experiment) if rename else [])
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
