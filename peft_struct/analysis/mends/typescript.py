"""TypeScript that its grammar rejects or misreads."""

import re
from collections.abc import Iterator

from tree_sitter import Node

from peft_struct.analysis.mends import javascript
from peft_struct.analysis.mends.javascript import GAP
from peft_struct.analysis.patches import (
    Change,
    Fix,
    Patch,
    append,
    enclose,
    hide,
    matching,
    read_as,
    token_at,
)

_MODULE = rb"\(\s*['\"][^'\"\n]*['\"]\s*\)"
_GENERIC_CALL = rb"<%s(?:const\s+)?[\w$]+\s*(?:[,=]|>\s*\(|extends\b)" % GAP
_REJECTED: dict[bytes, Change] = {
    rb"[<,]%s(in\s+out|in|out)(?=\s+(?!extends\b)[\w$]+\s*(?:[,>=]|extends\b))" % GAP: hide,
    rb"\bexport\s+(type)\s*\*": hide,
    rb"\babstract\s+(override)\b": hide,
    rb"\bexport\s+default\s+(abstract)\s+class\s*(?:[{<]|extends\b)": hide,
    rb"\bfor\s*(?:await\s*)?\(%s((?:await\s+)?using)\s+[\w$]+\s+of\b" % GAP: read_as(b"const"),
    rb"\b(import\s*%s)(?=(?:\s*\.\s*[\w$]+)*\s*[<>\[&|])" % _MODULE: read_as(b"Module"),  # as a type
    rb"(\\.)\$\{infer\b": lambda text, start, end: [Patch(start, end, b"_")],  # an escape in a template type
    # Names that the grammar takes for keywords
    rb"\b(using|unique|abstract)(?=\s*(?:[.,;:)=]|\?:))": read_as(b"name"),
    rb"[\[(,]%s(any|boolean|number|object|string|symbol)(?:\??:|\)\s*=>)" % GAP: read_as(b"name"),
    # A member of a type that follows one with no semicolon
    rb"([\w$>\])}'\"])(?<!=>)[ \t]*\r?\n%s(?:in\w*\??:|%s)" % (GAP, _GENERIC_CALL): append(b";"),
}
_USING = re.compile(rb"using(?=[ \t]+[\w$]+\s*[=:])")
_POSTFIX = re.compile(rb">(?=\s*[(`])|!(?=\s*[.\[(?])")
_OPERATIONS = ("await_expression", "binary_expression", "unary_expression")


def repairs(root: Node, text: bytes) -> Iterator[Fix]:
    yield from javascript.repairs(root, text)
    yield from javascript.in_code(root, matching(text, _REJECTED))


def corrections(root: Node, text: bytes) -> Iterator[Fix]:
    yield from javascript.corrections(root, text)
    yield from _declarations(root, text)
    yield from _operands(root, text)


def _declarations(root: Node, text: bytes) -> Iterator[Fix]:
    """`using r = f()` is read as an assignment."""
    for match in _USING.finditer(text):
        token = token_at(root, match.start())
        if token.type == "using" and token.parent:
            outer = token.parent.parent
            start = outer.start_byte if outer and outer.type == "await_expression" else match.start()
            yield read_as(b"const")(text, start, match.end())


def _operands(root: Node, text: bytes) -> Iterator[Fix]:
    """`a && b!.c` is read as `(a && b)!.c`, and `await f<T>(x)` as `(await f)<T>(x)`."""
    for match in _POSTFIX.finditer(text):
        whole = token_at(root, match.start()).parent
        whole = whole.parent if whole and whole.type == "type_arguments" else whole
        if whole and whole.type in ("call_expression", "non_null_expression"):
            operand = first = whole.children[0]
            while operand.type in _OPERATIONS:
                operand = operand.children[-1]
            if operand != first:
                yield enclose(operand.start_byte, whole.end_byte)
