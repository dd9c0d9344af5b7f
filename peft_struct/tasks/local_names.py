"""A function's own variables, and a row with other names for them."""

import re
from collections import defaultdict
from collections.abc import Mapping
from itertools import count

from peft_struct.analysis import Analysis, SyntaxTree, Variable, analyze, parse
from peft_struct.errors import InputError
from peft_struct.tasks.records import Example, Task

_PLAIN = ("identifier", "implicit_parameter", "variable_name")
# Under these, a variable's name also names a module, a keyword argument or a member.
_NAMING_MORE = ("dotted_name", "keyword_parameter", "anonymous_object_creation_expression")
_RECEIVERS = ("self", "cls", "$this")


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
        and variable.name not in _RECEIVERS
        and not tree.kinds[variable.scope].startswith("class")
        and all(
            tree.kinds[leaf] in _PLAIN and tree.kinds[tree.parents[leaf]] not in _NAMING_MORE for leaf in own
        )
    }


def respell(tree: SyntaxTree, spellings: Mapping[int, str]) -> str:
    """The source, with the given leaves spelt otherwise."""
    pieces, position = [], 0
    for leaf in sorted(spellings):
        pieces += [tree.source[position : tree.starts[leaf]].decode(), spellings[leaf]]
        position = tree.ends[leaf]
    return "".join([*pieces, tree.source[position:].decode()])


def rename_variables(task: Task, row: Example) -> Example:
    """`row` with v0, v1 and so on for its inputs' local names. A target that is code follows suit."""
    taken = {word for text in row.texts for word in re.findall(r"v\d+", text)}
    fresh = (name for number in count() if (name := f"v{number}") not in taken)
    names: dict[str, str] = {}

    def renamed(code: str, language: str | None, is_input: bool) -> str:
        if language is None:
            return code
        try:
            analysis = analyze(parse(code, language))
        except InputError:  # past the parser's limits
            return code
        spellings: dict[int, str] = {}
        for variable, leaves in local_variables(analysis).items():
            name = variable.name.removeprefix("$")
            if is_input and name not in names:
                names[name] = next(fresh)
            if name in names:
                spellings |= dict.fromkeys(leaves, ("$" if language == "php" else "") + names[name])
        return respell(analysis.tree, spellings)

    source, *second = (renamed(code, task.source_language, True) for code in row.inputs)
    target = renamed(row.target, task.target_language, False) if isinstance(row.target, str) else row.target
    return Example(source, target, *second)
