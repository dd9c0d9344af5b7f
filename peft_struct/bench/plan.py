"""What a benchmark would run, worked out without fetching a model or writing a file."""

from collections.abc import Iterable
from dataclasses import dataclass
from pathlib import Path

from peft_struct.bench.experiment import load_data
from peft_struct.bench.methods import DEFAULT_METHODS, METHODS, resolve_methods
from peft_struct.bench.results import is_kept, read_results
from peft_struct.bench.settings import (
    Options,
    Settings,
    default_folder,
    resolve_learning_rates,
    resolve_settings,
)
from peft_struct.errors import InputError
from peft_struct.running.precision import resolve_precision
from peft_struct.running.ranks import Ranks
from peft_struct.tasks import TaskData, get_task
from peft_struct.tasks.catalog import BENCHMARKS

# Multiples of a method's rate. Its own comes first, and wins a tie.
TUNING_FACTORS = (1, 1 / 3, 3)


@dataclass(frozen=True)
class Plan:
    settings: Settings
    data: TaskData | None  # None where the rows would have to be downloaded
    folder: Path
    rates: dict[str, float]
    seeds: int
    tune: bool
    finished: set[tuple[str, int]]

    @property
    def runs(self) -> list[tuple[str, int]]:
        """Seed by seed, so that a benchmark stopped early still compares every method."""
        return [(method, seed) for seed in range(self.seeds) for method in self.rates]

    def candidates(self, method: str) -> list[float]:
        rate = self.rates[method]
        return [rate if factor == 1 else float(f"{rate * factor:.3g}") for factor in TUNING_FACTORS]


def plan_benchmark(
    options: Options,
    *,
    methods: Iterable[str] = DEFAULT_METHODS,
    seeds: int = 1,
    tune: bool = False,
    out: str | Path | None = None,
    download: bool = False,
) -> Plan:
    """Settle the settings and runs. A benchmark's rows are fetched from the Hub only with `download`."""
    if seeds < 1:
        raise InputError(f"--seeds must be at least 1, not {seeds}")
    preset, ranks = options.preset or "quick", Ranks(options.device)
    names = list(methods)
    everything = [name.strip().lower() for name in names] == ["all"]
    names = list(METHODS) if everything else resolve_methods(names)
    data = None
    if not download and options.task and options.data is None and get_task(options.task).name in BENCHMARKS:
        precision = resolve_precision(options.precision, ranks.device, str(options.backbone))
        settings = resolve_settings(options, preset, get_task(options.task), precision)
    else:
        settings, data = load_data(options, preset, ranks)
    if everything and settings.source_language is None:  # there is no graph to scramble
        names = [name for name in names if METHODS[name].graphs != "scrambled"]
    rates = resolve_learning_rates(options, settings, names)
    ending = f"{preset}-tuned" if tune else preset
    folder = (
        default_folder(settings, options.learning_rate, ending) if out is None else Path(out).expanduser()
    )
    results = read_results(folder, settings, tune, rates) or {"runs": []}
    finished = {(run["method"], run["seed"]) for run in results["runs"] if is_kept(folder, run)}
    return Plan(settings, data, folder, rates, seeds, tune, finished)
