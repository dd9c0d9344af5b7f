"""What a benchmark would run, worked out before a model is fetched."""

import sys
from collections.abc import Iterable
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from peft_struct.backbones.checkpoints import locate
from peft_struct.bench.presets import PRESETS
from peft_struct.bench.results import is_kept, read_results
from peft_struct.bench.settings import (
    Options,
    default_folder,
    resolve_learning_rates,
    resolve_settings,
    row_limits,
)
from peft_struct.errors import InputError
from peft_struct.progress import Monitor
from peft_struct.tasks import Task, TaskData
from peft_struct.tasks.catalog import BENCHMARKS, named_task
from peft_struct.tasks.loading import DataRequest
from peft_struct.tasks.prepared import StoredRows
from peft_struct.training.methods import METHODS, Method, resolve_methods, spelling
from peft_struct.training.precision import resolve_precision
from peft_struct.training.ranks import Ranks
from peft_struct.training.runtime import Runtime
from peft_struct.training.settings import Settings


@dataclass(frozen=True)
class Plan:
    settings: Settings
    folder: Path
    methods: dict[str, Method]
    rates: dict[str, float]
    seeds: int
    tune: bool
    finished: set[tuple[str, int]]

    @property
    def runs(self) -> list[tuple[str, int]]:
        """Seed by seed, so that a benchmark stopped early still compares every method."""
        return [(method, seed) for seed in range(self.seeds) for method in self.methods]


def _request(options: Options, needs_test: bool) -> DataRequest:
    preset = PRESETS[str(options.preset)].for_name((options.task or "").strip().lower())
    limit, eval_limit = row_limits(options, preset)
    described = options.columns, options.language, options.target_language, options.labels
    return DataRequest(
        options.task,
        options.data,
        limit,
        eval_limit or sys.maxsize,
        options.max_chars,
        *described,
        needs_test,
        preset.collapses,
        is_budgeted=options.limit is None,
        fixes=options.fixes,
    )


def _settings(options: Options, task: Task, ranks: Ranks) -> Settings:
    return resolve_settings(
        options, task, resolve_precision(options.precision, ranks.device, str(options.backbone))
    )


def load_rows(options: Options, runtime: Runtime, *, needs_test: bool = True) -> tuple[Settings, StoredRows]:
    """The settings and rows that `options` ask for. A backbone that cannot be had is refused first."""
    locate(options.backbone)
    stored = StoredRows(_request(options, needs_test), runtime.monitor)
    return _settings(options, stored.data.task, runtime.ranks), stored


def preview(options: Options) -> tuple[Settings, Task, TaskData | None]:
    """The same without writing or downloading anything, so a benchmark from the Hub has no rows."""
    task, data = named_task(options.task), None
    if task is None or task.name not in BENCHMARKS or options.data is not None:
        data = _request(options, True).load(Monitor(quiet=True))
        task = data.task
    return _settings(options, task, Ranks(options.device)), task, data


def make_plan(
    options: Options,
    settings: Settings,
    task: Task,
    methods: Iterable[Any] | None,
    seeds: int,
    tune: bool,
    out: str | Path | None,
) -> Plan:
    if seeds < 1:
        raise InputError(f"--seeds must be at least 1, not {seeds}")
    suitable = {name: each for name, each in METHODS.items() if each.suits(task)}
    usual = [name for name, each in suitable.items() if each.trains == "no model"]
    usual += PRESETS[settings.preset].for_task(task).methods
    given = list(usual if methods is None else methods)
    if len(given) == 1 and isinstance(given[0], str) and spelling(given[0]) == "all":
        given = [
            name for name, each in suitable.items() if task.source_language or each.graphs != "scrambled"
        ]
    # A method with retrieval takes the adapter of the one without, which is also its control.
    chosen = [
        each.for_task(task)
        for method in resolve_methods(given)
        for each in (method.without_retrieval(), method)[: 1 + method.retrieves]
    ]
    rates = resolve_learning_rates(options, task, chosen)
    ending = f"{settings.preset}-tuned" if tune else settings.preset
    folder = (
        default_folder(settings, options.learning_rate, ending) if out is None else Path(out).expanduser()
    )
    results = read_results(folder, settings, tune, rates) or {"runs": []}
    finished = {(run["method"], run["seed"]) for run in results["runs"] if is_kept(folder, run)}
    return Plan(settings, folder, {method.name: method for method in chosen}, rates, seeds, tune, finished)
