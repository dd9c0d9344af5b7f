"""Scores for rows that each have a set of labels."""

from collections.abc import Collection, Sequence
from typing import Literal

import numpy as np

from peft_struct.metrics.base import Metric, Target, ratio

_TITLES = {"micro_f1": "Micro F1", "macro_f1": "Macro F1", "subset_accuracy": "Subset accuracy"}


class LabelSets(Metric):
    """F1 over all labels together, its mean over the labels that occur, or the rows that are all right."""

    takes = "sets of class indices"

    def __init__(self, key: Literal["micro_f1", "macro_f1", "subset_accuracy"]) -> None:
        self.key, self.title = key, _TITLES[key]

    def statistics(
        self, predictions: Sequence[Collection[int]], references: Sequence[Collection[int]], target: Target
    ) -> np.ndarray:
        ours, true = (
            np.array([[label in row for label in range(target.num_labels)] for row in rows])
            for rows in (predictions, references)
        )
        if self.key == "subset_accuracy":
            return np.stack([(ours == true).all(axis=1), np.ones(len(true))], axis=1)
        parts = [2 * (ours & true), ours.astype(int) + true]
        return np.concatenate(
            [each.sum(1, keepdims=True) for each in parts] if self.key == "micro_f1" else parts, axis=1
        )

    def from_totals(self, totals: np.ndarray) -> np.ndarray:
        right, out_of = np.split(totals, 2, axis=-1)
        return 100 * ratio(ratio(right, out_of).sum(axis=-1), (out_of > 0).sum(axis=-1))

    def signature(self, target: Target) -> str:
        return "undefined:0|version:1"
