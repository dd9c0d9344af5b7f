"""CS-TT: every token with one of six types."""

import re
from collections.abc import Iterator

from caps_pretrain.targets.program import Program

_LINE_BREAK = re.compile(r"\r\n?")


def token_types(program: Program) -> str:
    source = program.tree.source
    comments = [(start, end, "comment") for start, end in program.tree.comments]
    pieces: list[str] = []
    position = 0
    for start, end, name in sorted([*_tokens(program), *comments]):
        if start < position:
            continue  # a comment within a literal's text
        if pieces:
            gap = source[position:start]
            pieces.append("\n" if b"\n" in gap or b"\r" in gap else " ")
        text = source[start:end].rstrip() if name == "comment" else source[start:end]
        pieces.append(f"{name}[{text.decode(errors='replace')}]")
        position = start + len(text)
    return _LINE_BREAK.sub("\n", "".join(pieces))


def _tokens(program: Program) -> Iterator[tuple[int, int, str]]:
    """The start, end and type of each token of the code, in any order."""
    tree, types = program.tree, program.lexical_types
    pending = list(tree.child_lists[0])
    while pending:
        node = pending.pop()
        if tree.named[node] and (
            tree.kinds[node] in program.kinds.literals or tree.kinds[node] in program.kinds.formats
        ):
            inner = program.interpolated(node)
            pending += inner
            starts = [tree.starts[node], *(tree.ends[part] for part in inner)]
            ends = [*(tree.starts[part] for part in inner), tree.ends[node]]
            yield from (
                (start, end, "literal") for start, end in zip(starts, ends, strict=True) if start < end
            )
        elif node in types:
            yield tree.starts[node], tree.ends[node], types[node]
        else:
            pending += tree.child_lists[node]
