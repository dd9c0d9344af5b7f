"""A program without its names, literals and comments, which is all that an adapter may hold of it."""

import re
from dataclasses import replace
from string import ascii_lowercase

from peft_struct.analysis import SyntaxTree, grammar_of
from peft_struct.graph import CodeGraph

_NUMBER = re.compile(
    r"(decimal_|hex_|octal_|binary_)?(int|integer|float|floating_point|real|number)(_literal)?"
)
_SPELLINGS = {"string_start": '"', "string_end": '"', "primitive_type": "int", "predefined_type": "int"}


def abstract(graph: CodeGraph) -> CodeGraph:
    """The same nodes and edges over a text in which each token is spelt from its kind alone.

    Names become `a`, `b` and so on, in order of appearance. Nothing is copied from the source but the
    depth of its indentation, so no kind of token that a grammar may add can give anything away.
    """
    tree = graph.tree
    identifiers = grammar_of(tree.language).identifiers
    names: dict[str, str] = {}
    starts, ends = [0] * len(tree), [0] * len(tree)
    text, position = bytearray(), 0
    for leaf in tree.leaves:
        if text:
            text += _spacing(tree.source[position : tree.starts[leaf]])
        starts[leaf] = len(text)
        if tree.kinds[leaf] in identifiers:
            text += names.setdefault(tree.text(leaf), _name(len(names))).encode()
        else:
            text += _spelling(tree, leaf).encode()
        ends[leaf], position = len(text), tree.ends[leaf]
    for node in reversed(range(len(tree))):
        if children := tree.children(node):
            starts[node], ends[node] = starts[children[0]], ends[children[-1]]
    return replace(graph, tree=replace(tree, source=bytes(text), starts=starts, ends=ends, comments=[]))


def _name(number: int) -> str:
    rounds, letter = divmod(number, len(ascii_lowercase))
    return f"{ascii_lowercase[letter]}{rounds or ''}"


def _spelling(tree: SyntaxTree, leaf: int) -> str:
    """A keyword's or operator's kind is its text. Most other kinds start with a word that can stand in."""
    kind = tree.kinds[leaf]
    if not tree.named[leaf]:
        return kind
    if _NUMBER.fullmatch(kind):
        return "0"
    return _SPELLINGS.get(kind, "string" if "string" in kind else kind.partition("_")[0])


def _spacing(gap: bytes) -> bytes:
    """What stands between two tokens: nothing, a space, or a line break and the next line's indentation."""
    _, line_break, line = gap.rpartition(b"\n")
    if line_break:
        return line_break + line[: len(line) - len(line.lstrip())]
    return b" " if gap else b""
