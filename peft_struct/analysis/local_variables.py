"""The variables that a function could rename without any other code knowing."""

from collections import defaultdict

from peft_struct.analysis.languages import naming_of
from peft_struct.analysis.program import Analysis
from peft_struct.analysis.scopes import Variable

# By custom, in any language.
RECEIVERS = ("self", "cls", "$this")


def local_variables(analysis: Analysis) -> dict[Variable, list[int]]:
    """The parameters and locals whose names are free to choose, each with the leaves that name it."""
    tree, leaves = analysis.tree, defaultdict(list)
    naming = naming_of(tree.language)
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
            tree.kinds[leaf] in naming.renamable
            and tree.kinds[tree.parents[leaf]] not in naming.unrenamable_under
            and not naming.is_pinned(tree, leaf)
            for leaf in own
        )
    }
