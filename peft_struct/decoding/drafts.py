"""Guessing a row's next tokens from texts that it may copy, and how far a guess is worth checking."""

from collections import defaultdict
from collections.abc import Iterable

_END = -1  # stands after each text
_LONGEST_DRAFT = 64
# How often the next token is right after a match of 0, 1, 2, ... tokens, until a batch shows its own rates.
_PRIOR = (0.1, 0.35, 0.55, 0.7, 0.8, 0.85, 0.9, 0.9, 0.94)
_PRIOR_TOKENS = 8
_START = 3  # the match that a text's start is credited with, before anything is written


class Odds:
    """What the rows of one batch have shown. It reads no clock, so equal batches give equal passes.

    A pass costs as much as `overhead` tokens, whatever it checks.
    """

    def __init__(self, overhead: float) -> None:
        self._overhead = overhead
        self._right, self._tried = [0] * len(_PRIOR), [0] * len(_PRIOR)

    def count(self, match: int, is_right: bool) -> None:
        self._right[min(match, len(_PRIOR) - 1)] += is_right
        self._tried[min(match, len(_PRIOR) - 1)] += 1

    def lengths(self, matches: list[int], most: list[int]) -> list[int]:
        """The draft length of each row that gives the most tokens for the cost of the pass."""
        # Where short matches fail more often than usual, long ones that are yet untried will too.
        expected = sum(prior * tried for prior, tried in zip(_PRIOR, self._tried, strict=True))
        trust = min(1, (2 + sum(self._right)) / (2 + expected))
        rates = [
            (_PRIOR_TOKENS * prior * trust + right) / (_PRIOR_TOKENS + tried)
            for prior, right, tried in zip(_PRIOR, self._right, self._tried, strict=True)
        ]
        offers = []
        for row, (match, room) in enumerate(zip(matches, most, strict=True)):
            chance = 1.0
            for length in range(match, match + room):
                chance *= rates[min(length, len(rates) - 1)]
                offers.append((chance, row))
        lengths = [0] * len(matches)
        # Each row writes one token for sure. Its attention makes that cost about two.
        gain, cost = float(len(matches)), self._overhead + 2 * len(matches)
        for chance, row in sorted(offers, reverse=True):
            if chance * cost <= gain:
                break
            lengths[row] += 1
            gain, cost = gain + chance, cost + 1
        return lengths


class Drafter:
    """Follows one row. Its guess is what comes after the longest match of the output's end.

    Of equal matches, the first after the last place copied wins, since an edit keeps its source's order.
    """

    def __init__(self, texts: Iterable[list[int]], odds: Odds) -> None:
        self._tokens: list[int] = []  # the texts end to end, then the output
        self._after: dict[int, list[int]] = defaultdict(list)  # for each token, the places that follow it
        self._matches: dict[int, int] = {}  # for a place, how many tokens before it equal the output's last
        self._odds, self._place, self._copied = odds, 0, 0
        for text in texts:
            self._matches[len(self._tokens)] = _START
            for token in (*text, _END):
                self._append(token)

    @property
    def match(self) -> int:
        return self._matches.get(self._place, 0)

    def draft(self, room: int) -> list[int]:
        tokens = self._tokens[self._place : self._place + min(room, _LONGEST_DRAFT)]
        return tokens[: tokens.index(_END)] if _END in tokens else tokens

    def write(self, token: int) -> None:
        is_right = self._tokens[self._place] == token
        self._odds.count(self.match, is_right)
        if is_right and self.match > 1:
            self._copied = self._place
        matches = self._matches = {place: self._matches.get(place - 1, 0) + 1 for place in self._after[token]}
        self._append(token)
        size = len(self._tokens)
        self._place = max(
            (place for place in matches if self._tokens[place] != _END),
            key=lambda place: (matches[place], -((place - self._copied - 1) % size)),
            default=self._place + 1,  # as if one token had been replaced
        )

    def _append(self, token: int) -> None:
        self._tokens.append(token)
        self._after[token].append(len(self._tokens))
