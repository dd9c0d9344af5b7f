"""The n-gram arithmetic that the three kinds of BLEU share."""

from collections import Counter
from collections.abc import Sequence

import numpy as np

from peft_struct.metrics.base import ratio

ORDERS = (1, 2, 3, 4)


def _ngrams(tokens: Sequence[str], order: int) -> Counter[tuple[str, ...]]:
    return Counter(zip(*(tokens[start:] for start in range(order)), strict=False))


def clipped_matches(prediction: Sequence[str], reference: Sequence[str]) -> list[int]:
    """Count, for each order, the n-grams in both, none more often than either holds it."""
    return [(_ngrams(prediction, order) & _ngrams(reference, order)).total() for order in ORDERS]


def ngram_counts(tokens: Sequence[str]) -> list[int]:
    return [max(len(tokens) - order + 1, 0) for order in ORDERS]


def geometric_mean(values: np.ndarray) -> np.ndarray:
    """Reduce shape (..., orders) to (...)."""
    return values.prod(axis=-1) ** (1 / values.shape[-1])


def brevity_penalty(predicted: np.ndarray, reference: np.ndarray) -> np.ndarray:
    """BLEU's penalty for `predicted` tokens against `reference` tokens; 0 when nothing was predicted."""
    return np.exp(np.minimum(1 - ratio(reference, predicted), 0)) * (predicted > 0)
