"""The type of each variable at each place: declared, annotated or evident, and otherwise left unknown."""

from collections.abc import Mapping, Sequence

from peft_struct.analysis.rules import Rules, TypeReader
from peft_struct.analysis.scopes import Occurrence, Role, Variable
from peft_struct.analysis.syntax import SyntaxTree


def variable_types(
    tree: SyntaxTree,
    rules: Rules,
    occurrences: Sequence[Occurrence],
    pairs: Sequence[tuple[Occurrence, Occurrence]],
    open_uses: Sequence[Occurrence],
) -> dict[int, str]:
    """The known types by leaf. Also fills in `Variable.type`."""
    bound = [(occurrence, variable) for occurrence in occurrences if (variable := occurrence.variable)]
    meanings = {occurrence.leaf: variable for occurrence, variable in bound}

    def stored(definition: Occurrence) -> str | None:
        return definition.value.type or _evident(tree, rules, definition.value.node, meanings)

    if rules.static_types:
        declared: dict[Variable, str | None] = {}
        for occurrence, variable in bound:
            if occurrence.declares and (name := stored(occurrence)):
                # C allows one name two declarations, each under its own `#if`.
                declared[variable] = variable.type = name if declared.get(variable, name) == name else None
        return {occurrence.leaf: variable.type for occurrence, variable in bound if variable.type}

    # Here a type belongs to a value, so a use has one only if every definition that reaches it agrees.
    found: dict[Occurrence, str | None] = {
        occurrence: stored(occurrence) or variable.type
        for occurrence, variable in bound
        if occurrence.role is not Role.USE
    }
    found |= dict.fromkeys(open_uses)
    for definition, use in pairs:
        name = found[definition]
        found[use] = name if found.get(use, name) == name else None
    types = {}
    for occurrence, variable in bound:
        if occurrence.role is Role.UNDEFINE:
            continue
        if name := (rules.annotations_hold and variable.type) or found.get(occurrence) or variable.type:
            types[occurrence.leaf] = name
        else:
            types.pop(occurrence.leaf, None)
    return types


def _evident(
    tree: SyntaxTree, rules: Rules, node: int | None, meanings: Mapping[int, Variable]
) -> str | None:
    if node is None:
        return None
    children = tree.children(node)
    if len(children) == 2 and tree.kinds[children[0]] in ("-", "+"):
        first = tree.starts[children[1]]
        if tree.source[first : first + 1].isdigit():
            node = children[1]
    entry = rules.literals.get(tree.kinds[node])
    return entry(tree, node, meanings) if callable(entry) else entry


def written_in(role: str) -> TypeReader:
    """For an expression that spells out its type in a field, as a cast or a `new` does."""
    return lambda tree, node, meanings: tree.spelling(tree.child(node, role)).removesuffix("<>") or None


def by_suffix(default: str, **suffixes: str) -> TypeReader:
    """For a number whose last letters give its type. Longer suffixes come first."""

    def read(tree: SyntaxTree, node: int, meanings: Mapping[int, Variable]) -> str:
        text = tree.text(node).lower()
        return next((name for suffix, name in suffixes.items() if text.endswith(suffix)), default)

    return read
