"""A source cut into its functions and the code between them, for a page that shows one at a time."""

import re
from collections.abc import Iterator
from typing import NamedTuple

from peft_struct.analysis import SyntaxTree
from peft_struct.analysis.functions import outermost_functions, owners, unnamed_functions
from peft_struct.analysis.languages import outline_of

_REST_OF_LINE = re.compile(rb"[ \t;,]*(?:\r\n?|\n|\Z)")


class Section(NamedTuple):
    """The bytes from `start` to `end`. `name` is None between functions, and `owner` is the class, if any."""

    start: int
    end: int
    name: str | None = None
    owner: str = ""


def sections(tree: SyntaxTree) -> Iterator[Section]:
    """The whole source in order. A function takes the rest of its lines, unless other code is on them."""
    source, position = tree.source, 0
    outline, comment_ends = outline_of(tree.language), dict(tree.comments)
    for node, _, end in outermost_functions(tree, unnamed_functions(tree)):
        is_decorated = tree.kinds[tree.parents[node]] == "decorated_definition"
        first = tree.parents[node] if is_decorated else min([node, *outline.preamble(tree, node)])
        start = max(position, tree.starts[first])
        before = source[position:start].rstrip(b" \t")
        if not before or before.endswith((b"\n", b"\r")):
            start = position + len(before)
        if position < start:
            yield Section(position, start)
        position = _line_end(source, end, comment_ends)
        name = outline.name(tree, node) or "(unnamed)"
        yield Section(start, position, name, ".".join(reversed(owners(tree, node))))
    if position < len(source):
        yield Section(position, len(source))


def _line_end(source: bytes, end: int, comment_ends: dict[int, int]) -> int:
    following = end
    while source[following : following + 1] in (b" ", b"\t"):
        following += 1
    rest = _REST_OF_LINE.match(source, comment_ends.get(following, end))
    return rest.end() if rest else end
