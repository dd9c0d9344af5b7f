"""Rust that its grammar rejects, and the arguments of macros, which it leaves as bare tokens."""

import re
from collections.abc import Iterator

from tree_sitter import Node

from peft_struct.analysis.patches import (
    Change,
    Fix,
    Patch,
    enclose,
    hide,
    insert,
    matching,
    read_as,
    token_at,
)
from peft_struct.analysis.rules import by_kind, words

# For each macro, the place of its format string among its arguments.
FORMATTING: dict[str, int] = by_kind(
    {
        "format format_args print println eprint eprintln panic unreachable todo unimplemented": 0,
        "write writeln assert debug_assert": 1,
        "assert_eq assert_ne debug_assert_eq debug_assert_ne": 2,
    }
)
_EXPRESSIONS = words("vec dbg matches addr_of addr_of_mut pin ready r#try") | FORMATTING.keys()
# Those of the crates log, tracing and anyhow. Not all their arguments are expressions.
_LOGGING = words("trace debug info warn error anyhow bail ensure")
_BEFORE_OPERAND = re.compile(rb"\}(?=\s*+(?://[^\n]*+\s*+)*+[(\[*&|-])")
_MACRO = re.compile(rb"!(?=\s*[(\[])")
_PLACEHOLDER = re.compile(rb"\\u\{\w*\}|\\.|\{\{|\{([^{}]*)\}")
_RAW_PLACEHOLDER = re.compile(rb"\{\{|\{([^{}]*)\}")
_CAPTURE = re.compile(
    rb"\A(?!\d)[\w\x80-\xff]+(?=\s*(?::|\Z))|(?<![A-Za-z_\x80-\xff])(?!\d)[\w\x80-\xff]++(?=\$)"
)
_TEXT = ("line_comment", "block_comment", "doc_comment", "string_content", "char_literal")
_PRIMITIVE = rb"(?:[iu](?:8|16|32|64|128|size)|f32|f64|bool|char|str)"
_REJECTED: dict[bytes, Change] = {
    rb"\b(safe)\s+(?:fn|static)\b": hide,
    rb"\b(unsafe)\s+(?:static\b|extern\s*(?:\"\w+\"\s*)?\{)": hide,
    rb"\b(try)\s*!": read_as(b"r#try"),
    rb"\b(try)\s*\{": read_as(b"unsafe"),
    rb"\b(" + _PRIMITIVE + rb")!\s*[(\[{]": read_as(b"name"),
    rb"\bdyn\s+('\w+\s*\+)": hide,
    rb"\bstruct\s+\w+(?:<[^;{}()]*>)?\s+(where\b[^;{}]*);": hide,
    rb"(?:\bwhere|,)\s*(\(\))\s*:[^:]": read_as(b"Unit"),
    rb"((?:~\s*const\b|\[const\]))\s*\w": hide,
    rb"\bimpl\b(?:\s*<[^;{}]{0,300}>)?\s+(const)\b": hide,
    rb"(\.\.)\s*\}\s*=[^=>]": hide,
    rb"<(raw)>": read_as(b"name"),
    rb"\b(box)\s+[\w(]": hide,
}
_LOOSE_TOKEN = re.compile(rb"~|\$(?![\w(])")
_ATTRIBUTE = re.compile(rb"[{,]\s*(#\[[^\[\]]*\])")


def repairs(root: Node, text: bytes) -> Iterator[Fix]:
    fixes = list(matching(text, _REJECTED))
    for match in (*_LOOSE_TOKEN.finditer(text), *_ATTRIBUTE.finditer(text)):
        start, end = match.span(match.lastindex or 0)
        token = token_at(root, start)
        if token.is_error or (token.parent and token.parent.is_error):
            fixes.append(hide(text, start, end))
    return (fix for fix in fixes if fix and token_at(root, fix[0].start).type not in _TEXT)


def corrections(root: Node, text: bytes) -> Iterator[Fix]:
    yield from _statement_ends(root, text)
    yield from _macros(root, text)


def _statement_ends(root: Node, text: bytes) -> Iterator[Fix]:
    """A macro in braces that begins a statement is all of it, so `m! {} *p = 1` is no product."""
    for match in _BEFORE_OPERAND.finditer(text):
        tokens = token_at(root, match.start()).parent
        macro = outer = tokens and tokens.parent
        if not macro or macro.type != "macro_invocation":
            continue
        while outer and outer.type != "block" and outer.start_byte == macro.start_byte:
            outer = outer.parent
        if outer and outer.type == "block" and macro.parent != outer:
            yield [insert(match.end(), b";")]


def _macros(root: Node, text: bytes) -> Iterator[Fix]:
    """A standard macro is read as a call, and each variable in a format string as an argument of it."""
    parsed: set[int] = set()  # the token trees that become expressions, and those within them
    for match in _MACRO.finditer(text):
        mark = token_at(root, match.start())
        holder = mark.parent
        if (
            mark.type != "!"
            or not holder
            or not (holder.type == "macro_invocation" or _is_within(holder, parsed))
        ):
            continue
        before, arguments = mark.prev_sibling, mark.next_sibling
        while arguments and arguments.is_extra:
            arguments = arguments.next_sibling
        if not before or not arguments or arguments.type != "token_tree":
            continue
        name = text[before.start_byte : before.end_byte].rpartition(b":")[2].decode(errors="replace")
        if name in _EXPRESSIONS:
            parsed.add(arguments.id)
            yield _as_call(name, mark, arguments, text)
        elif name in _LOGGING:
            parts = _split(arguments)
            yield _captures(next((part for part in parts if _is_string(part)), []), parts, text)


def _is_within(tokens: Node | None, parsed: set[int]) -> bool:
    """Whether a token tree is part of an expression, and not of some other macro's arguments."""
    while tokens and tokens.type == "token_tree":
        if tokens.id in parsed:
            return True
        mark = tokens.prev_sibling
        if mark and mark.type == "!" and (name := mark.prev_sibling) and name.type == "identifier":
            return False
        tokens = tokens.parent
    return False


def _split(arguments: Node) -> list[list[Node]]:
    """The tokens between commas."""
    parts: list[list[Node]] = [[]]
    for token in arguments.children[1:-1]:
        if token.type == ",":
            parts.append([])
        elif not token.is_extra:
            parts[-1].append(token)
    return parts


def _as_call(name: str, mark: Node, arguments: Node, text: bytes) -> Fix:
    start, end = arguments.start_byte, arguments.end_byte
    patches = [Patch(mark.start_byte, mark.end_byte, b"/**/", "macro_invocation")]
    if name == "vec":
        if text[start : start + 1] == b"(":
            patches += [Patch(start, start + 1, b"["), Patch(end - 1, end, b"]")]
        return [*patches, *enclose(start, end)]
    patches += [Patch(start, start + 1, b"("), Patch(end - 1, end, b")")]
    parts = _split(arguments)
    if name == "matches":
        return [*patches, *_as_match(arguments, parts)]
    if name in FORMATTING:
        # A comma between type arguments moves the string, but no other argument is a string alone.
        later = (part for part in parts[FORMATTING[name] :] if _is_string(part))
        patches += _captures(next(later, []), parts, text)
    return patches


def _as_match(arguments: Node, parts: list[list[Node]]) -> Fix:
    """`matches!(a, P if g)` is read as `match a { P if g => 0 }`."""
    comma = next((token for token in arguments.children if token.type == ","), None)
    if not comma or not parts[0] or not parts[1]:
        return []
    last = next(part for part in reversed(parts) if part)[-1]
    return [
        *enclose(parts[0][0].start_byte, parts[0][-1].end_byte, b"match (", b")"),
        Patch(comma.start_byte, comma.end_byte, b"{"),
        insert(last.end_byte, b"=>0}"),
    ]


def _is_string(part: list[Node]) -> bool:
    return len(part) == 1 and part[0].type in ("string_literal", "raw_string_literal")


def _captures(string: list[Node], parts: list[list[Node]], text: bytes) -> Fix:
    """The string is closed before each variable that it names, and opened again after it."""
    if not string:
        return []
    start, end = string[0].start_byte, string[0].end_byte
    opening = text[start : text.index(b'"', start) + 1]
    closing = b'"' + b"#" * opening.count(b"#")
    given = {part[0].text for part in parts if len(part) > 2 and part[1].type == "="}
    patches: list[Patch] = []
    for placeholder in (_PLACEHOLDER if opening == b'"' else _RAW_PLACEHOLDER).finditer(text, start, end):
        for name in _CAPTURE.finditer(placeholder[1] or b""):
            if name[0] not in given:
                first = placeholder.start(1) + name.start()
                patches += enclose(first, first + len(name[0]), closing + b",", b"," + opening)
    return patches
