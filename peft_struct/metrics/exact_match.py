"""The share of predictions that equal their reference, whitespace at either end aside."""

from collections.abc import Sequence

import numpy as np

from peft_struct.metrics.base import Metric, Target


class ExactMatch(Metric):
    key = "exact_match"
    title = "Exact match"

    def statistics(self, predictions: Sequence[str], references: Sequence[str], target: Target) -> np.ndarray:
        return np.array([[p.strip() == r.strip(), 1] for p, r in zip(predictions, references, strict=True)])

    def from_totals(self, totals: np.ndarray) -> np.ndarray:
        return 100 * totals[..., 0] / totals[..., 1]

    def signature(self, target: Target) -> str:
        return "whitespace:ends-stripped|case:kept|version:1"
