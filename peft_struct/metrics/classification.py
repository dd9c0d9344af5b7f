"""Accuracy, precision, recall and F1 of class indices.

The reported figures are scikit-learn's. The bootstrap needs thousands of scores, too many for a
call each, so it takes the same ratios from counts.
"""

from collections.abc import Sequence
from typing import Literal

import numpy as np

from peft_struct.metrics.base import Metric, Target, ratio


class Accuracy(Metric):
    key = "accuracy"
    title = "Accuracy"
    takes = "class indices"

    def statistics(self, predictions: Sequence[int], references: Sequence[int], target: Target) -> np.ndarray:
        right = np.equal(predictions, references)
        return np.stack([right, np.ones_like(right)], axis=1)

    def from_totals(self, totals: np.ndarray) -> np.ndarray:
        return 100 * totals[..., 0] / totals[..., 1]

    def score(
        self, predictions: Sequence[int], references: Sequence[int], target: Target
    ) -> dict[str, float]:
        from sklearn.metrics import accuracy_score  # a second to import, which text metrics should not pay

        return {self.key: 100 * float(accuracy_score(references, predictions))}

    def signature(self, target: Target) -> str:
        return "average:examples|version:1"


class ClassRatio(Metric):
    """Precision, recall or F1: of class 1 if there are two, else the mean over the classes that occur."""

    takes = "class indices"

    def __init__(self, key: Literal["precision", "recall", "f1"]) -> None:
        self.key = key
        self.title = key.capitalize()

    def statistics(self, predictions: Sequence[int], references: Sequence[int], target: Target) -> np.ndarray:
        classes = np.arange(target.num_labels) if target.num_labels > 2 else np.array([1])
        predicted, actual = np.equal.outer(predictions, classes), np.equal.outer(references, classes)
        return np.concatenate([predicted & actual, predicted, actual], axis=1)

    def from_totals(self, totals: np.ndarray) -> np.ndarray:
        right, predicted, actual = np.split(totals, 3, axis=-1)
        out_of = {"precision": predicted, "recall": actual, "f1": (predicted + actual) / 2}[self.key]
        return 100 * ratio(ratio(right, out_of).sum(axis=-1), (predicted + actual > 0).sum(axis=-1))

    def score(
        self, predictions: Sequence[int], references: Sequence[int], target: Target
    ) -> dict[str, float]:
        from sklearn import metrics

        scorer = getattr(metrics, f"{self.key}_score")
        return {
            self.key: 100 * float(scorer(references, predictions, average=_average(target), zero_division=0))
        }

    def signature(self, target: Target) -> str:
        return f"average:{_average(target)}|undefined:0|version:1"


def _average(target: Target) -> str:
    return "macro" if target.num_labels > 2 else "binary"
