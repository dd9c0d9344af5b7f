"""Choosing how tree-sitter reads a source: the dialect, the wrapper, and the patches."""

import re
import time
from codecs import BOM_UTF8
from collections.abc import Callable, Iterator
from functools import cache, partial
from typing import NamedTuple

import tree_sitter

from peft_struct.analysis.grammar import Grammar, Wrapper
from peft_struct.analysis.languages import grammar_of
from peft_struct.analysis.limits import PARSE_SECONDS, PARSE_SECONDS_PER_BYTE
from peft_struct.analysis.patches import Mend, Patched, errors, touches
from peft_struct.errors import InputError

_CHUNK = 2048
_LONE_CARRIAGE_RETURN = re.compile(rb"\r(?!\n)")
_Read = Callable[[bytes], tree_sitter.Node]


class Reading(NamedTuple):
    root: tree_sitter.Node
    dialect: tree_sitter.Language
    patched: Patched
    """Its original is `text` in a wrapper."""
    text: bytes
    """The source without a byte-order mark, and with a line feed in each line end."""
    shift: int
    """What takes a position in the wrapped text to that in the source."""
    comments: list[tuple[int, int]]
    """Those that the tree lacks."""


@cache
def load_dialect(load: Callable[[], object]) -> tree_sitter.Language:
    return tree_sitter.Language(load())


def ways_to_read(text: bytes, grammar: Grammar) -> Iterator[tuple[tree_sitter.Language, Wrapper]]:
    """The likeliest first."""
    dialects = grammar.dialects(text) if grammar.dialects else (grammar.load,)
    return ((load_dialect(load), wrapper) for wrapper in grammar.wrappers(text) for load in dialects)


def best_reading(source: bytes, language: str) -> Reading:
    """The least damaged one."""
    grammar, skipped = grammar_of(language), len(BOM_UTF8) if source.startswith(BOM_UTF8) else 0
    text = _LONE_CARRIAGE_RETURN.sub(b"\n", source[skipped:])

    # The clock can stop the parser only between chunks, and reading it costs a fifth of a short parse.
    is_short = len(text) <= _CHUNK
    deadline = None if is_short else time.thread_time() + PARSE_SECONDS + PARSE_SECONDS_PER_BYTE * len(text)
    readings = []
    for dialect, wrapper in ways_to_read(text, grammar):
        read, patched = partial(_read, dialect, language, deadline), Patched(text.join(wrapper))
        root = read(patched.text)
        for repair in grammar.repairs:
            if root.has_error:
                root, patched = _mended(root, patched, repair, read, _damage(root) - 1)
        readings.append((Reading(root, dialect, patched, text, skipped - len(wrapper[0]), []), wrapper, read))
        if not root.has_error:
            break
    best, wrapper, read = (
        min(readings, key=lambda each: _damage(each[0].root)) if root.has_error else readings[-1]
    )
    if best.root.has_error and grammar.respell:
        respelled, blanked = grammar.respell(text)
        if respelled != text and not (root := read(respelled.join(wrapper))).has_error:
            return best._replace(
                root=root, comments=[(start + skipped, end + skipped) for start, end in blanked]
            )
    for correction in grammar.corrections:
        root, patched = _mended(best.root, best.patched, correction, read, _damage(best.root))
        best = best._replace(root=root, patched=patched)
    return best


def _mended(
    root: tree_sitter.Node, patched: Patched, mend: Mend, read: _Read, most_damage: int
) -> tuple[tree_sitter.Node, Patched]:
    """With the fixes of `mend`, or else with those that hold no error, or else as it was."""
    if not (fixes := list(mend(root, patched.text))):
        return root, patched
    trial = patched.with_fixes(fixes)
    for _ in range(2):
        if len(trial.fixes) == len(patched.fixes):
            break
        mended = read(trial.text)
        if _damage(mended) <= most_damage:
            return mended, trial
        spans = [trial.span(*node.byte_range) for node in errors(mended)]
        sound = [
            fix
            for fix in trial.fixes[len(patched.fixes) :]
            if not touches(spans, min(each.start for each in fix), max(each.end for each in fix))
        ]
        if len(patched.fixes) + len(sound) == len(trial.fixes):
            break
        trial = Patched(patched.original, [*patched.fixes, *sound])
    return root, patched


def _read(
    dialect: tree_sitter.Language, language: str, deadline: float | None, text: bytes
) -> tree_sitter.Node:
    parser = tree_sitter.Parser(dialect)
    if deadline is None:
        return parser.parse(text).root_node

    def chunk(offset: int, point: tree_sitter.Point) -> bytes:
        # An early end to the text is what stops the parser.
        return text[offset : offset + _CHUNK] if time.thread_time() < deadline else b""

    root = parser.parse(chunk).root_node
    if time.thread_time() >= deadline:
        raise InputError(f"the source is too tangled to parse as {language} within the time limit")
    return root


def _damage(root: tree_sitter.Node) -> int:
    return sum(1 + (node.end_byte - node.start_byte if node.is_error else 0) for node in errors(root))
