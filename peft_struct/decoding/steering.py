"""A bonus for the token that continues a given answer."""

from collections.abc import Sequence

from torch import Tensor
from transformers import LogitsProcessor

_REJOIN = 3  # after this many of its tokens in a row, an output follows the answer again


class Steering(LogitsProcessor):
    """For each row of a batch, the ids of an answer and its bonus. Outputs begin at the position `start`."""

    def __init__(self, guides: Sequence[tuple[list[int], float]], start: int) -> None:
        self.guides, self._start = guides, start

    def __call__(self, input_ids: Tensor, scores: Tensor) -> Tensor:
        beams, scores = len(input_ids) // len(self.guides), scores.clone()
        for row, written in enumerate(input_ids[:, self._start :].tolist()):
            answer, bonus = self.guides[row // beams]
            if bonus and (place := _place(written, answer)) < len(answer):
                scores[row, answer[place]] += bonus
        return scores


def _place(written: list[int], answer: list[int]) -> int:
    """Where the output stands in the answer, or the answer's length if it has left it.

    The nth time that it writes some tokens in a row, it stands at their nth place, so no bonus makes it loop.
    """
    if written == answer[: len(written)]:
        return len(written)
    own, places = (_ends(written[-_REJOIN:], text) for text in (written, answer))
    return places[len(own) - 1] if 0 < len(own) <= len(places) else len(answer)


def _ends(tokens: list[int], text: list[int]) -> list[int]:
    stops = (at for at, token in enumerate(text, 1) if token == tokens[-1] and at >= _REJOIN)
    return [at for at in stops if text[at - _REJOIN : at] == tokens]
