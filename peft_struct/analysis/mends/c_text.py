"""Searching the text of C and C++ for the places that need a patch."""

import re
from collections.abc import Iterator, Mapping
from functools import lru_cache
from itertools import islice

from tree_sitter import Node

from peft_struct.analysis.patches import Change, Fix, errors, token_at

_NOT_CODE = re.compile(
    rb"""(?sx) //(?:[^\n\\]++|\\.)*+ | /\*.*?(?:\*/|\Z)
    | "(?:(?<=R")(\w*)\(.*?(?:\)\1"|\Z) | (?:[^"\\\n]++|\\.)*+"?) | '(?:[^'\\\n]|\\.[^'\n]{0,8})'
    | \#[ \t]*(?:define|pragma|include|error)\b(?:[^\n\\]++|\\\r?.)*+"""
)
_PARTS = {
    b"START": rb"[;{}:\n](?:(?<!\n)\s*+|[ \t]*+)",
    b"BRACKETS": rb"\((?:[^(){};]|\((?:[^(){};]|\([^(){};]*+\))*+\))*+\)",
    b"KEYWORD": rb"(?:return|else|case|goto|do|sizeof|new|delete|throw|co_\w+|typedef|operator|<TAG>)\b",
    b"TAG": rb"(?:struct|union|enum|class)\b",
    b"PRIMITIVE": rb"(?:void|char|short|int|long|float|double|signed|unsigned|bool)\b",
    b"SPECIFIER": rb"(?:static|extern|inline|virtual|explicit|constexpr|const|typedef|template|<TAG>)\b",
    b"QUALIFIER": rb"(?:volatile|register|mutable|friend|auto|const\w+|thread_local|noreturn|export|this)\b",
    b"BUILT_IN": rb"__(?:attribute|declspec|asm|extension|inline|restrict|int\d|typeof|thr|try|except|fin)",
    b"MACRO": rb"\b(?!<BUILT_IN>)(?:[A-Z_][A-Z\d_]{2,}|__\w+)\b",
    b"ATTRIBUTE": rb"<MACRO>(?:\s*<BRACKETS>)?",  # such as `API` and `NONNULL(1)`
    # A type and then a name, so that a word before them can be no type.
    b"DECLARED": rb"(?:<SPECIFIER>|<PRIMITIVE>|(?!<KEYWORD>)\w[\w:]*+(?:<[^;{}()]{0,200}>)?[\s*&]++[\w(~])",
}
_WORD = re.compile(rb"\w")
_STATEMENT_END = re.compile(rb"[;{}]|\Z")
_SCOPES = (
    "compound_statement",
    "function_definition",
    "for_statement",
    "for_range_loop",
    "field_declaration_list",
)
_LOOK_BACK, _MOST_LOOKS, _LONGEST_HEAD = 20_000, 8, 1000


def pattern(written: bytes) -> bytes:
    """A regular expression, in which `<MACRO>` and the like stand for their parts."""
    return re.sub(rb"<([A-Z_]+)>", lambda name: pattern(_PARTS[name[1]]), written)


def patterns(changes: Mapping[bytes, Change]) -> dict[bytes, Change]:
    return {pattern(written): change for written, change in changes.items()}


@lru_cache(maxsize=1)
def code_only(text: bytes) -> bytes:
    """Comments and directives are blank, and each literal is a run of quotes."""
    return _NOT_CODE.sub(lambda match: (b" " if match[0][0] in b"/#" else b'"') * len(match[0]), text)


def statement_start(code: bytes, position: int) -> int:
    first = max(0, position - _LONGEST_HEAD)
    return max(first, *(code.rfind(mark, first, position) + 1 for mark in b";{}"))


def faulty_statements(root: Node, code: bytes) -> list[list[int]]:
    """The spans of those with an error, and of the next two, before which the parser may make up a `;`."""
    spans: list[list[int]] = []
    for node in errors(root):
        start, end = max(0, statement_start(code, node.start_byte) - 1), node.end_byte
        for _ in range(3):
            end = mark.end() if (mark := _STATEMENT_END.search(code, end, end + _LONGEST_HEAD)) else end
        if spans and start <= spans[-1][1]:
            spans[-1][1] = max(spans[-1][1], end)
        else:
            spans.append([start, end])
    return spans


def near_errors(root: Node, text: bytes, changes: Mapping[bytes, Change]) -> Iterator[Fix]:
    """For each match in a statement with an error, the pattern's change to its first group."""
    code = code_only(text)
    spans = faulty_statements(root, code)
    for written, change in changes.items():
        search = re.compile(written).finditer
        for start, end in spans:
            yield from (change(code, *match.span(1)) for match in search(code, start, end))


def _earlier(code: bytes, name: bytes, position: int) -> Iterator[int]:
    """Where a word stands before `position`, the nearest first."""
    first = max(0, position - _LOOK_BACK)
    while name and (position := code.rfind(name, first, position)) >= 0:
        end = position + len(name)
        if not _WORD.search(code[position - 1 : position] + code[end : end + 1]):
            yield position


def is_variable(root: Node, code: bytes, name: bytes, position: int) -> bool:
    """Whether, of the name's last few occurrences, one declares a variable that is seen at `position`."""
    for found in islice(_earlier(code, name, position), _MOST_LOOKS):
        token = token_at(root, found)
        # `archive & x;` is read as a declaration too.
        if token.type.endswith(("type_identifier", "_type")) and b"&" not in code[found : token.end_byte + 2]:
            break
        holder = token.parent or root
        declares = (
            token in holder.children_by_field_name("declarator") or holder.type == "reference_declarator"
        )
        if declares and holder.type != "function_declarator":
            while holder.type not in _SCOPES and holder.parent:
                holder = holder.parent
            if holder.end_byte > position:
                return True
    return False
