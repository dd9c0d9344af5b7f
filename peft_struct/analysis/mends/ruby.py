"""Ruby that its grammar rejects or misreads, mostly because it does not know which names are locals."""

import re
from collections.abc import Iterator

from tree_sitter import Node

from peft_struct.analysis.patches import Fix, enclose, insert, matching, token_at

_NAME = re.compile(rb"(?<![\w.@$:])[a-z_]\w*+")
_BEFORE_OPERAND = re.compile(rb"(?<=\w)(?: (?:[-+*&/%?]|<<)[^\s=]| \[|(?<=self)%)")
_DECLARING = re.compile(
    rb"\bdef[ \t]+[^\s(;]+(?P<method>\([^()]*\)|[^\n;#=]*)"
    rb"|\|(?P<block>[\w \t,*&()]++)\|"
    rb"|(?<![\w.@$:])(?P<assigned>[a-z_]\w*+(?:, *\*?\w++){0,9})[ \t]*(?:\|\||&&|[-+*])?=(?![=~>])"
)
_LEADING_OPERATOR = re.compile(rb"\n[ \t]*+(\|\||&&|and\b|or\b)")
_NAMED_GROUP = re.compile(rb"\(\?[<']([a-z_]\w*)[>']")
_ENDLESS_COMMAND = (
    rb"\bdef[ \t]+[^\s(]+(?:\([^\n]{0,200}?\))?[ \t]*=\s*"
    rb"""([\w.@:]+[?!]? +(?=[\w"':@$])(?:"(?:[^"\\\n]|\\.)*"|'[^'\n]*'|[^\r\n#"'])++)"""
)


def corrections(root: Node, text: bytes) -> Iterator[Fix]:
    # These go together, since a literal that is none hides the errors within it.
    yield from _operators(root, text)
    if root.has_error:
        # `def f(x) = puts x`
        yield from matching(text, {_ENDLESS_COMMAND: lambda text, start, end: enclose(start, end)})


def _operators(root: Node, text: bytes) -> Iterator[Fix]:
    """After a local, `/k` divides and opens no regular expression. A line may begin with `and` or `||`."""
    for start, end in _locals_before_operands(text):
        # Where there is an error, what seems a literal may be code.
        if root.has_error or token_at(root, start).type in ("identifier", "self"):
            yield enclose(start, end)
    for match in _LEADING_OPERATOR.finditer(text):
        is_code = root.has_error or token_at(root, match.start(1)).byte_range == match.span(1)
        end = match.start() - text.endswith(b"\r", 0, match.start())
        if is_code and token_at(root, end - 1).type != "comment" and not text.endswith(b"\\", 0, end):
            yield [insert(end, b" \\")]


def _locals_before_operands(text: bytes) -> Iterator[tuple[int, int]]:
    """This only estimates which names are locals. Where a wrong guess matters, the analysis notices it."""
    names, declarations = {b"self"}, _DECLARING.finditer(text)
    declaration = None
    for operand in _BEFORE_OPERAND.finditer(text):
        end = start = operand.start()
        while (declaration := declaration or next(declarations, None)) and declaration.end() <= end:
            if declaration.lastgroup == "method":
                names = {b"self"}
            names.update(_NAME.findall(declaration[declaration.lastgroup or 0]))
            declaration = None
        while text[start - 1 : start].isalnum() or text[start - 1 : start] == b"_":
            start -= 1
        if text[start:end] in names and _NAME.match(text, start):
            yield start, end


def named_groups(root: Node, text: bytes) -> Iterator[Fix]:
    """`/(?<year>.+)/ =~ text` assigns to `year`, so that name becomes a token."""
    for match in _NAMED_GROUP.finditer(text):
        regex = token_at(root, match.start(1)).parent
        operator = regex.next_sibling if regex and regex.type == "regex" else None
        if regex and operator and operator.type == "=~" and b"#{" not in text[slice(*regex.byte_range)]:
            yield enclose(*match.span(1), b"#{", b"}")
