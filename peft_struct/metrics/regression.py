"""How near predicted scores are to the true ones."""

from collections.abc import Sequence
from typing import Literal

import numpy as np

from peft_struct.metrics.base import Metric, Target, ratio

_TITLES = {"r2": "R²", "pearson": "Pearson", "rmse": "RMSE"}


class ScoreFit(Metric):
    """R² and Pearson's correlation in percent, which can be negative; RMSE in the scores' own unit."""

    takes = "scores"

    def __init__(self, key: Literal["r2", "pearson", "rmse"]) -> None:
        self.key, self.title = key, _TITLES[key]

    def statistics(
        self, predictions: Sequence[float], references: Sequence[float], target: Target
    ) -> np.ndarray:
        centre = np.mean(references)  # sums of squares far from 0 would lose their differences to rounding
        ours, true = np.subtract(predictions, centre), np.subtract(references, centre)
        return np.stack(
            [np.ones_like(true), ours, true, ours**2, true**2, ours * true, (ours - true) ** 2], axis=1
        )

    def from_totals(self, totals: np.ndarray) -> np.ndarray:
        _, ours, true, ours_squared, true_squared, product, error = np.moveaxis(
            totals / totals[..., :1], -1, 0
        )
        if self.key == "rmse":
            return np.sqrt(error)
        ours_variance, variance = (
            np.where(squared - mean**2 > 1e-12 * squared, squared - mean**2, 0)
            for mean, squared in ((ours, ours_squared), (true, true_squared))
        )
        if self.key == "r2":
            return 100 * ratio(variance - error, variance)
        return 100 * ratio(product - ours * true, np.sqrt(ours_variance * variance))

    def signature(self, target: Target) -> str:
        return "undefined:0|version:1"
