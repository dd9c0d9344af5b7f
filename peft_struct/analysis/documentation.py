"""Where a source's comments and docstrings are. A query finds them without building a `SyntaxTree`."""

from collections.abc import Iterator
from functools import cache

import tree_sitter

from peft_struct.analysis.languages import outline_of, resolve_language
from peft_struct.analysis.outline import Docstrings
from peft_struct.analysis.parsing import COMMENTS, LAYOUT, encode_source
from peft_struct.analysis.reading import best_reading

# A span of the source's bytes, and what must take its place for the code to stay valid.
Cut = tuple[int, int, bytes]


@cache
def _query(grammar: tree_sitter.Language, language: str) -> tree_sitter.Query:
    kinds = " ".join(f"({kind})" for kind in sorted(COMMENTS) if grammar.id_for_node_kind(kind, True))
    query = f"[{kinds}] @comment"
    if docstrings := outline_of(language).docstrings:
        strings = " ".join(f"({kind})" for kind in docstrings.strings)
        query += f" ({docstrings.statement} [{strings}] @string)"
    return tree_sitter.Query(grammar, query)


def documentation_cuts(code: str, language: str) -> tuple[bytes, list[Cut], bool]:
    """The source as bytes, its cuts in order, and whether it parses.

    Comments are cut and, where a language has docstrings, the strings that stand as statements.
    """
    language, source = resolve_language(language), encode_source(code)
    root, dialect, patched, _, shift, comments = best_reading(source, language)
    found = tree_sitter.QueryCursor(_query(dialect, language)).captures(root)
    for node in found.get("comment", ()):
        if not patched.patch_at(node.start_byte):
            start, end = patched.span(node.start_byte, node.end_byte)
            comments.append((start + shift, min(end + shift, len(source))))
    cuts = [(start, end, b"\n" if source[end - 1 : end] == b"\n" else b" ") for start, end in comments]
    if docstrings := outline_of(language).docstrings:
        cuts += _string_cuts(found.get("string", []), docstrings, source, shift)
    return source, sorted(cuts), not root.has_error


def _string_cuts(
    strings: list[tree_sitter.Node], docstrings: Docstrings, source: bytes, shift: int
) -> Iterator[Cut]:
    blocks: dict[tree_sitter.Node, list[tree_sitter.Node]] = {}
    for string in strings:
        statement = string.parent
        block = statement and statement.parent
        if statement and block and block.type in docstrings.blocks and _parts(statement) == 1:
            blocks.setdefault(block, []).append(statement)
    for block, statements in blocks.items():
        last = max(each.end_byte for each in statements) if len(statements) == _parts(block) else None
        for statement in statements:
            start, end = statement.start_byte + shift, statement.end_byte + shift
            is_needed = statement.end_byte == last or source[end : end + 1] == b";"
            yield start, end, docstrings.filler.encode() if is_needed else b""


def _parts(node: tree_sitter.Node) -> int:
    return sum(child.type not in LAYOUT and child.start_byte < child.end_byte for child in node.children)
