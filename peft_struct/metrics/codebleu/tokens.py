"""CodeBLEU's two n-gram parts, with the habits of CodeXGLUE's evaluator that published scores include."""

from collections import Counter

import numpy as np

from peft_struct.analysis.languages import vocabulary_of
from peft_struct.metrics.ngrams import brevity_penalty, clipped_matches, geometric_mean, ngram_counts

# Four matches, four totals, the two lengths of the brevity penalty, and whether the texts differ.
NGRAM_STATISTICS = 11
_NON_KEYWORD_WEIGHT = 0.2
_FOR_NO_MATCH = 0.1


def _statistics(
    matches: list[float], totals: list[float], lengths: tuple[int, int], differ: bool
) -> list[float]:
    # The evaluator counts at least one n-gram of each order in every row, however short.
    return [*matches, *(max(total, 1) for total in totals), *lengths, differ]


def ngram_match(prediction: list[str], reference: list[str]) -> list[float]:
    """Statistics for BLEU: the share of predicted n-grams that are in the reference."""
    matches, totals = clipped_matches(prediction, reference), ngram_counts(prediction)
    return _statistics([*matches], [*totals], (len(prediction), len(reference)), prediction != reference)


def weighted_ngram_match(prediction: list[str], reference: list[str], language: str) -> list[float]:
    """Statistics for the share of the reference's n-grams that were predicted, keywords counting fivefold."""

    words = vocabulary_of(language).keywords

    def weight(tokens: Counter[str]) -> float:
        keywords = sum(count for token, count in tokens.items() if token in words)
        return keywords + _NON_KEYWORD_WEIGHT * (tokens.total() - keywords)

    matches = [weight(Counter(prediction) & Counter(reference)), *clipped_matches(prediction, reference)[1:]]
    totals = [weight(Counter(reference)), *ngram_counts(reference)[1:]]
    # The evaluator's brevity penalty takes every reference to be two tokens long.
    return _statistics(matches, totals, (len(prediction), 2), prediction != reference)


def ngram_score(totals: np.ndarray) -> np.ndarray:
    """Turn either part's summed statistics, of shape (..., NGRAM_STATISTICS), into a score from 0 to 1."""
    matches, ngrams = totals[..., :4], totals[..., 4:8]
    predicted, reference, differing_rows = np.moveaxis(totals[..., 8:], -1, 0)
    precision = geometric_mean(np.where(matches > 0, matches, _FOR_NO_MATCH) / ngrams)
    score = precision * brevity_penalty(predicted, reference) * (matches[..., 0] > 0)
    # The n-grams counted in short rows cannot be matched, and would hold a perfect result below 1.
    return np.where(differing_rows > 0, score, 1)
