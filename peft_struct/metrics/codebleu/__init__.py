"""CodeBLEU (Ren et al., 2020): the mean of four matches, of n-grams, keywords, syntax and data flow."""

from collections.abc import Sequence

import numpy as np

from peft_struct.analysis import LANGUAGES, SyntaxTree, parse, resolve_language
from peft_struct.errors import InputError
from peft_struct.metrics.base import Metric, Target, ratio
from peft_struct.metrics.codebleu.data_flow import data_flow_match
from peft_struct.metrics.codebleu.syntax import syntax_match
from peft_struct.metrics.codebleu.tokens import (
    NGRAM_STATISTICS,
    ngram_match,
    ngram_score,
    weighted_ngram_match,
)

PARTS = {
    "codebleu_ngram": "N-grams",
    "codebleu_weighted_ngram": "Weighted n-grams",
    "codebleu_syntax": "Syntax",
    "codebleu_data_flow": "Data flow",
}


class CodeBleu(Metric):
    key = "codebleu"
    title = "CodeBLEU"

    def statistics(self, predictions: Sequence[str], references: Sequence[str], target: Target) -> np.ndarray:
        language = _language(target)
        if not any(reference.strip() for reference in references):
            raise InputError("CodeBLEU cannot be computed: every reference is empty")
        rows = []
        for row, (prediction, reference) in enumerate(zip(predictions, references, strict=True), 1):
            tokens = prediction.split(), reference.split()
            trees = (
                _parse(prediction, language, f"prediction {row}"),
                _parse(reference, language, f"reference {row}"),
            )
            rows.append(
                [
                    *ngram_match(*tokens),
                    *weighted_ngram_match(*tokens, language),
                    *syntax_match(*trees),
                    *data_flow_match(*trees),
                ]
            )
        return np.array(rows)

    def from_totals(self, totals: np.ndarray) -> np.ndarray:
        return np.nanmean(_parts(totals), axis=0)

    def score(
        self, predictions: Sequence[str], references: Sequence[str], target: Target
    ) -> dict[str, float]:
        totals = self.statistics(predictions, references, target).sum(axis=0)
        parts = {
            key: float(part) for key, part in zip(PARTS, _parts(totals), strict=True) if not np.isnan(part)
        }
        return {self.key: float(self.from_totals(totals)), **parts}

    def signature(self, target: Target) -> str:
        return f"language:{_language(target)}|weights:equal|tokens:whitespace|analysis:peft-struct|version:1"


def _language(target: Target) -> str:
    if target.language is None:
        raise InputError(f"CodeBLEU needs the language of the code, one of {', '.join(LANGUAGES)}")
    return resolve_language(target.language)


def _parse(code: str, language: str, name: str) -> SyntaxTree:
    try:
        return parse(code, language)
    except InputError as error:
        raise InputError(f"CodeBLEU cannot be computed for {name}: {error}") from error


def _parts(totals: np.ndarray) -> np.ndarray:
    """Turn shape (..., statistics) into (4, ...). Data flow is NaN where no reference has any."""
    ngrams, weighted, trees = np.split(totals, [NGRAM_STATISTICS, 2 * NGRAM_STATISTICS], axis=-1)
    subtrees_found, subtrees, flows_found, flows = np.moveaxis(trees, -1, 0)
    data_flow = np.where(flows > 0, ratio(flows_found, flows), np.nan)
    return 100 * np.array(
        [ngram_score(ngrams), ngram_score(weighted), ratio(subtrees_found, subtrees), data_flow]
    )
