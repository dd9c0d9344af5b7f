"""The whole analysis of one syntax tree."""

from dataclasses import dataclass

from peft_struct.analysis.collector import collector_paused
from peft_struct.analysis.control_dependence import control_dependence
from peft_struct.analysis.data_flow import def_use_pairs
from peft_struct.analysis.languages import rules_of
from peft_struct.analysis.limits import check_edges
from peft_struct.analysis.scopes import Role, Scope, Variable, resolve_names
from peft_struct.analysis.syntax import SyntaxTree
from peft_struct.analysis.variable_types import variable_types
from peft_struct.analysis.walker import Walker


@dataclass(repr=False)
class Analysis:
    """Nodes are given by their numbers in `tree`, and every list is sorted."""

    tree: SyntaxTree
    variables: list[Variable]
    """In the order in which they first appear."""
    bindings: dict[int, int]
    """For each leaf that names a variable, that variable's place in `variables`."""
    data_flow: list[tuple[int, int]]
    """(definition, use), for each use that a definition can reach."""
    computed_from: list[tuple[int, int]]
    """(use, definition), for each variable that is read to compute a definition."""
    control: list[tuple[int, int]]
    """(construct, statement), for each statement that a construct governs."""
    types: dict[int, str]
    """For each leaf in `bindings` whose type is known there, that type as the language writes it."""
    statements: list[int]
    _scopes: dict[int, Scope]

    def in_scope(self, node: int) -> list[Variable]:
        """The declared variables that can be named where a statement, or a part of one, begins."""
        visible = (each for each in self.scope_at(node).visible(self.tree.starts[node]) if each.definitions)
        return sorted(visible, key=lambda variable: variable.definitions[0])

    def scope_at(self, node: int) -> Scope:
        while node not in self._scopes:
            node = self.tree.parents[node]
        return self._scopes[node]


@collector_paused()
def analyze(tree: SyntaxTree) -> Analysis:
    """Bind names to variables, and find data flow, control dependence and types."""
    rules = rules_of(tree.language)
    walker = Walker(tree, rules)
    walker.walk()
    resolve_names(walker.root, tree.starts, rules.first_assignment_declares)
    pairs, open_uses = def_use_pairs(walker.functions, rules.bare_names_call)

    occurrences = [occurrence for function in walker.functions for occurrence in function.occurrences]
    # The sort is stable, so a leaf that is read and then written, as in `x += 1`, stays in that order.
    occurrences.sort(key=lambda occurrence: occurrence.leaf)
    numbers: dict[Variable, int] = {}
    bindings: dict[int, int] = {}
    computed_from = set()
    scopes = {0: walker.root, **walker.statement_scopes}
    for occurrence in occurrences:
        leaf, variable = occurrence.leaf, occurrence.variable
        if variable is None:
            continue
        bindings[leaf] = numbers.setdefault(variable, len(numbers))
        scopes[leaf] = occurrence.scope
        if occurrence.role is Role.USE:
            if variable.uses[-1:] != [leaf]:
                variable.uses.append(leaf)
        elif occurrence.role in (Role.DEFINE, Role.MAY_DEFINE):
            variable.definitions.append(leaf)
            computed_from.update([(read.leaf, leaf) for read in occurrence.value.reads if read.variable])
            check_edges(len(computed_from))

    return Analysis(
        tree,
        variables=list(numbers),
        bindings=bindings,
        data_flow=sorted({(definition.leaf, use.leaf) for definition, use in pairs}),
        computed_from=sorted(computed_from),
        control=sorted({edge for function in walker.functions for edge in control_dependence(function)}),
        types=variable_types(tree, rules, occurrences, pairs, open_uses),
        statements=sorted(walker.statement_scopes),
        _scopes=scopes,
    )
