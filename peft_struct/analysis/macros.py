"""What the macros that a C or C++ source defines do to the code around their calls. They are not expanded."""

import re
from typing import NamedTuple

from peft_struct.analysis.syntax import SyntaxTree

_NOT_CODE = re.compile(r'(?s)"(?:\\.|[^"\\])*"|\'(?:\\.|[^\'\\])\'|/\*.*?\*/|\\\r?\n|\bwhile\s*\(\s*(?:0|false)\s*\)')
_CHOICE = re.compile(r"\b(?:if|for|while|switch|case)\b|\?|&&|\|\|")
_LAMBDA = re.compile(r"\[[&=]?\]\s*[({]")
_ASSIGNED = re.compile(
    r"(?:\A|[;{},:?(]|\belse|\)(?=\s))\s*+(?:(\w++)|\(\s*+(\w++)\s*+\))\s*+(?:<<|>>|[-+*/%&|^])?=(?!=)"
    r"|(?<![\w.>])(?:(\w++)|\(\s*+(\w++)\s*+\))\s*+(?:\+\+|--)"
    r"|(?:\+\+|--)\s*+(?:(\w++)|\(\s*+(\w++)\s*+\))(?!\s*+(?:[.\[(]|->))"
)


class Macro(NamedTuple):
    assigned: frozenset[int]
    """The places of the arguments that it assigns to."""
    labels: frozenset[str | int]
    """Where it may `goto`: a label, or the place of the argument that names one."""
    returns: bool
    is_certain: bool
    """Whether it has no condition, and so does all this whenever it runs."""


def macros_in(tree: SyntaxTree) -> dict[str, Macro]:
    """Those that assign or jump. One that has several definitions may do what any of them does."""
    found: dict[str, Macro] = {}
    for node in range(len(tree)) if b"define" in tree.source else ():
        if tree.kinds[node] in ("preproc_def", "preproc_function_def"):
            name, macro = tree.spelling(tree.child(node, "name")), _read(tree, node)
            if (other := found.get(name, macro)) != macro:
                macro = Macro(
                    macro.assigned | other.assigned, macro.labels | other.labels, macro.returns or other.returns, False
                )
            found[name] = macro
    return {name: macro for name, macro in found.items() if macro.assigned or macro.labels or macro.returns}


def _read(tree: SyntaxTree, definition: int) -> Macro:
    value = tree.child(definition, "value")
    body = "" if value is None else _NOT_CODE.sub(" ", tree.text(value))
    places = {tree.text(name): place for place, name in enumerate(tree.parts(tree.child(definition, "parameters")))}
    assigned = {match[match.lastindex or 0] for match in _ASSIGNED.finditer(body)}
    return Macro(
        frozenset(places[name] for name in assigned if name in places),
        frozenset(places.get(label, label) for label in re.findall(r"\bgoto\s+(\w+)", body)),
        re.search(r"\breturn\b", body) is not None and not _LAMBDA.search(body),
        _CHOICE.search(body) is None,
    )
