"""The variables that a function could rename without any other code knowing."""

from collections import defaultdict

from peft_struct.analysis.program import Analysis
from peft_struct.analysis.scopes import Variable

_PLAIN = ("identifier", "implicit_parameter", "variable_name")
# Under these, a variable's name also names a module, a keyword argument or a member.
_NAMING_MORE = ("dotted_name", "keyword_parameter", "anonymous_object_creation_expression")
RECEIVERS = ("self", "cls", "$this")


def local_variables(analysis: Analysis) -> dict[Variable, list[int]]:
    """The parameters and locals whose names are free to choose, each with the leaves that name it."""
    tree, leaves = analysis.tree, defaultdict(list)
    for leaf, number in analysis.bindings.items():
        leaves[analysis.variables[number]].append(leaf)
    return {
        variable: own
        for variable, own in leaves.items()
        if variable.function
        and variable.definitions
        and variable.name not in RECEIVERS
        and not tree.kinds[variable.scope].startswith("class")
        and all(
            tree.kinds[leaf] in _PLAIN and tree.kinds[tree.parents[leaf]] not in _NAMING_MORE for leaf in own
        )
    }
