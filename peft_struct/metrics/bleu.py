"""Corpus BLEU-4 (Papineni et al., 2002), as CodeXGLUE scores generated code."""

from collections.abc import Sequence

import numpy as np

from peft_struct.metrics.base import Metric, Target
from peft_struct.metrics.ngrams import brevity_penalty, clipped_matches, geometric_mean, ngram_counts


class Bleu(Metric):
    key = "bleu"
    title = "BLEU"

    def statistics(self, predictions: Sequence[str], references: Sequence[str], target: Target) -> np.ndarray:
        pairs = zip(map(str.split, predictions), map(str.split, references), strict=True)
        return np.array([[*clipped_matches(p, r), *ngram_counts(p), len(r)] for p, r in pairs])

    def from_totals(self, totals: np.ndarray) -> np.ndarray:
        matches, predicted, reference_length = totals[..., :4], totals[..., 4:8], totals[..., 8]
        precision = geometric_mean((matches + 1) / (predicted + 1))
        return 100 * precision * brevity_penalty(predicted[..., 0], reference_length)

    def signature(self, target: Target) -> str:
        return "level:corpus|order:4|tokens:whitespace|case:kept|smoothing:add-one|version:1"
