"""JavaScript that its grammar rejects or misreads. TypeScript's grammar has the same faults."""

import re
from collections.abc import Iterable, Iterator

from tree_sitter import Node

from peft_struct.analysis.patches import Change, Fix, Patch, hide, insert, matching, read_as, token_at

GAP = rb"(?:\s|//[^\n]*|/\*(?:[^*]|\*(?!/))*+\*/)*+"
"""White space and comments."""
_TEXT = ("comment", "string_fragment", "jsx_text", "regex_pattern")
_REJECTED: dict[bytes, Change] = {
    rb"\bimport\s+(defer(?=\s*\*)|source(?=\s+[\w$]+\s+from\b))": hide,
    rb"\bexport\b[^;'\"]{0,2000}?\bfrom\s*['\"][^'\"\n]*['\"]\s*(with\s*\{[^{}]*\})": hide,
    rb"\b(?:static|override|abstract)[ \t]+(accessor)[ \t]+[\w$#]": hide,
    rb"\b(accessor)[ \t]+(?!(?:in|of|as|instanceof|satisfies|from)\b)[\w$#]": read_as(b"static"),
}
_AMPERSAND = re.compile(rb"&(?!#?\w+;)")
_BETWEEN_TAGS = re.compile(rb"\r(?<=[>}]\r)\n\s*+(?=[<{])")
_BEFORE_BRACKET = re.compile(rb"\}(?=[ \t]*+(?://[^\n]*+)?\r?\n\s*+[(\[`])")
_DECLARED_KEYWORD = re.compile(rb"(?:var|[(,])%s(await|yield)\s*+[,;=)]" % GAP)
_FUNCTIONS = ("function_declaration", "function_expression", "method_definition", "arrow_function")
_LET_ALONE = re.compile(rb"let(?=[ \t]*(?://[^\n]*)?\r?\n\s*[\w$\[{/])")


def in_code(root: Node, fixes: Iterable[Fix]) -> Iterator[Fix]:
    """Those that do not begin in a comment or a string."""
    return (fix for fix in fixes if fix and token_at(root, fix[0].start).type not in _TEXT)


def repairs(root: Node, text: bytes) -> Iterator[Fix]:
    yield from in_code(root, matching(text, _REJECTED))
    # In JSX, an `&` that begins no entity is text.
    for match in _AMPERSAND.finditer(text) if b"</" in text or b"/>" in text else ():
        token = token_at(root, match.start())
        error = token if token.is_error else token.parent
        if error and error.is_error:
            yield [Patch(*match.span(), b"_")]


def corrections(root: Node, text: bytes) -> Iterator[Fix]:
    yield from _line_breaks(root, text)
    yield from _keywords_as_names(root, text)


def _keywords_as_names(root: Node, text: bytes) -> Iterator[Fix]:
    """A script may declare `await` for use outside async functions, and `yield` outside generators."""
    if b"await" not in text and b"yield" not in text:
        return
    for word in {match[1] for match in _DECLARED_KEYWORD.finditer(text)}:
        for match in re.finditer(rb"(?<![\w$.])%s(?![\w$])" % word, text):
            function = token = token_at(root, match.start())
            while function.parent and function.type not in _FUNCTIONS and "generator" not in function.type:
                function = function.parent
            mark = "async" if word == b"await" else "*"
            if token.type == word.decode() and all(child.type != mark for child in function.children):
                yield [Patch(*match.span(), b"name")]


def _line_breaks(root: Node, text: bytes) -> Iterator[Fix]:
    # One after an arrow function's body ends the statement, whatever follows.
    for match in _BEFORE_BRACKET.finditer(text):
        body = token_at(root, match.start()).parent
        arrow = body and body.type == "statement_block" and body.parent
        outer = arrow and arrow.type == "arrow_function" and arrow.parent
        if outer and outer.type in ("call_expression", "subscript_expression") and outer.children[0] == arrow:
            yield [insert(match.end(), b";")]
    # In JSX, a Windows line end between tags is no text.
    for match in _BETWEEN_TAGS.finditer(text):
        if token_at(root, match.start()).type == "jsx_text":
            yield [Patch(*match.span(), b"\n")]
    # One after `let` ends nothing.
    for match in _LET_ALONE.finditer(text):
        token = token_at(root, match.start())
        is_statement = token.parent and token.parent.type == "expression_statement"
        if is_statement and (token.start_byte, token.end_byte) == match.span():
            yield [Patch(*match.span(), b"const")]
