"""Changes to the text that a grammar reads, where it rejects or misreads valid code, and the way back.

The tree keeps the caller's tokens and positions. Tokens that a patch only inserts are no part of it.
"""

import re
import sys
from bisect import bisect_left, bisect_right
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from typing import NamedTuple

import tree_sitter

_TOKEN = re.compile(rb'(?s)(//[^\n]*|/\*.*?\*/)|[\w$\x80-\xff]+|"(?:[^"\\\n]|\\.)*"|::|\.\.\.?|\S')


class Patch(NamedTuple):
    """The bytes from `start` up to `end` are one token, which the grammar reads as `text`, or are none."""

    start: int
    end: int
    text: bytes
    parent: str | None = None
    """The true kind of the node that holds the token."""


Fix = Sequence[Patch]
"""Patches that make sense only together."""
Mend = Callable[[tree_sitter.Node, bytes], Iterable[Fix]]
"""From a text's tree, and the text."""
Change = Callable[[bytes, int, int], Fix]
"""From a text, and a span of it."""


def hide(text: bytes, start: int, end: int) -> Fix:
    """The grammar takes each token for a comment, which may stand anywhere. In the tree it is a token."""
    return [Patch(*token.span(), b"/**/") for token in _TOKEN.finditer(text, start, end) if not token[1]]


def read_as(spelling: bytes, parent: str | None = None) -> Change:
    """The first token is read as `spelling`, and any others are hidden."""

    def change(text: bytes, start: int, end: int) -> Fix:
        first, *rest = hide(text, start, end)
        return [Patch(first.start, first.end, spelling, parent), *rest]

    return change


def insert(position: int, text: bytes) -> Patch:
    return Patch(position, position, text)


def enclose(start: int, end: int, opening: bytes = b"(", closing: bytes = b")") -> list[Patch]:
    return [insert(start, opening), insert(end, closing)]


def append(spelling: bytes) -> Change:
    return lambda text, start, end: [insert(end, spelling)]


def matching(text: bytes, changes: Mapping[bytes, Change]) -> Iterator[Fix]:
    """For each match of each pattern, its change to the pattern's first group."""
    for pattern, change in changes.items():
        for match in re.finditer(pattern, text):
            yield change(text, *match.span(1))


def token_at(root: tree_sitter.Node, position: int) -> tree_sitter.Node:
    return root.descendant_for_byte_range(position, position + 1) or root


def errors(root: tree_sitter.Node) -> Iterator[tree_sitter.Node]:
    """What the parser could not place, and the tokens that it made up, in source order."""
    pending = [root] if root.has_error else []
    while pending:
        node = pending.pop()
        faulty = [] if node.is_error else [child for child in node.children if child.has_error]
        pending += reversed(faulty)
        if not faulty:
            yield node


def touches(spans: Sequence[tuple[int, int]], start: int, end: int) -> bool:
    """Whether one of `spans`, which are in order and apart, reaches from `start` to `end`."""
    last = bisect_left(spans, (end + 1,)) - 1
    return last >= 0 and spans[last][1] >= start


class Patched:
    """A text with patches. Where two fixes overlap, the earlier holds."""

    def __init__(self, original: bytes, fixes: Iterable[Fix] = ()) -> None:
        self.original = original
        self.fixes: list[Fix] = []
        taken: set[int] = set()
        for fix in fixes:
            # Odd numbers stand for bytes, and even ones for the places between them.
            inside = {place for patch in fix for place in range(2 * patch.start + 1, 2 * patch.end)}
            if fix and taken.isdisjoint(inside) and not any(2 * patch.start in taken for patch in fix):
                taken |= inside
                self.fixes.append(fix)
        self._patches = sorted((patch for fix in self.fixes for patch in fix), key=lambda patch: patch[:2])
        self._starts: list[int] = []
        self._ends: list[int] = []
        pieces, position, size = [], 0, 0
        for patch in self._patches:
            pieces += [original[position : patch.start], patch.text]
            self._starts.append(size + patch.start - position)
            self._ends.append(size := self._starts[-1] + len(patch.text))
            position = patch.end
        self.text = b"".join([*pieces, original[position:]])

    def with_fixes(self, fixes: Iterable[Fix]) -> "Patched":
        """`fixes` are to `text`."""
        moved = (
            [Patch(*self.span(patch.start, patch.end), patch.text, patch.parent) for patch in fix]
            for fix in fixes
        )
        return Patched(self.original, [*self.fixes, *moved])

    def span(self, start: int, end: int) -> tuple[int, int]:
        """Where a span of `text` is in the original."""
        first, last = bisect_right(self._starts, start) - 1, bisect_left(self._starts, end) - 1
        if first >= 0:
            patch = self._patches[first]
            start = patch.start if start < self._ends[first] else patch.end + start - self._ends[first]
        if last >= 0:
            end = self._patches[last].end + max(0, end - self._ends[last])
        return start, max(start, end)

    def patch_at(self, position: int) -> Patch | None:
        """The one that wrote this byte of `text`."""
        index = bisect_right(self._starts, position) - 1
        return self._patches[index] if index >= 0 and position < self._ends[index] else None

    def unchanged_until(self, position: int) -> int:
        """The first byte of `text`, from `position` on, that a patch wrote."""
        index = bisect_right(self._ends, position)
        return self._starts[index] if index < len(self._starts) else sys.maxsize
