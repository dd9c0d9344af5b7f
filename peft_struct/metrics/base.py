"""What every metric is: statistics of each example, and a score from their sums."""

from abc import ABC, abstractmethod
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np


class Target(NamedTuple):
    """What is being predicted: code in `language` (None for prose), or one of `num_labels` classes."""

    language: str | None = None
    num_labels: int = 2


class Metric(ABC):
    """A score that depends on the examples only through sums, so that resampling them is cheap."""

    key: str
    title: str
    takes = "text"  # or `class indices`, `sets of class indices`, `scores` or `places and names`

    @abstractmethod
    def statistics(self, predictions: Sequence[Any], references: Sequence[Any], target: Target) -> np.ndarray:
        """Return an array of shape (examples, statistics)."""

    @abstractmethod
    def from_totals(self, totals: np.ndarray) -> np.ndarray:
        """Turn summed statistics of shape (..., statistics) into scores of shape (...), from 0 to 100."""

    @abstractmethod
    def signature(self, target: Target) -> str:
        """Say how the score is computed; two scores compare only if their signatures are equal."""

    def score(
        self, predictions: Sequence[Any], references: Sequence[Any], target: Target
    ) -> dict[str, float]:
        """Return the score under `key`, and any parts it has under theirs."""
        totals = self.statistics(predictions, references, target).sum(axis=0)
        return {self.key: float(self.from_totals(totals))}


def ratio(numerator: np.ndarray, denominator: np.ndarray) -> np.ndarray:
    """Divide elementwise, giving 0 where the denominator is 0."""
    return np.divide(numerator, denominator, out=np.zeros(np.shape(numerator)), where=denominator != 0)
