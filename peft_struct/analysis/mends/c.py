"""C that its grammar rejects, or misreads for not knowing which names are types. C++ shares most of it."""

import re
from collections.abc import Iterable, Iterator
from functools import lru_cache
from itertools import islice

from tree_sitter import Node

from peft_struct.analysis.patches import (
    Change,
    Fix,
    Patch,
    append,
    enclose,
    errors,
    hide,
    insert,
    matching,
    read_as,
    token_at,
    touches,
)

_NOT_CODE = re.compile(
    rb"""(?sx) //(?:[^\n\\]|\\.)*+ | /\*.*?(?:\*/|\Z) | "(?:(?<=R")(\w*)\(.*?(?:\)\1"|\Z)|(?:[^"\\\n]|\\.)*+"?)
    | '(?:[^'\\\n]|\\.[^'\n]{0,8})' | \#[ \t]*(?:define|pragma|include|error)\b(?:[^\n\\]|\\\r?.)*+"""
)
BRACKETS = rb"\((?:[^(){};]|\((?:[^(){};]|\([^(){};]*+\))*+\))*+\)"
_KEYWORD = (
    rb"(?:return|else|case|goto|do|sizeof|new|delete|throw|co_\w+|typedef|struct|union|enum|class|operator)\b"
)
_PRIMITIVE = rb"(?:void|char|short|int|long|float|double|signed|unsigned|bool)\b"
_MACRO = rb"\b(?:[A-Z_][A-Z\d_]{2,}|__\w+)\b"
_NOT_A_MACRO = (
    rb"(?!__(?:attribute|declspec|asm|extension|inline|restrict|int\d|typeof|thread|try|except|finally))"
)
ATTRIBUTE_MACRO = _NOT_A_MACRO + _MACRO + rb"(?:\s*" + BRACKETS + rb")?"
"""Such as `API` and `NONNULL(1)`."""
_SPECIFIER = (
    rb"(?:static|extern|inline|virtual|explicit|constexpr|const|struct|union|enum|class|typedef|template)\b"
)
# A type and then a name, so that a word before them can be no type.
_DECLARED = (
    rb"(?:"
    + _SPECIFIER
    + b"|"
    + _PRIMITIVE
    + rb"|(?!"
    + _KEYWORD
    + rb")\w[\w:]*+(?:<[^;{}()]{0,200}>)?[\s*&]++[\w(~])"
)

_SHARED: dict[bytes, Change] = {
    rb"\w\s*(:)\s*\}": append(b";"),
    rb"\bcase\b[^:;{}]{1,80}?(\.\.\.)": read_as(b"-"),
    rb"\b(goto\s*\*)": read_as(b"return", "goto_statement"),
    rb"\b(_Complex|__complex__|_Imaginary)\b": hide,
    rb"(#\s*embed)\b": hide,
    rb'"\s*+(' + _MACRO + rb')(?=\s*+[",);])': hide,
    rb"\(\s*+(" + _MACRO + rb")\s*+\*\s*+\w++\s*+\)\s*+\(": hide,
    # Macros that stand for attributes: before a declaration, between its type and name, and after it.
    rb"(?:[;{}:>\n]|\A|\b(?:static|extern|inline|virtual))\s*+("
    + ATTRIBUTE_MACRO
    + rb")(?=\s++"
    + _DECLARED
    + b")": read_as(b"const"),
    rb"(?:\b(?:static|extern|inline)\s++)(?!"
    + _SPECIFIER
    + b"|"
    + _PRIMITIVE
    + rb")(\w++)(?=\s++"
    + _DECLARED
    + b")": read_as(b"const"),
    rb"(?:\b"
    + _PRIMITIVE
    + rb"|\*)\s*+("
    + _NOT_A_MACRO
    + _MACRO
    + rb")(?=\s++\**+\s*+\w++\s*+[(,;)=])": hide,
    rb"(?:\)|\bconst|\bnoexcept)\s*+(" + ATTRIBUTE_MACRO + rb")(?=\s*+[{;:])": lambda text, start, end: (
        hide(text, start, end) if _follows_declarator(text, start) else []
    ),
}
_ONLY_IN_C: dict[bytes, Change] = {
    rb"\b(auto)\s++\w++\s*+=": append(b" int"),
    rb"\benum\b\s*+\w*+\s*+(:\s*+\w[\w\s]{0,40}?)\s*\{": hide,
    rb"\(\s*+(static|register|constexpr|thread_local)\b[^(){};]*+\)\s*+\{": hide,
}
_TYPE_ARGUMENT = re.compile(
    rb"[(,]\s*+((?:const\s++)?(?:(?:struct|union|enum)\s++\w++[\s*]*|(?:"
    + _PRIMITIVE
    + rb"[\s*]*)++|\w++\s*+\*[\s*]*))(?=[,)])"
)
_TYPE_OF = re.compile(rb"(?:typeof(?:_unqual)?(?:__)?|_Atomic|_BitInt)\s*+" + BRACKETS)
_TYPEDEF = re.compile(rb"typedef\b|using\s++(\w++)\s*+=")
_STATEMENT = re.compile(
    rb"(?:[;{}:\n]|\A)\s*+(?!" + _KEYWORD + rb")(?P<type>\w[\w:]*+)(?:"
    rb"(?P<gap>[\s*]*+)\(\s*+(?P<marks>[*&]?+)[\s*]*+(?:const\s++)?(?P<name>\w++)\s*+(?:\[\w*\]\s*+)*+\)\s*+(?P<next>[\[(=;,])"
    rb"|\s*+(?P<operator>\*|&&?)[\s*]*+\w++\s*+[;(])"
)
_NO_CAST = re.compile(rb"\(\s*+(\w++)\s*+\)\s*+&&")
_SCOPES = (
    "compound_statement",
    "function_definition",
    "for_statement",
    "for_range_loop",
    "translation_unit",
    "field_declaration_list",
)
_WORD = re.compile(rb"\w")
_STATEMENT_END = re.compile(rb"[;{}]")
_LOOK_BACK, _MOST_LOOKS, _LONGEST_HEAD = 20_000, 8, 1000


@lru_cache(maxsize=1)
def code_only(text: bytes) -> bytes:
    """Comments and directives are blank, and each literal is a run of quotes."""
    return _NOT_CODE.sub(lambda match: (b" " if match[0][0] in b"/#" else b'"') * len(match[0]), text)


def _statement_start(code: bytes, position: int) -> int:
    first = max(0, position - _LONGEST_HEAD)
    return max(first, *(code.rfind(mark, first, position) + 1 for mark in b";{}"))


def _follows_declarator(code: bytes, position: int) -> bool:
    """Whether the statement that leads up to `position` is no `if`, loop or expression."""
    opening = code[_statement_start(code, position) : position]
    return not re.search(rb"\b(?:if|while|for|switch|else|return|case)\b|\A[^(]*=|\A\s*\(", opening)


def linkage(root: Node, text: bytes) -> Iterator[Fix]:
    """A header's `extern "C" {` and its `}` each have an `#if` of their own."""
    return matching(
        code_only(text),
        {
            rb'__cplusplus\)?\s*+(extern\s*+"++\s*+\{|\};?)\s*+#\s*+endif': lambda code, start, end: hide(
                text, start, end
            )
        },
    )


def shared_repairs(root: Node, text: bytes) -> Iterator[Fix]:
    code = code_only(text)
    # A macro may take a type, as `va_arg` does.
    for match in _TYPE_ARGUMENT.finditer(code):
        holder: Node | None = token_at(root, match.start())
        while holder and (holder.is_error or not holder.is_named):
            holder = holder.parent
        if holder and holder.type == "argument_list" and holder.has_error:
            yield enclose(match.start(1), match.start(1) + len(match[1].rstrip()), b"sizeof(")
    yield from near_errors(root, code, matching(code, _SHARED))


def near_errors(root: Node, code: bytes, fixes: Iterable[Fix]) -> Iterator[Fix]:
    """Those in a statement that has one."""
    spans = [node.byte_range for node in errors(root)]
    for fix in filter(None, fixes):
        end = _STATEMENT_END.search(code, fix[-1].end, fix[-1].end + _LONGEST_HEAD)
        if touches(spans, _statement_start(code, fix[0].start), end.end() if end else fix[-1].end):
            yield fix


def repairs(root: Node, text: bytes) -> Iterator[Fix]:
    yield from matching(code_only(text), _ONLY_IN_C)
    yield from shared_repairs(root, text)


def types_of(root: Node, text: bytes) -> Iterator[Fix]:
    """`typeof(x + 1)` is read as a qualifier, which may hold a type or an expression, of an unwritten type."""
    code = code_only(text)
    for match in _TYPE_OF.finditer(code):
        start = match.start() - 2 * code.endswith(b"__", 0, match.start())
        end = match.start() + len(match[0].partition(b"(")[0].rstrip())
        if not _WORD.match(code[start - 1 : start]):
            yield [Patch(start, end, b"alignas", "typeof_specifier"), insert(match.end(), b" int ")]


def corrections(root: Node, text: bytes) -> Iterator[Fix]:
    code = code_only(text)
    yield from types_of(root, text)
    for match in _NO_CAST.finditer(code):
        if (
            token_at(root, match.start(1)).type == "type_identifier"
            and _parent(token_at(root, match.start())) == "cast_expression"
        ):
            yield enclose(*match.span(1))
    types = None
    for match in _STATEMENT.finditer(code):
        start = match.start("type")
        statement = _statement_from(token_at(root, start))
        if statement is None:
            continue
        if statement.type == "declaration":
            if match["operator"] and _is_expression(root, code, match, statement):
                yield enclose(start, statement.children[-2].end_byte)
            continue
        types = _typedefs(root, code) if types is None else types
        if _is_declaration(root, code, match, types):
            yield [insert(start, b"const ")]


def _parent(node: Node) -> str:
    return node.parent.type if node.parent else ""


def _statement_from(token: Node) -> Node | None:
    """The declaration or expression statement that begins with this token."""
    node: Node | None = token
    while node and node.start_byte == token.start_byte:
        if node.type in ("declaration", "expression_statement"):
            return None if node.has_error else node
        node = node.parent
    return None


def _typedefs(root: Node, code: bytes) -> set[bytes]:
    names = set()
    for match in _TYPEDEF.finditer(code):
        names.add(match[1])
        if definition := token_at(root, match.start()).parent:
            for declarator in definition.children_by_field_name("declarator"):
                names.update(re.findall(rb"\w+", code[declarator.start_byte : declarator.end_byte])[:1])
    return names


def _is_expression(root: Node, code: bytes, match: re.Match[bytes], declaration: Node) -> bool:
    """As `archive & x;` is, since a reference needs a value, and `a * b;` where `a` is a variable."""
    if _parent(declaration) not in ("compound_statement", "case_statement"):
        return False
    is_unbound = match["operator"] != b"*" and match[0].endswith(b";")
    return is_unbound or is_variable(root, code, match["type"], match.start("type"))


def _is_declaration(root: Node, code: bytes, match: re.Match[bytes], types: set[bytes]) -> bool:
    """Whether `T (*p)[3] = v;`, `T (p);` or `T *(*p)(void);` declares `p`."""
    start = match.start("type")
    if match["operator"]:
        return False
    if b"*" in match["gap"]:
        return not is_variable(root, code, match["type"], start)
    if match["type"] in types or re.fullmatch(_PRIMITIVE, match["type"]):
        return bool(match["marks"]) or match["next"] in b"=;"
    # The type is declared elsewhere. A call would be written with no space, and of a variable.
    is_spaced = bool(match["marks"] and match["gap"]) and match["next"] in b"[(="
    return is_spaced and not is_variable(root, code, match["name"], start)


def _earlier(code: bytes, name: bytes, position: int) -> Iterator[int]:
    """Where a word stands before `position`, the nearest first."""
    first = max(0, position - _LOOK_BACK)
    while (position := code.rfind(name, first, position)) >= 0:
        end = position + len(name)
        if not _WORD.search(code[position - 1 : position] + code[end : end + 1]):
            yield position


def is_variable(root: Node, code: bytes, name: bytes, position: int) -> bool:
    """Whether, of the name's last few occurrences, one declares a variable that is seen at `position`."""
    for found in islice(_earlier(code, name, position), _MOST_LOOKS):
        token = token_at(root, found)
        holder = token.parent or root
        if (
            token.type in ("type_identifier", "primitive_type")
            and b"&" not in code[token.end_byte : token.end_byte + 2]
        ):
            break
        declares = (
            token in holder.children_by_field_name("declarator") or holder.type == "reference_declarator"
        )
        if declares and holder.type != "function_declarator":
            while holder.parent and holder.type not in _SCOPES:
                holder = holder.parent
            if holder.end_byte > position:
                return True
    return False
