"""A benchmark folder's runs, gathered by method and compared with LoRA."""

import math
import statistics
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Any

from peft_struct.bench.layout import FORMAT_VERSION, RESULTS, predictions_file
from peft_struct.bench.predictions_file import read_predictions
from peft_struct.bench.report.privacy import hide_paths
from peft_struct.errors import InputError
from peft_struct.metrics import Comparison, paired_bootstrap
from peft_struct.storage import read_json
from peft_struct.training.settings import PROTOCOL, changed_in_protocol_3

BASELINE = "lora"
SAMPLE_ROWS = 5
_RESULT_KEYS = (
    "created",
    "backbone",
    "task",
    "settings",
    "versions",
    "hardware",
    "data",
    "signatures",
    "runs",
    "tuning",
)


@dataclass
class MethodRuns:
    """One method's runs, one a seed, as results.json holds them."""

    name: str  # as the report shows it
    runs: list[dict[str, Any]]
    protocol: int

    @property
    def finished(self) -> list[dict[str, Any]]:
        return [run for run in self.runs if run["status"] == "finished"]

    @property
    def has_model(self) -> bool:
        return self.runs[0].get("has_model", True)

    def scores(self, key: str, part: str = "metrics") -> list[float]:
        return [run[part][key] for run in self.finished if key in run.get(part, ())]

    def measured(self, key: str) -> list[float]:
        """The finished runs' values of a cost, such as `train_seconds`, where it was measured."""
        return [run[key] for run in self.finished if run.get(key) is not None]


def mean_and_spread(values: list[float]) -> tuple[float, float | None]:
    """The mean, and the sample standard deviation if there is more than one value."""
    return statistics.fmean(values), statistics.stdev(values) if len(values) > 1 else None


def loss_curve(run: dict[str, Any]) -> list[tuple[int, float]]:
    """The run's (step, loss) points, less those after it diverged."""
    points = run.get("loss_curve") or ()
    return [(step, loss) for step, loss in points if loss is not None and math.isfinite(loss)]


def _group(run: dict[str, Any], kind: str) -> tuple[str, int]:
    """Its method, and the latest protocol under which it would be the same run."""
    method, protocol = run["method"], run.get("protocol", 1)
    return method, 3 if protocol == 2 and not changed_in_protocol_3(method, kind) else protocol


class Summary:
    def __init__(self, folder: str | Path, samples: bool = False) -> None:
        """Test rows are quoted only if they are public, or with `samples`."""
        self.folder = Path(folder)
        self.results = read_json(self.folder / RESULTS, FORMAT_VERSION, _RESULT_KEYS)
        self.quotes = (
            samples
            or self.results["settings"].get("data") is None
            or self.results["data"].get("official_test")
        )
        hide_paths(self.results, self.folder)
        self.task = self.results["task"]
        self.headline: str = self.task["metrics"][0]
        runs = sorted(self.results["runs"], key=lambda run: run["seed"])
        kind = self.task["kind"]
        self.methods = [
            MethodRuns(name, [run for run in runs if _group(run, kind) == (name, protocol)], protocol)
            for name, protocol in dict.fromkeys(_group(run, kind) for run in self.results["runs"])
        ]
        self.scored = [method for method in self.methods if method.finished]
        # A run's predictions may have been deleted, to save space. Its scores still stand.
        self.predicted = [
            method
            for method in self.scored
            if all(self._predictions_file(run).exists() for run in method.finished)
        ]
        self.mixes_protocols = len({method.protocol for method in self.methods}) > 1
        if self.mixes_protocols:
            self.label_protocols()

    def label_protocols(self) -> None:
        """Name the protocol of each method that ran under an earlier one."""
        for method in self.methods:
            if method.protocol != PROTOCOL:
                method.name = f"{method.runs[0]['method']} (protocol {method.protocol})"

    @property
    def baseline(self) -> MethodRuns | None:
        """LoRA's runs under the latest protocol that has any."""
        loras = (method for method in self.predicted if method.runs[0]["method"] == BASELINE)
        return max(loras, key=lambda method: method.protocol, default=None)

    @cached_property
    def test_rows(self) -> list[dict[str, Any]]:
        """The rows that were scored, each with its `source`, `second` and `reference`."""
        if not self.predicted:
            return []
        return list(read_predictions(self._predictions_file(self.predicted[0].finished[0])))

    @cached_property
    def predictions(self) -> dict[str, list[list[Any]]]:
        """For each method, one list of predictions a finished run."""
        return {method.name: [self._predictions(run) for run in method.finished] for method in self.predicted}

    def sample_rows(self) -> list[int]:
        """Evenly spaced rows, so that the choice favours no method."""
        rows = len(self.test_rows)
        count = min(SAMPLE_ROWS, rows) if self.quotes else 0
        return [index * rows // count for index in range(count)]

    def compare(
        self, method: MethodRuns, other: "Summary", rival: MethodRuns, comparisons: int
    ) -> Comparison:
        """The headline score of `method` against that of `rival`, which has the same test rows in `other`."""
        return paired_bootstrap(
            self.headline,
            self.predictions[method.name],
            other.predictions[rival.name],
            [row["reference"] for row in self.test_rows],
            language=self.task.get("target_language"),
            num_labels=len(self.task.get("labels") or ()) or None,
            comparisons=comparisons,
        )

    def _predictions_file(self, run: dict[str, Any]) -> Path:
        return predictions_file(self.folder, run)

    def _predictions(self, run: dict[str, Any]) -> list[Any]:
        path = self._predictions_file(run)
        pairs = [(row["reference"], row["prediction"]) for row in read_predictions(path)]
        if [reference for reference, _ in pairs] != [row["reference"] for row in self.test_rows]:
            first = self._predictions_file(self.predicted[0].finished[0])
            raise InputError(f"{path} and {first} hold different test rows, so their runs cannot be compared")
        return [prediction for _, prediction in pairs]
