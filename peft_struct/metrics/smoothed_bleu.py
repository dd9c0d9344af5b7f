"""The mean of sentence BLEU-4, smoothed as by Lin and Och (2004), as CodeXGLUE scores summaries."""

import re
from collections.abc import Sequence

import numpy as np

from peft_struct.metrics.base import Metric, Target
from peft_struct.metrics.ngrams import brevity_penalty, clipped_matches, geometric_mean, ngram_counts

# A run of letters and digits is one token; any other mark, the underscore included, stands alone.
_TOKEN = re.compile(r"[^\W_]+|\S")


def _sentence_bleu(prediction: str, reference: str) -> float:
    predicted, expected = _TOKEN.findall(prediction.lower()), _TOKEN.findall(reference.lower())
    matches = np.array(clipped_matches(predicted, expected)) + np.array([0, 1, 1, 1])
    counts = np.array(ngram_counts(predicted)) + np.array([0, 1, 1, 1])
    # CodeXGLUE leaves an empty prediction to the brevity penalty alone, and published scores include that.
    precision = geometric_mean(matches / counts) if predicted else 1.0
    return float(precision * brevity_penalty(np.array(len(predicted) + 1), np.array(len(expected) + 1)))


class SmoothedBleu(Metric):
    key = "smoothed_bleu"
    title = "Smoothed BLEU-4"

    def statistics(self, predictions: Sequence[str], references: Sequence[str], target: Target) -> np.ndarray:
        return np.array([[_sentence_bleu(p, r), 1] for p, r in zip(predictions, references, strict=True)])

    def from_totals(self, totals: np.ndarray) -> np.ndarray:
        return 100 * totals[..., 0] / totals[..., 1]

    def signature(self, target: Target) -> str:
        return "level:sentence|order:4|tokens:words-and-marks|case:lower|smoothing:add-one-above-1|version:1"
