"""Which learning rate `--tune` tries next. Every method is searched by this one rule."""

from collections.abc import Mapping

FACTOR = 3
MOST_TRIALS = 9


def first_rates(rate: float) -> list[float]:
    """A method's own rate comes first, and wins a tie."""
    return [rate, _rounded(rate / FACTOR), _rounded(rate * FACTOR)]


def best_rate(scores: Mapping[float, float | None]) -> float | None:
    """`scores` has each rate that was tried, in that order, with None for one that failed."""
    finished = {rate: score for rate, score in scores.items() if score is not None}
    return max(finished, key=finished.__getitem__, default=None)


def next_rate(own: float, scores: Mapping[float, float | None]) -> float | None:
    """The first three, and then one step further for as long as the best lies at an end of the range."""
    if waiting := [rate for rate in first_rates(own) if rate not in scores]:
        return waiting[0]
    if len(scores) >= MOST_TRIALS or best_rate(scores) not in (min(scores), max(scores)):
        return None
    return _rounded(min(scores) / FACTOR if best_rate(scores) == min(scores) else max(scores) * FACTOR)


def _rounded(rate: float) -> float:
    return float(f"{rate:.3g}")
