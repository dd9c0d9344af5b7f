"""CS-PD: the code, with each statement's control and data dependencies in a comment."""

import re
from bisect import bisect_left, bisect_right
from collections import defaultdict

from caps_pretrain.targets import kinds
from caps_pretrain.targets.program import Program
from peft_struct.analysis import SyntaxTree

_HASH_COMMENTS = ("python", "ruby")
_BODY = r"depends on \[control=\[[^\]\r\n]*\], data=\[[^\]\r\n]*\]\]"
_ADDED = re.compile(rf" (?:#|//) {_BODY}| /\* {_BODY} \*/")
# Where the code itself holds such a comment, one more space tells it from ours.
_TO_ESCAPE = re.compile(rb"(?<=depends on)(?= +\[control=)")
_ESCAPED = re.compile(r"(?<=depends on) (?= +\[control=)")
_NAME_END = re.compile(r"[\s\]]")
_LINE_END = re.compile(rb"\r\n?|\n|\Z")


def dependencies(program: Program) -> str:
    tree = program.tree
    control, data = _control(program), _data(program)
    anchors = _anchors(program)
    line_ends = [match.start() for match in _LINE_END.finditer(tree.source)]
    open_ends = _open_line_ends(tree, line_ends)
    insertions = [(match.start(), b" ") for match in _TO_ESCAPE.finditer(tree.source)]
    for index, (anchor, statement) in enumerate(anchors):
        body = f"depends on [control=[{', '.join(control[statement])}], data=[{', '.join(data[statement])}]]"
        end = open_ends[bisect_left(open_ends, anchor)] if open_ends and anchor <= open_ends[-1] else None
        if tree.language in _HASH_COMMENTS:
            if end is not None:
                insertions.append((end, f" # {body}".encode()))
            continue
        line_end = line_ends[bisect_left(line_ends, anchor)]
        if end == line_end and (index + 1 == len(anchors) or anchors[index + 1][0] > line_end):
            insertions.append((line_end, f" // {body}".encode()))
        else:
            insertions.append((anchor, f" /* {body} */".encode()))
    pieces, position = [], 0
    for offset, text in sorted(insertions, key=lambda insertion: insertion[0]):
        pieces += [tree.source[position:offset], text]
        position = offset
    return b"".join([*pieces, tree.source[position:]]).decode()


def remove_dependencies(target: str) -> str:
    """The code that a `dependencies` target was made from, to the byte."""
    return _ESCAPED.sub("", _ADDED.sub("", target))


def _control(program: Program) -> dict[int, list[str]]:
    """For each statement, the quoted keywords of the constructs that decide whether it runs."""
    found = defaultdict(list)
    for construct, statement in sorted(set(program.analysis.control)):
        if construct != statement:
            found[statement].append(f"'{_keyword(program, construct)}'")
    return found


def _keyword(program: Program, construct: int) -> str:
    tree = program.tree
    words = (tree.kinds[child] for child in tree.children(construct) if not tree.named[child])
    return next((word for word in words if word.isalpha() and word != "async"), program.unit(construct))


def _data(program: Program) -> dict[int, dict[str, None]]:
    """For each statement, the variables whose values it takes from elsewhere, in the order of reading."""
    tree, analysis, owners = program.tree, program.analysis, program.owners
    # A lambda's parameter or a comprehension's variable lives and dies within the statement.
    reads = {use for variable in analysis.variables for use in variable.uses if variable.scope < owners[use]}
    found: dict[int, dict[str, None]] = defaultdict(dict)
    for leaf in sorted(program.variables):
        if leaf in reads or not (leaf in analysis.bindings or _is_overwritten(program, leaf)):
            # In broken PHP, one variable's node can run on over other text.
            found[owners[leaf]][_NAME_END.split(tree.text(leaf))[0]] = None
    return found


def _is_overwritten(program: Program, leaf: int) -> bool:
    tree = program.tree
    if tree.kinds[tree.parents[leaf]] == "expression_list":
        leaf = tree.parents[leaf]
    siblings = tree.children(tree.parents[leaf])
    return tree.fields[leaf] == "left" and len(siblings) > 1 and tree.kinds[siblings[1]] == "="


def _anchors(program: Program) -> list[tuple[int, int]]:
    """Each statement, after the byte that ends it or, if it holds statements, that ends its header."""
    tree, owners = program.tree, program.owners
    anchors: dict[int, int] = {}
    for statement in sorted(program.analysis.statements, reverse=True):
        anchors.setdefault(statement, tree.ends[statement])
        holder = owners[tree.parents[statement]]
        if holder >= 0:
            before = bisect_right(tree.leaves, statement - 1) - 1
            # Ruby's `x if y` opens with the statement that it holds.
            has_header = before >= 0 and tree.leaves[before] > holder
            anchors[holder] = tree.ends[tree.leaves[before] if has_header else holder]
    return sorted(
        ((anchor, statement) for statement, anchor in anchors.items()), key=lambda pair: (pair[0], -pair[1])
    )


def _open_line_ends(tree: SyntaxTree, line_ends: list[int]) -> list[int]:
    """The line ends at which a line comment can be put without changing the program."""
    spans = [(start, start + len(tree.source[start:end].rstrip())) for start, end in tree.comments]
    for node, kind in enumerate(tree.kinds):
        if kind in kinds.LITERALS or kind in kinds.MARKUP:
            # Nothing may follow the last line of a Ruby heredoc, and HTML in PHP is text to both edges.
            edge = kind in ("heredoc_body", "text", "text_interpolation", "uninterpreted")
            spans.append((tree.starts[node], tree.ends[node] + edge))
    spans.sort(reverse=True)
    found = []
    covered = 0
    for end in line_ends:
        while spans and spans[-1][0] < end:
            covered = max(covered, spans.pop()[1])
        if end >= covered and not tree.source.endswith((b"\\", b"?>"), 0, end):
            found.append(end)
    return found
