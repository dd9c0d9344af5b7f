"""CS-PD: the code, with each statement's control and data dependencies in a comment."""

import re
from bisect import bisect_left
from collections import defaultdict

from caps_pretrain.targets.program import Program
from peft_struct.analysis import grammar_of

_LISTS = r"control=\[[^\]\r\n]*\], data=\[[^\]\r\n]*\]"
_BODY = rf"depends on \[({_LISTS})\]"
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
    open_ends = _open_line_ends(program, line_ends)
    insertions = [(match.start(), b" ") for match in _TO_ESCAPE.finditer(tree.source)]
    for index, (anchor, statement) in enumerate(anchors):
        body = f"depends on [control=[{', '.join(control[statement])}], data=[{', '.join(data[statement])}]]"
        end = open_ends[bisect_left(open_ends, anchor)] if open_ends and anchor <= open_ends[-1] else None
        if grammar_of(tree.language).line_comment == "#":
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


def dependency_lists(target: str) -> str:
    """What the comments of a `dependencies` target say, a statement a line, without the code."""
    return "\n".join(line or block for line, block in _ADDED.findall(target))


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
    for leaf in sorted(reads & program.variables):
        # In broken PHP, one variable's node can run on over other text.
        found[owners[leaf]][_NAME_END.split(tree.text(leaf))[0]] = None
    return found


def _anchors(program: Program) -> list[tuple[int, int]]:
    """Each statement, after the byte that ends it or, if it holds statements, that ends its header."""
    tree, owners = program.tree, program.owners
    statements = program.analysis.statements
    first_held = {owners[tree.parents[statement]]: statement for statement in reversed(statements)}
    anchors = []
    for statement in statements:
        header = _header_end(program, statement, first_held[statement]) if statement in first_held else None
        end = tree.ends[statement if header is None else header]
        # A directive of C ends after its line break.
        while end > tree.starts[statement] and tree.source[end - 1] in b"\r\n":
            end -= 1
        anchors.append((end, statement))
    return sorted(anchors, key=lambda pair: (pair[0], -pair[1]))


def _header_end(program: Program, holder: int, first_held: int) -> int | None:
    """The last leaf before the first body or case, or the body's brace if that is on the same line."""
    tree = program.tree
    body = next(
        (
            node
            for node in range(holder + 1, first_held)
            if tree.named[node]
            and (program.unit(node) == "block" or tree.kinds[node] in program.kinds.clauses)
        ),
        first_held,
    )
    position = bisect_left(tree.leaves, body)
    # Ruby's `x if y` opens with the statement that it holds, and broken code may end before its body.
    if position in (0, len(tree.leaves)) or tree.leaves[position - 1] < holder:
        return None
    last, opener = tree.leaves[position - 1 : position + 1]
    opens = body != first_held and tree.kinds[opener] in ("{", ":") and tree.parents[opener] == body
    return opener if opens and tree.lines[opener] == tree.lines[last] else last


def _open_line_ends(program: Program, line_ends: list[int]) -> list[int]:
    """The line ends at which a line comment can be put without changing the program."""
    tree = program.tree
    spans = [(start, start + len(tree.source[start:end].rstrip())) for start, end in tree.comments]
    for node, kind in enumerate(tree.kinds):
        if kind in program.kinds.literals or kind in program.kinds.markup:
            spans.append((tree.starts[node], tree.ends[node] + (kind in program.kinds.open_ended)))
    spans.sort(reverse=True)
    found = []
    covered = 0
    for end in line_ends:
        while spans and spans[-1][0] < end:
            covered = max(covered, spans.pop()[1])
        if end >= covered and not tree.source.endswith((b"\\", b"?>"), 0, end):
            found.append(end)
    return found
