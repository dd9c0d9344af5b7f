"""What the macros that a C or C++ source defines do to the code around their calls. They are not expanded."""

import re
from typing import NamedTuple

from peft_struct.analysis.syntax import SyntaxTree

_NOT_CODE = re.compile(r'(?s)"(?:\\.|[^"\\])*"|\'(?:\\.|[^\'\\])\'|/\*.*?\*/|\\\r?\n')
_ONCE = re.compile(r"\bwhile\s*\(\s*(?:0|false)\s*\)")
_BREAKABLE = re.compile(r"\b(?:for|while|switch)\b")
_CHOICE = re.compile(r"\b(?:if|for|while|switch)\b|\?|&&|\|\|")
_LAMBDA = re.compile(r"\[[&=]?\]\s*[({]")
_DECLARED = re.compile(r"\w[\s*&]++(\w++)\s*+[=;,]")
_ASSIGNED = re.compile(
    r"(?:\A|[;{},:?(]|\belse|\)(?=\s))\s*+(?:(\w++)|\(\s*+(\w++)\s*+\))\s*+(?:<<|>>|[-+*/%&|^])?=(?!=)"
    r"|(?<![\w.>])(?:(\w++)|\(\s*+(\w++)\s*+\))\s*+(?:\+\+|--)"
    r"|(?:\+\+|--)\s*+(?:(\w++)|\(\s*+(\w++)\s*+\))(?!\s*+(?:[.\[(]|->))"
)


class Macro(NamedTuple):
    assigned: frozenset[int]
    """The places of the arguments that it assigns to."""
    overwritten: frozenset[str]
    """The variables around it that it assigns to by name."""
    jumps: frozenset[str | int]
    """`return`, `break`, `continue`, a label, or the place of an argument that names a label."""
    is_case: bool
    """Whether it begins with a `case` label."""
    is_certain: bool
    """Whether it has no condition, and so does all this whenever it runs."""


def macros_in(tree: SyntaxTree) -> dict[str, Macro]:
    """Those that assign, jump or are a `case`. One with several definitions may do what any does."""
    found: dict[str, Macro] = {}
    for node in (
        tree.of_kind("preproc_def") + tree.of_kind("preproc_function_def") if b"define" in tree.source else ()
    ):
        name, macro = tree.spelling(tree.child(node, "name")), _read(tree, node)
        if (other := found.get(name, macro)) != macro:
            macro = macro._replace(
                assigned=macro.assigned | other.assigned, jumps=macro.jumps | other.jumps, is_certain=False
            )
        found[name] = macro
    return {
        name: macro
        for name, macro in found.items()
        if macro.assigned or macro.overwritten or macro.jumps or macro.is_case
    }


def _read(tree: SyntaxTree, definition: int) -> Macro:
    value = tree.child(definition, "value")
    written = "" if value is None else _NOT_CODE.sub(" ", tree.text(value))
    body = _ONCE.sub("", written)
    places = {
        tree.text(name): place for place, name in enumerate(tree.parts(tree.child(definition, "parameters")))
    }
    assigned = {match[match.lastindex or 0] for match in _ASSIGNED.finditer(body)}
    jumps = {places.get(label, label) for label in re.findall(r"\bgoto\s+(\w+)", body)}
    if not _LAMBDA.search(body):
        keywords = "return" if _BREAKABLE.search(written) else "return|break|continue"
        jumps.update(re.findall(rf"\b(?:{keywords})\b", body))
    return Macro(
        frozenset(places[name] for name in assigned if name in places),
        frozenset(assigned - places.keys() - set(_DECLARED.findall(body))),
        frozenset(jumps),
        body.split()[:1] == ["case"],
        _CHOICE.search(body) is None,
    )
