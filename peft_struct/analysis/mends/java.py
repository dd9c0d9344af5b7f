"""Java that its grammar rejects: most of it is from release 21 on."""

import re
from collections.abc import Iterator

from tree_sitter import Node

from peft_struct.analysis.patches import Change, Fix, hide, matching, read_as, token_at

_ANNOTATION = rb"@[\w$.]*[\w$](?:\s*\([^()]*\))?"
_NAME = rb"[\w$\x80-\xff]++"
_REJECTED: dict[bytes, Change] = {
    rb"\bimport\s+(module)\s+\w": read_as(b"static"),
    rb"((?:%b\s*+){1,9})\.\.\." % _ANNOTATION: hide,
}
_CONSTRUCTOR_CALL = re.compile(rb"(?<![\w$.])(super|this)\s*\(")
_BEFORE_PATTERN = re.compile(rb"\b(?:case|instanceof)\b")
_PATTERN_TOKEN = re.compile(
    rb"(?s)(?:\s|//[^\n]*|/\*.{0,999}?\*/)*+"
    rb"(?:(?P<modifier>final\b|%b)|(?P<qualifier>(?:%b\s*\.\s*)*+)(?P<name>%b)"
    rb"|(?P<sign>[(),<>\[\]?]))" % (_ANNOTATION, _NAME, _NAME)
)


def repairs(root: Node, text: bytes) -> Iterator[Fix]:
    for fix in _fixes(root, text):
        if fix and not token_at(root, fix[0].start).type.endswith(("comment", "fragment")):
            yield fix


def _fixes(root: Node, text: bytes) -> Iterator[Fix]:
    yield from matching(text, _REJECTED)
    for keyword in _BEFORE_PATTERN.finditer(text):
        yield from _pattern(text, keyword)
    # Statements may come before `super(...)`, which is then read as a call like any other.
    for call in _CONSTRUCTOR_CALL.finditer(text):
        holder = token_at(root, call.start()).parent
        if holder and (holder.type != "explicit_constructor_invocation" or holder.has_error):
            yield read_as(b"constructor")(text, *call.span(1))


def _pattern(text: bytes, keyword: re.Match[bytes]) -> Iterator[Fix]:
    """Hide modifiers, what qualifies a record's name, and all of a case's patterns but the last."""
    fixes: list[Fix] = []
    depth, is_pattern, previous, hidden_until = 0, False, keyword, keyword.end()
    while token := _PATTERN_TOKEN.match(text, previous.end()):
        sign, name = token["sign"], token["name"]
        is_last = sign in (b")", b">", b"?") or name == b"when" or (sign == b"," and keyword[0] != b"case")
        if name in (b"case", b"instanceof") or (is_last and not depth):
            break
        if token["modifier"]:
            fixes.append(hide(text, *token.span("modifier")))
        elif sign == b"(" and previous.lastgroup == "name":
            fixes.append(hide(text, *previous.span("qualifier")))
        elif sign == b"," and not depth and is_pattern:
            # Several patterns may share a case only if none of them has a variable.
            fixes, hidden_until = [], token.end()
        is_pattern |= name == b"_" or (sign == b"(" and previous.lastgroup == "name")
        depth += (sign in (b"(", b"<")) - (sign in (b")", b">"))
        previous = token
    yield from [hide(text, keyword.end(), hidden_until), *fixes]
