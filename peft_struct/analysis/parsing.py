"""Source text to a `SyntaxTree`, with tree-sitter."""

import re
from bisect import bisect_right
from functools import cache
from itertools import repeat

import tree_sitter

from peft_struct.analysis.collector import collector_paused
from peft_struct.analysis.languages import grammar_of, resolve_language
from peft_struct.analysis.limits import MAX_DEPTH, MAX_SOURCE_BYTES
from peft_struct.analysis.patches import Patched
from peft_struct.analysis.reading import Reading, best_reading
from peft_struct.analysis.syntax import SyntaxTree
from peft_struct.errors import InputError

COMMENTS = frozenset({"comment", "line_comment", "block_comment", "documentation_comment", "html_comment"})
LAYOUT = COMMENTS | {"line_continuation", "\n", "\r\n"}
_ERROR_KIND = 0xFFFF
_NEWLINE = re.compile(rb"\n")


@collector_paused()
def parse(code: str, language: str) -> SyntaxTree:
    """Parse a whole file, a bare function or a few statements. Broken code gives a `partial` tree."""
    language, source = resolve_language(language), encode_source(code)
    reading = best_reading(source, language)
    skipped = len(source) - len(reading.text)
    tree = SyntaxTree(language, source, reading.root.has_error, comments=reading.comments)
    _flatten(reading, skipped, tree)
    line_starts = [0, *(match.end() + skipped for match in _NEWLINE.finditer(reading.text))]
    tree.lines = list(map(bisect_right, repeat(line_starts), tree.starts))
    return tree


def has_errors(code: str, language: str) -> bool:
    """Whether the grammar finds a syntax error. That takes a fraction of the time of `parse`."""
    return best_reading(encode_source(code), resolve_language(language)).root.has_error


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
def _vocabulary(
    grammar: tree_sitter.Language,
) -> tuple[dict[int, tuple[str, bool, bool]], dict[int | None, str | None]]:
    """By the grammar's numbers: each kind's name, whether it is named and whether it is layout; fields."""
    kinds = {_ERROR_KIND: ("ERROR", True, False)}
    for number in range(grammar.node_kind_count):
        kind = grammar.node_kind_for_id(number) or ""
        kinds[number] = kind, grammar.node_kind_is_named(number), kind in LAYOUT
    numbers = [None, *range(1, grammar.field_count + 1)]
    return kinds, {number: grammar.field_name_for_id(number) if number else None for number in numbers}


def _only_encloses(node: tree_sitter.Node, patched: Patched) -> bool:
    """Whether patches inserted its first and last tokens, and all else of it but one child."""
    edges = patched.patch_at(node.start_byte), patched.patch_at(node.end_byte - 1)
    if not all(patch and patch.start == patch.end for patch in edges):
        return False
    spans = (patched.span(child.start_byte, child.end_byte) for child in node.children if not child.is_extra)
    return sum(start < end for start, end in spans) == 1


def _flatten(reading: Reading, skipped: int, tree: SyntaxTree) -> None:
    grammar, root, patched = grammar_of(tree.language), reading.root, reading.patched
    atoms = grammar.atoms | grammar.identifiers
    kind_table, field_table = _vocabulary(reading.dialect)
    # Up to the byte `steady` of the text that was parsed, `shift` leads to the source.
    shift, steady = reading.shift, patched.unchanged_until(0)
    roles: dict[int, str | None] = {}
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
        is_passed = False
        if end - shift > steady:
            first, last = node.start_byte, node.end_byte
            start, end = (place + reading.shift for place in patched.span(first, last))
            shift, steady = start - first, patched.unchanged_until(first)
            if patch := patched.patch_at(first):
                steady = -1
                if is_passed := _only_encloses(node, patched):
                    roles.setdefault(len(kinds), field_table[cursor.field_id])
                elif start < end and (is_layout or not is_named) and patched.patch_at(last - 1) is patch:
                    kind, is_named, is_layout = tree.source[start:end].decode(errors="replace"), False, False
                    if patch.parent and parent:
                        kinds[parent] = patch.parent
        if start < skipped or is_passed:
            # Nodes that are not the source's own are passed through, and what they hold moves up.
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
            if (is_named or steady >= 0) and kind not in atoms and cursor.goto_first_child():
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
                for number in roles.keys() - {len(fields)}:
                    fields[number] = roles[number]
                return
            cursor.goto_parent()
            parent, siblings = ancestors.pop()
