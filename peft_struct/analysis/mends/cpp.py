"""C++ that its grammar rejects, or misreads for not knowing which names are types and templates."""

import re
from collections.abc import Iterator

from tree_sitter import Node

from peft_struct.analysis.mends import c
from peft_struct.analysis.mends.c_text import code_only, is_variable, near_errors, pattern, patterns
from peft_struct.analysis.patches import (
    Fix,
    Patch,
    append,
    enclose,
    hide,
    insert,
    matching,
    read_as,
    token_at,
)


def _as_braces(text: bytes, start: int, end: int) -> Fix:
    """A variable's arguments, written so that they can be nothing else."""
    return [Patch(start, start + 1, b"{", "argument_list"), Patch(end - 1, end, b"}")]


def _as_operator(text: bytes, start: int, end: int) -> Fix:
    return [Patch(start, end, b"%")]


def _as_condition(text: bytes, start: int, end: int) -> Fix:
    return [*enclose(start, end), *read_as(b"true")(text, start, end)]


_REJECTED = patterns(
    {
        # C++20 and later
        rb"\bif\s*+((?:!\s*+|not\s++)?consteval)\b": _as_condition,
        rb"\(\s*+(this)\s++\w": read_as(b"const"),
        rb"\b(export)\s++(?!module\b|import\b)[\w{]": hide,
        rb"(\])\s*+(?:mutable|constexpr|consteval|noexcept|->[\w\s:<>]{1,80}\{)": append(b"()"),
        rb"[\])]\s*+(static)\s*+(?:\{|->|noexcept|constexpr)": hide,
        rb"(?:\*|\[(?:\s*+\w++\s*+,)*+)\s*+(\.\.\.)\s*+\w": hide,
        # Older
        rb"(=)\s*+\{[^{};]{0,200}\}\s*+[,)]": append(b" T"),  # a parameter's default
        rb"[?:]\s*+(throw)\s++[^\s;]": read_as(b"co_await", "throw_expression"),
        rb"(->\*)": _as_operator,
        rb"[^\w\s]\s*+(unsigned|signed|long|short)\s*+[({]": read_as(b"int"),
        rb"\bnew\s[\w\s:<>,]{1,200}?(\*[\s*]*+)\[": hide,
        rb"\bnew\s++(const)\b": hide,
        rb"\(\s*+(\w++\s*+=(?!=)(?:[^(){},;]|<BRACKETS>)++),": lambda text, start, end: enclose(start, end),
        rb"""(?x) [;{}] \s*+ (?!<KEYWORD>) \w[\w\s:<>,]{0,200}+ [*&][\s*]*+ \w++ \s*+
        (?= [^;=]{0,200}? (?: \w\.\w | -> | " | \(\) | [(,]\s*+\d | \bnew\b ))
        (<BRACKETS>) \s*+ ;""": _as_braces,
        # Macros: Qt's, one that is a declaration, one before a constructor, and one after a member's name
        rb"<START>(Q_OBJECT|Q_GADGET|signals\s*+:|Q_SIGNALS\s*+:|emit(?=\s++\w))": hide,
        rb"\b(?:public|protected|private)\s++(slots|Q_SLOTS)\s*+:": hide,
        rb"\n(<MACRO><BRACKETS>)(?=[ \t\r]*+\n\s*+[^\s{:;])": append(b";"),
        rb"(<ATTRIBUTE>)\s++(?:~\w|(\w++)::~?\2\b)": read_as(b"inline"),
        rb"[\w>*&]\s++(?!<KEYWORD>)[a-z_]\w*+(?:\[[\w:]*+\])?\s++(<MACRO><BRACKETS>)\s*+[;={]": hide,
    }
)
_EXPORTED = patterns(
    {
        rb"""(?x) (?:class|struct|union) \s++ (<ATTRIBUTE>) \s++ (?!final\b) [A-Za-z_][\w:]*+ \s*+
        (?:final\s*+)? (?: : | \{ (?= [^{};]*+; | \s*+\w++\s*+: | \s*+(?:enum|struct|class|union)\b
        | [^{};\[]{0,300}\)[\s\w]*+\{ ))""": hide,
    }
)
_MEMBER_POINTERS = {
    rb"(\.\*)(?<!\d\.\*)\s*+[A-Za-z_(]": _as_operator,
    rb"[(\s]((?:\w++(?:<[\w\s,]*+>)?::)++)\*": hide,
}
_MODULE = re.compile(
    rb"(?m)^(?:export[ \t]++)?(?:module|import)\b[ \t]*+(?:[\w.:]*+|<[\w./]++>|\"++)[ \t]*+;"
)
_OPENING = re.compile(
    pattern(
        rb"""(?x) [\s*&] (?<=[\w>,][\s*&]) (?<!return\s) [\s*&]*+ (?:\w++|\[[\w\s,]++\]) \s*+
        (?= (\() (?!\s*+(?:\)|const\b|\w++\s++\w)) ) (?= <BRACKETS> \s*+ [;,] )"""
    )
)
_COMPARISON = re.compile(
    rb"<(?=[^;{}<>]{0,300}?(?:(?:&&|\|\||\?)[^;{}<>]{0,300}+>|,[^;{}<>]{0,300}+>\s*+\())"
)
_TWO_COMPARISONS = re.compile(rb"<(?=[^;{}<>,]{0,300}+,[^;{}<>]{0,300}+>)")
_PURE = re.compile(rb"(\)\s*+=)\s*+(0)\s*+;")
_BLOCKS = ("compound_statement", "case_statement", "labeled_statement", "init_statement", "for_statement")
_WRITTEN_AS_TYPES = (
    "primitive_type",
    "sized_type_specifier",
    "placeholder_type_specifier",
    "struct_specifier",
    "decltype",
)


def repairs(root: Node, text: bytes) -> Iterator[Fix]:
    yield from near_errors(root, text, _REJECTED)
    yield from c.shared_repairs(root, text)
    yield from _comparisons(root, code_only(text), _TWO_COMPARISONS)  # `f(x < y, a > b)`


def heads(root: Node, text: bytes) -> Iterator[Fix]:
    """Misread with or without an error: `class API A {` is no function, and `import a;` no variable."""
    code = code_only(text)
    if b"class" in code or b"struct" in code or b"union" in code:
        yield from matching(code, _EXPORTED)
    yield from matching(code, _MEMBER_POINTERS) if b"::*" in code or b".*" in code else ()
    if b"module" in code or b"import" in code:
        yield from (hide(text, *match.span()) for match in _MODULE.finditer(code))


def corrections(root: Node, text: bytes) -> Iterator[Fix]:
    code = code_only(text)
    yield from heads(root, text)
    yield from c.corrections(root, text)
    # `T a(b);` is read as a function, and `T *a(b, 1);` as a product.
    for match in _OPENING.finditer(code):
        arguments = token_at(root, match.start(1)).parent or root
        if arguments.type == "parameter_list":
            statement = _initialised(root, code, arguments)
        else:
            statement = _product(root, code, arguments) if match[0].strip()[:1] in b"*&" else None
        if statement:
            yield [insert(statement.start_byte, b"const "), *_as_braces(text, *arguments.byte_range)]
    # `at(i, j) = 0;` is read as a pure virtual function.
    for match in _PURE.finditer(code):
        clause = token_at(root, match.end(1) - 1).parent
        if clause and clause.type == "pure_virtual_clause" and clause.parent and _is_local(clause.parent):
            yield [Patch(*match.span(2), b"1")]
    # `i < n && j > (k)` is read as a call of the template `i`.
    yield from _comparisons(root, code, _COMPARISON)


def _comparisons(root: Node, code: bytes, opening: re.Pattern[bytes]) -> Iterator[Fix]:
    """A variable before one of these `<` is no template."""
    for match in opening.finditer(code):
        brackets = token_at(root, match.start()).parent
        template = brackets and brackets.parent
        if template and template.type in ("template_function", "template_type"):
            start, end = template.children[0].byte_range
            if is_variable(root, code, code[start:end], start):
                yield enclose(start, end)


def _product(root: Node, code: bytes, arguments: Node) -> Node | None:
    """The statement, if it is `T * a(...);` or `T & a(...);`, which as an expression would do nothing."""
    product = arguments.parent and arguments.parent.parent
    statement = product and product.parent
    if (
        not product
        or not statement
        or (product.type, statement.type) != ("binary_expression", "expression_statement")
    ):
        return None
    left, operator = product.children[:2]
    is_type = left.type in ("identifier", "qualified_identifier", "template_function") and operator.type in (
        "*",
        "&",
    )
    return (
        statement
        if is_type and not is_variable(root, code, code[slice(*left.byte_range)], left.start_byte)
        else None
    )


def _initialised(root: Node, code: bytes, arguments: Node) -> Node | None:
    """The declaration, if these "parameters" are the arguments that a variable is made from."""
    declarator = arguments.parent
    if not declarator or declarator.children[0].type not in ("identifier", "structured_binding_declarator"):
        return None
    declaration = declarator
    while declaration.type.endswith("declarator") and declaration.parent:
        declaration = declaration.parent
    if declaration.type != "declaration" or not declaration.child_by_field_name("type"):
        return None
    head = code[declaration.start_byte : declarator.start_byte].split()
    parts = [
        part
        for part in arguments.children
        if part.type != "comment" and (part.is_named or part.type == "...")
    ]
    if b"extern" in head or head[-1:] == [b"void"] or any(map(_is_parameter, parts)):
        return None
    names = (code[part.start_byte : part.end_byte] for part in parts)
    return (
        declaration
        if _is_local(declaration)
        or any(is_variable(root, code, name, arguments.start_byte) for name in names)
        else None
    )


def _is_local(statement: Node) -> bool:
    holder = statement.parent
    while holder and holder.type.startswith("preproc"):
        holder = holder.parent
    return holder is not None and holder.type in _BLOCKS


def _is_parameter(part: Node) -> bool:
    """Whether it could not be an expression."""
    if part.type != "parameter_declaration":
        return True
    first, declarator = part.children[0], part.child_by_field_name("declarator")
    kind = declarator.type if declarator else ""
    if first.type == "type_qualifier" or kind in (
        "identifier",
        "abstract_pointer_declarator",
        "abstract_reference_declarator",
    ):
        return True
    return first.type in _WRITTEN_AS_TYPES and kind not in (
        "abstract_function_declarator",
        "parenthesized_declarator",
    )
