"""C that its grammar rejects, or misreads for not knowing which names are types. C++ shares most of it."""

import re
from collections.abc import Iterator

from tree_sitter import Node

from peft_struct.analysis.mends.c_text import (
    code_only,
    faulty_statements,
    is_variable,
    near_errors,
    pattern,
    patterns,
    statement_start,
)
from peft_struct.analysis.patches import Fix, Patch, append, enclose, hide, insert, read_as, token_at


def _hide_after_declarator(code: bytes, start: int, end: int) -> Fix:
    """Unless the bracket before it is that of an `if`, a loop or a cast."""
    opening = code[statement_start(code, start) : start]
    is_code = re.search(rb"\b(?:if|while|for|switch|else|return|case)\b|\A[^(]*=|\A\s*\(", opening)
    return [] if is_code else hide(code, start, end)


_REJECTED = patterns(
    {
        rb"\w\s*+(:)\s*+\}": append(b";"),  # a label at a block's end
        rb"\bcase\b[^:;{}]{1,80}?(\.\.\.)": read_as(b"-"),
        rb"\b(goto\s*+\*)": read_as(b"return", "goto_statement"),
        rb"\b(_Complex|__complex__|_Imaginary)\b": hide,
        rb"(#\s*+embed)\b": hide,
        rb'"\s*+(<MACRO>|(?:PRI|SCN)\w++)(?=\s*+[",);])': hide,  # "%" PRId64
        # Macros for attributes: before a declaration, between its type and name, and after it.
        rb"""(?x) (?: <START> | \A\s*+ | >\s*+ | \b(?:static|extern|inline|virtual|friend)\s++ )
        (<ATTRIBUTE>) (?= \s++ <DECLARED> )""": read_as(b"const"),
        rb"\b(?:static|extern|inline)\s++(?!<SPECIFIER>|<PRIMITIVE>)(\w++)(?=\s++<DECLARED>)": read_as(
            b"const"
        ),
        rb"(?:\b<PRIMITIVE>|\*)\s*+(<MACRO>)(?=\s++\**+\s*+\w++\s*+[(,;)=])": hide,
        rb"\b(?!<SPECIFIER>|<PRIMITIVE>|<KEYWORD>|<QUALIFIER>|_)(\w++)(?<!\d)[ \t]++<PRIMITIVE>": read_as(
            b"const"
        ),
        rb"\(\s*+(<MACRO>)\s*+\*\s*+\w++\s*+\)\s*+\(": hide,
        rb"""(?x) (?: \) | \bconst | \bnoexcept ) \s*+ (<ATTRIBUTE>)
        (?= \s*+ (?: [{;:] | =\s*+(?:default|delete)\b ))""": _hide_after_declarator,
    }
)
_C23 = {
    rb"\b(auto)\s++\w++\s*+=": append(b" int"),
    rb"\benum\b\s*+\w*+\s*+(:\s*+\w[\w\s]{0,40}?)\s*\{": hide,
    rb"\(\s*+(static|register|constexpr|thread_local)\b[^(){};]*+\)\s*+\{": hide,
}
_OLD_STYLE = re.compile(rb"(\*[\s*]{0,80}+)\w++\s*+\([\w\s,]++\)\s*+\w[^(){}]{1,400};\s*+\{")
_MACRO_TEXT = re.compile(rb"#[ \t]*+define[ \t]++\w++(?:\([^)]*+\))?((?:[^\n\\]++|\\\r?\n|\\)*+)")
_INNER_COMMENT = re.compile(rb"/\*(?=[^\n]{0,200}?\*/[ \t]*+\S)")
_LINKAGE = re.compile(rb'__cplusplus\)?\s*+(extern\s*+"++\s*+\{|\};?)\s*+#\s*+endif')
_TYPE_ARGUMENT = re.compile(
    pattern(rb"[(,]\s*+((?:const\s++)?(?:<TAG>\s*+\w++|(?:<PRIMITIVE>\s*+)++|\w++\s*+\*)[\s*]*+)(?=[,)])")
)
_TYPE_OF = re.compile(pattern(rb"\b((?:__)?typeof(?:_unqual)?(?:__)?|_Atomic|_BitInt)\s*+<BRACKETS>"))
_ALIAS = re.compile(rb"using\s++(\w++)\s*+=")
_AMBIGUOUS = rb"""(?P<type>\w[\w:]*+) (?:
    (?P<gap>[\s*]*+) \( \s*+ (?P<marks>[*&]?+) [\s*]*+ (?:const\s++)? (?P<name>\w++) \s*+
    (?:\[\w*+\]\s*+)*+ \) \s*+ (?=(?P<next>[\[(=;,]))
    | \s*+ (?P<operator>\*|&&?) [\s*]*+ \w++ \s*+ (?=(?P<end>[;(])) )"""
_FIRST, _LATER = (re.compile(pattern(start + _AMBIGUOUS), re.VERBOSE) for start in (rb"\s*+", b"<START>"))
_KEYWORD, _PRIMITIVE = re.compile(pattern(b"<KEYWORD>")), re.compile(pattern(b"<PRIMITIVE>"))
_POSTFIX = re.compile(rb"[!~-](?<!--)[!~\s-]{0,9}+\w[\w.>\[\]-]{0,80}?(?:\+\+|--)")
_PREFIXED = ("unary_expression", "pointer_expression")
_NAMED_FUNCTION = re.compile(rb"\(\s*+(\w++)\s*+\)(?=\s*+\()")
_NO_CAST = re.compile(rb"\(\s*+(\w++)\s*+\)\s*+&&")


def linkage(root: Node, text: bytes) -> Iterator[Fix]:
    """A header's `extern "C" {` and its `}` each have an `#if` of their own."""
    return (hide(text, *match.span(1)) for match in _LINKAGE.finditer(code_only(text)))


def shared_repairs(root: Node, text: bytes) -> Iterator[Fix]:
    code = code_only(text)
    # A macro may take a type, as `va_arg` does.
    for start, end in faulty_statements(root, code):
        for match in _TYPE_ARGUMENT.finditer(code, start, end):
            holder: Node | None = token_at(root, match.start())
            while holder and (holder.is_error or not holder.is_named):
                holder = holder.parent
            if holder and holder.type == "argument_list" and holder.has_error:
                yield enclose(match.start(1), match.start(1) + len(match[1].rstrip()), b"sizeof(")
    # The grammar ends a macro's text at its first comment.
    for macro in _MACRO_TEXT.finditer(text):
        if token_at(root, macro.start()).type == "#define":
            yield [Patch(*mark.span(), b"__") for mark in _INNER_COMMENT.finditer(text, *macro.span(1))]
    yield from near_errors(root, text, _REJECTED)


def repairs(root: Node, text: bytes) -> Iterator[Fix]:
    yield from near_errors(root, text, _C23)
    yield from shared_repairs(root, text)


def old_style(root: Node, text: bytes) -> Iterator[Fix]:
    """`char *f(a) int a; { }` is read as a declaration and a block, for the sake of its `*`."""
    code = code_only(text)
    return (hide(code, *match.span(1)) for match in _OLD_STYLE.finditer(code))


def corrections(root: Node, text: bytes) -> Iterator[Fix]:
    code = code_only(text)
    # `typeof(x + 1)` is read as a qualifier, which may hold a type or an expression, of an unwritten type.
    if b"typeof" in code or b"_Atomic" in code or b"_BitInt" in code:
        for match in _TYPE_OF.finditer(code):
            yield [Patch(*match.span(1), b"alignas", "typeof_specifier"), insert(match.end(), b" int ")]
    # `(p) && q` is read as a cast of the address of an address.
    for match in _NO_CAST.finditer(code):
        is_type = token_at(root, match.start(1)).type == "type_identifier"
        if is_type and _parent(token_at(root, match.start())) == "cast_expression":
            yield enclose(*match.span(1))
    # `!n--` is read as `(!n)--`.
    for match in _POSTFIX.finditer(code):
        update = token_at(root, match.end() - 1).parent
        operand = first = update.children[0] if update and update.type == "update_expression" else root
        while operand.type in _PREFIXED and operand.child_count:
            operand = operand.children[-1]
        if operand != first:
            yield enclose(operand.start_byte, match.end())
    # In the parameter `void (f)(int)`, the name is read as a type.
    for match in _NAMED_FUNCTION.finditer(code):
        name = token_at(root, match.start(1))
        if name.type == "type_identifier" and _parent(name) == "parameter_declaration":
            yield [*hide(code, match.start(), match.start(1)), *hide(code, match.end(1), match.end())]
    yield from _statements(root, code)


def _statements(root: Node, code: bytes) -> Iterator[Fix]:
    """Declarations that are read as expressions, and expressions that are read as declarations."""
    types = _typedefs(root, code)
    for match in filter(None, [_FIRST.match(code), *_LATER.finditer(code)]):
        start = match.start("type")
        if _KEYWORD.fullmatch(match["type"]):
            continue
        if match["operator"]:
            node = _statement_from(root, start, "declaration") if _is_expression(root, code, match) else None
            if node and _parent(node) in ("compound_statement", "case_statement"):
                yield enclose(start, node.children[-2].end_byte)
        elif _is_declaration(root, code, match, types) and _statement_from(
            root, start, "expression_statement"
        ):
            yield [insert(start, b"const ")]


def _parent(node: Node) -> str:
    return node.parent.type if node.parent else ""


def _statement_from(root: Node, start: int, kind: str) -> Node | None:
    """The one of this kind that begins at a byte, if it has no error."""
    node: Node | None = token_at(root, start)
    while node and node.start_byte == start and node.type != kind:
        node = node.parent
    return node if node and node.start_byte == start and not node.has_error else None


def _typedefs(root: Node, code: bytes) -> set[bytes]:
    names = set(_ALIAS.findall(code))
    for match in re.finditer(b"typedef", code):
        if definition := token_at(root, match.start()).parent:
            for declarator in definition.children_by_field_name("declarator"):
                names.update(re.findall(rb"\w+", code[declarator.start_byte : declarator.end_byte])[:1])
    return names


def _is_expression(root: Node, code: bytes, match: re.Match[bytes]) -> bool:
    """As `archive & x;` is, since a reference needs a value, and `a * b;` where `a` is a variable."""
    is_unbound = match["operator"] != b"*" and match["end"] == b";"
    return is_unbound or is_variable(root, code, match["type"], match.start("type"))


def _is_declaration(root: Node, code: bytes, match: re.Match[bytes], types: set[bytes]) -> bool:
    """Whether `T (*p)[3] = v;`, `T (p);` or `T *(*p)(void);` declares `p`."""
    start = match.start("type")
    if b"*" in match["gap"]:
        return not is_variable(root, code, match["type"], start)
    if match["type"] in types or _PRIMITIVE.fullmatch(match["type"]):
        return bool(match["marks"]) or match["next"] in b"=;"
    # The type is declared elsewhere. A call would be written with no space, and of a variable.
    is_spaced = bool(match["marks"] and match["gap"]) and match["next"] in b"[(="
    return is_spaced and not is_variable(root, code, match["name"], start)
