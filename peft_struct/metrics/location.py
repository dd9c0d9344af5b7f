"""Finding and repairing a misused variable.

A reference is `(start, right name)`, or empty for a clean function. A prediction is the top choice, however
unlikely, as `(start, suggestion, whether it is reported)`, or empty where there is nothing to choose.
"""

from collections.abc import Sequence
from typing import Any

import numpy as np

from peft_struct.metrics.base import Metric, Target, ratio

# The title, and the parts in which a prediction must equal a buggy row's reference.
_KEYS = {
    "joint": ("Located and repaired", (0, 1)),
    "localization": ("Located", (0,)),
    "repair": ("Repaired", (1,)),
    "reported": ("Right and reported", (0, 1, 2)),
    "false_alarms": ("False alarms", (2,)),
}


class Location(Metric):
    takes = "places and names"

    def __init__(self, key: str) -> None:
        self.key, (self.title, self._parts) = key, _KEYS[key]
        self._rows = "clean" if key == "false_alarms" else "buggy"

    def statistics(self, predictions: Sequence[Any], references: Sequence[Any], target: Target) -> np.ndarray:
        def counts(prediction: Any, reference: Any) -> tuple[bool, bool]:
            counted, wanted = bool(reference) == (self._rows == "buggy"), (*(reference or (None, None)), True)
            return counted and bool(prediction) and all(
                prediction[at] == wanted[at] for at in self._parts
            ), counted

        return np.array(list(map(counts, predictions, references)), dtype=int)

    def from_totals(self, totals: np.ndarray) -> np.ndarray:
        return 100 * ratio(totals[..., 0], totals[..., 1])

    def signature(self, target: Target) -> str:
        return f"rows:{self._rows}|choice:top|version:1"


LOCATION_METRICS = tuple(map(Location, _KEYS))
