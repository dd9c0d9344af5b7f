"""Source text to a `SyntaxTree`, with tree-sitter."""

import re
import time
from bisect import bisect_right
from codecs import BOM_UTF8
from functools import cache
from itertools import repeat

import tree_sitter

from peft_struct.analysis.collector import collector_paused
from peft_struct.analysis.grammar import Wrapper
from peft_struct.analysis.languages import grammar_of, resolve_language
from peft_struct.analysis.limits import MAX_DEPTH, MAX_SOURCE_BYTES, PARSE_SECONDS, PARSE_SECONDS_PER_BYTE
from peft_struct.analysis.syntax import SyntaxTree
from peft_struct.errors import InputError

COMMENTS = frozenset({"comment", "line_comment", "block_comment", "documentation_comment", "html_comment"})
LAYOUT = COMMENTS | {"line_continuation", "\n", "\r\n"}
_CHUNK = 2048
_ERROR_KIND = 0xFFFF
_LONE_CARRIAGE_RETURN = re.compile(rb"\r(?!\n)")
_NEWLINE = re.compile(rb"\n")


@collector_paused()
def parse(code: str, language: str) -> SyntaxTree:
    """Parse a whole file, a bare function or a few statements. Broken code gives a `partial` tree."""
    language, source = resolve_language(language), encode_source(code)
    root, wrapper, text, comments = best_reading(source, language)
    skipped = len(source) - len(text)
    tree = SyntaxTree(language, source, root.has_error, comments=comments)
    _flatten(root, wrapper, skipped, tree)
    line_starts = [0, *(match.end() + skipped for match in _NEWLINE.finditer(text))]
    tree.lines = list(map(bisect_right, repeat(line_starts), tree.starts))
    return tree


def has_errors(code: str, language: str) -> bool:
    """Whether the grammar finds a syntax error. That takes a fraction of the time of `parse`."""
    return best_reading(encode_source(code), resolve_language(language))[0].has_error


def best_reading(
    source: bytes, language: str
) -> tuple[tree_sitter.Node, Wrapper, bytes, list[tuple[int, int]]]:
    """The least damaged tree, its wrapper, the text that was parsed, and any comments that it lacks."""
    skipped = len(BOM_UTF8) if source.startswith(BOM_UTF8) else 0
    text = _LONE_CARRIAGE_RETURN.sub(b"\n", source[skipped:])

    # The clock can stop the parser only between chunks, and reading it costs a fifth of a short parse.
    is_short = len(text) <= _CHUNK
    deadline = None if is_short else time.thread_time() + PARSE_SECONDS + PARSE_SECONDS_PER_BYTE * len(text)
    readings = []
    for wrapper in grammar_of(language).wrappers(text):
        root = _read(wrapper[0] + text + wrapper[1], language, deadline)
        readings.append((_damage(root), root, wrapper))
        if not root.has_error:
            break
    _, root, wrapper = min(readings, key=lambda reading: reading[0])
    comments: list[tuple[int, int]] = []
    if root.has_error and (respell := grammar_of(language).respell):
        respelled, blanked = respell(text)
        if respelled != text and not (mended := _read(respelled, language, deadline)).has_error:
            root, comments = mended, [(start + skipped, end + skipped) for start, end in blanked]
    return root, wrapper, text, comments


def encode_source(code: str) -> bytes:
    if not isinstance(code, str):
        raise InputError(f"code must be a string, not {type(code).__name__}")
    try:
        source = code.encode()
    except UnicodeEncodeError as error:
        line = code.count("\n", 0, error.start) + 1
        raise InputError(f"line {line} holds a lone surrogate, which is not valid Unicode") from None
    if len(source) > MAX_SOURCE_BYTES:
        raise InputError(f"the source has {len(source):,} bytes, and the limit is {MAX_SOURCE_BYTES:,}")
    return source


@cache
def load_grammar(language: str) -> tree_sitter.Language:
    return tree_sitter.Language(grammar_of(language).load())


def _read(text: bytes, language: str, deadline: float | None) -> tree_sitter.Node:
    parser = tree_sitter.Parser(load_grammar(language))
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
    """The bytes that the parser could not place, plus the tokens that it made up."""
    damage = 0
    pending = [root] if root.has_error else []
    while pending:
        node = pending.pop()
        faulty = [] if node.is_error else [child for child in node.children if child.has_error]
        pending += faulty
        if not faulty:
            damage += 1 + (node.end_byte - node.start_byte if node.is_error else 0)
    return damage


@cache
def _vocabulary(language: str) -> tuple[dict[int, tuple[str, bool, bool]], dict[int | None, str | None]]:
    """By the grammar's numbers: each kind's name, whether it is named and whether it is layout; fields."""
    grammar = load_grammar(language)
    kinds = {_ERROR_KIND: ("ERROR", True, False)}
    for number in range(grammar.node_kind_count):
        kind = grammar.node_kind_for_id(number) or ""
        kinds[number] = kind, grammar.node_kind_is_named(number), kind in LAYOUT
    numbers = [None, *range(1, grammar.field_count + 1)]
    return kinds, {number: grammar.field_name_for_id(number) if number else None for number in numbers}


def _flatten(root: tree_sitter.Node, wrapper: Wrapper, skipped: int, tree: SyntaxTree) -> None:
    grammar = grammar_of(tree.language)
    atoms = grammar.atoms | grammar.identifiers
    kind_table, field_table = _vocabulary(tree.language)
    shift = skipped - len(wrapper[0])
    size = len(tree.source)
    kinds, parents, fields, named = tree.kinds, tree.parents, tree.fields, tree.named
    starts, ends, leaves = tree.starts, tree.ends, tree.leaves
    top: list[int] = []
    child_lists = tree.child_lists
    kinds.append(root.type)
    parents.append(-1)
    fields.append(None)
    named.append(True)
    starts.append(0)
    ends.append(size)
    child_lists.append(top)

    cursor = root.walk()
    if not cursor.goto_first_child():
        return
    parent, siblings = 0, top
    ancestors: list[tuple[int, list[int]]] = []
    while True:
        node = cursor.node
        assert node is not None
        kind, is_named, is_layout = kind_table[node.kind_id]
        start, end = node.start_byte + shift, node.end_byte + shift
        if start < skipped:
            # The wrapper's own nodes are passed through, and what they hold moves up to the root.
            if cursor.goto_first_child():
                ancestors.append((parent, siblings))
                continue
        elif is_layout:
            if kind in COMMENTS:
                tree.comments.append((start, min(end, size)))
        elif start < end and start < size:
            number = len(kinds)
            if end > size:
                end = size
                tree.partial = True
            kinds.append(kind)
            parents.append(parent)
            fields.append(field_table[cursor.field_id])
            named.append(is_named)
            starts.append(start)
            ends.append(end)
            siblings.append(number)
            if kind not in atoms and cursor.goto_first_child():
                ancestors.append((parent, siblings))
                if len(ancestors) > MAX_DEPTH:
                    raise InputError(f"the source is nested more than {MAX_DEPTH:,} levels deep")
                parent, siblings = number, []
                child_lists.append(siblings)
                continue
            child_lists.append(())
            leaves.append(number)
        while not cursor.goto_next_sibling():
            if not ancestors:
                return
            cursor.goto_parent()
            parent, siblings = ancestors.pop()
