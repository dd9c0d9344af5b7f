"""The variables from outside a function that it can name: fields, and those of its file."""

from bisect import bisect_left
from collections.abc import Mapping

from peft_struct.analysis.languages import naming_of
from peft_struct.analysis.program import Analysis
from peft_struct.analysis.scopes import Scope, Variable, Window

MOST_FIELDS = 64
Fields = Mapping[str, str | None]  # from a name to its type, if that is known


class FieldFinder:
    """For the analysis of a whole file."""

    def __init__(self, analysis: Analysis) -> None:
        self._analysis = analysis
        self._naming = naming_of(analysis.tree.language)
        self._windows: dict[Scope, list[Window]] = {}

    def at(self, function: int, leaf: int) -> Fields:
        """Those around the node `function`, which holds `leaf`: the innermost, then the nearest.

        Which of them the function reads plays no part, since that would give a bug away.
        """
        analysis, found = self._analysis, dict[str, str | None]()
        inner, is_static = analysis.scope_at(leaf), self._naming.is_static(analysis.tree, function)
        scope: Scope | None = inner
        while scope:
            windows = self._values(scope) if scope.node < function else []
            middle = bisect_left(windows, function, key=_defined_at)
            near = windows[max(0, middle - MOST_FIELDS) : middle + MOST_FIELDS]
            for window in sorted(near, key=lambda each: abs(_defined_at(each) - function)):
                is_seen = inner.sees(window, analysis.tree.starts[leaf])
                if is_seen and len(found) < MOST_FIELDS and not (is_static and self._needs_object(window)):
                    found.setdefault(window.name, type_of(analysis, window.variable))
            scope = scope.parent
        return found

    def _values(self, scope: Scope) -> list[Window]:
        if scope not in self._windows:
            values = (each for each in scope.windows if is_value(self._analysis, each.variable))
            self._windows[scope] = sorted(values, key=_defined_at)
        return self._windows[scope]

    def _needs_object(self, window: Window) -> bool:
        tree, node = self._analysis.tree, _defined_at(window)
        while node > window.scope.node and tree.kinds[node] not in self._naming.members:
            node = tree.parents[node]
        return tree.kinds[node] in self._naming.members and not self._naming.is_static(tree, node)


def _defined_at(window: Window) -> int:
    return window.variable.definitions[0]


def is_value(analysis: Analysis, variable: Variable) -> bool:
    """Whether it is declared, and neither as a function or class nor by an import."""
    if not variable.definitions:
        return False
    tree, leaf = analysis.tree, variable.definitions[0]
    parent = tree.parents[leaf]
    names_code = tree.fields[leaf] == "name" and any(
        word in tree.kinds[parent] for word in ("function", "class")
    )
    names_code |= tree.kinds[parent] in naming_of(tree.language).not_values
    return not (names_code or any("import" in tree.kinds[each] for each in (parent, tree.parents[parent])))


def type_of(analysis: Analysis, variable: Variable) -> str | None:
    return variable.type or analysis.types.get(variable.definitions[0])
