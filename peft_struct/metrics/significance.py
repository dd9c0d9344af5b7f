"""The paired bootstrap (Koehn, 2004), extended to resample training seeds as well as test examples."""

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from peft_struct.errors import InputError
from peft_struct.metrics.scoring import checked_target, get_metric

RESAMPLES = 2000
CONFIDENCE = 0.95


class Comparison(NamedTuple):
    """Our mean score less theirs, its 95% interval, and the two-sided p-value of no difference."""

    difference: float
    low: float
    high: float
    p_value: float


def paired_bootstrap(
    key: str,
    ours: Sequence[Sequence[Any]],
    theirs: Sequence[Sequence[Any]],
    references: Sequence[Any],
    *,
    language: str | None = None,
    num_labels: int | None = None,
    seed: int = 0,
    comparisons: int = 1,
) -> Comparison:
    """Compare two methods on one metric. `ours` and `theirs` hold one list of predictions a training seed.

    Each resample draws the same examples for every run, and draws each method's seeds afresh.
    With one seed a side, the interval therefore says nothing about how another seed would do.
    For one of several `comparisons`, the interval and p-value get Bonferroni's correction, so that all the
    intervals together hold at 95%.
    """
    if not ours or not theirs:
        raise InputError("a comparison needs the predictions of at least one run of each method")
    metric, runs = get_metric(key), [*ours, *theirs]
    target = checked_target(metric, runs, references, language, num_labels)
    statistics = np.stack([metric.statistics(run, references, target) for run in runs], axis=1)
    examples = len(references)

    # Examples with equal statistics are drawn as one group: 400,000 clone pairs make a few dozen.
    groups, sizes = np.unique(statistics.reshape(examples, -1), axis=0, return_counts=True)
    groups = groups.astype(float)
    resamples = RESAMPLES * -(-comparisons // 2)  # a thinner tail needs more of them
    generator = np.random.default_rng(seed)
    totals = np.array([generator.multinomial(examples, sizes / examples) @ groups for _ in range(resamples)])
    scores = metric.from_totals(totals.reshape(resamples, len(runs), -1))

    def mean_of_drawn_seeds(side: np.ndarray) -> np.ndarray:
        """Reduce shape (resamples, seeds) to (resamples,)."""
        return np.take_along_axis(side, generator.integers(side.shape[1], size=side.shape), axis=1).mean(
            axis=1
        )

    split = len(ours)
    # Rounded, so that equal scores averaged over different numbers of seeds differ by exactly 0.
    differences = (mean_of_drawn_seeds(scores[:, :split]) - mean_of_drawn_seeds(scores[:, split:])).round(9)
    observed = metric.from_totals(statistics.sum(axis=0))
    outside = (1 - CONFIDENCE) / 2 / comparisons
    low, high = np.quantile(differences, [outside, 1 - outside])
    tail = min((differences <= 0).sum(), (differences >= 0).sum())
    return Comparison(
        difference=round(float(observed[:split].mean() - observed[split:].mean()), 9),
        low=float(low),
        high=float(high),
        p_value=min(1.0, float(2 * comparisons * (tail + 1) / (resamples + 1))),
    )
