"""Choosing one of the rows that a search found, and making its answer fit the input."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from rapidfuzz.distance import Indel, Levenshtein

from peft_struct.retrieval.carrying import Text, carry
from peft_struct.retrieval.words import MOST_CHARACTERS, blind_to_names

CANDIDATES = 20
_VOTERS = 5
_TEMPERATURE = 0.03


class IndexRow(NamedTuple):
    """`name` is how predictions refer to the row. As `FILE:LINE`, it also says which file it is from."""

    source: str
    answer: str
    name: str


class Neighbour(NamedTuple):
    """
    Attributes:
        name: That of the row.
        answer: The row's answer, with the input's names and edits carried over.
        similarity: From 0 to 1: how near the inputs are, and how well the nearest rows' answers agree.
    """

    name: str
    answer: str
    similarity: float


Neighbours = Sequence[Neighbour | None]


def answers_of(neighbours: Neighbours) -> list[str]:
    return [each.answer if each else "" for each in neighbours]


def choose(
    source: str,
    rows: Sequence[IndexRow],
    cosines: np.ndarray,
    language: str | None,
    target_language: str | None,
) -> Neighbour:
    """The nearest few vote: the answer that agrees best with the others wins, since one row may be odd."""
    new, olds = Text(source, language), [Text(row.source, language) for row in rows]
    is_edit = bool(language and target_language)  # then an answer follows its input token by token
    nearness = cosines.astype(float)
    if is_edit:
        nearness = 0.1 * nearness + 0.9 * np.array([_edit_similarity(old.tokens, new.tokens) for old in olds])
    voters = np.argsort(-nearness, kind="stable")[:_VOTERS]
    nearness = nearness[voters]
    weights = np.exp((nearness - nearness[0]) / _TEMPERATURE) if is_edit else nearness**2
    # An input that is in the index gets its own answer: the latest, so that a correction holds.
    if same := [at for at, row in enumerate(rows) if row.source == source]:
        return Neighbour(rows[same[0]].name, rows[same[0]].answer, 1.0)
    answers = [carry(olds[at], new, rows[at].answer, target_language, scopes=False) for at in voters]
    words = [(answer if target_language else answer.lower()).split() for answer in answers]
    agreement = np.array(
        [[(Indel.normalized_similarity(one, other) + (one == other)) / 2 for other in words] for one in words]
    )
    support = agreement @ weights / weights.sum()
    best = int(support.argmax())
    row, answer = rows[voters[best]], answers[best]
    if target_language and answer != row.answer:
        answer = carry(olds[voters[best]], new, row.answer, target_language)
    compared = min(1, MOST_CHARACTERS / max(len(source), len(row.source)))
    similarity = nearness[best] * (0.75 + 0.25 * support[best]) * compared
    return Neighbour(row.name, answer, round(float(similarity), 4))


def _edit_similarity(old: list[str], new: list[str]) -> float:
    """Another name costs less than another change, since it can be carried over."""
    blind = Levenshtein.normalized_similarity(*blind_to_names(old, new))
    return 0.7 * blind + 0.3 * Levenshtein.normalized_similarity(old, new)
