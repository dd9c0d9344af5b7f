"""A row with other names for its functions' own variables."""

import re
from collections.abc import Mapping
from itertools import count

from peft_struct.analysis import SyntaxTree, analyze, parse
from peft_struct.analysis.languages import naming_of
from peft_struct.analysis.local_variables import local_variables
from peft_struct.data.choices import Choices
from peft_struct.errors import InputError
from peft_struct.tasks.records import Example, Task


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
                spellings |= dict.fromkeys(leaves, naming_of(analysis.tree.language).sigil + names[name])
        return respell(analysis.tree, spellings)

    source, *second = (renamed(code, task.source_language, True) for code in row.inputs)
    if task.behaviour.locates:
        return Example(
            source, row.target and _moved(row, source, str(task.source_language)), fields=row.fields
        )
    target = renamed(row.target, task.target_language, False) if isinstance(row.target, str) else row.target
    return Example(source, target, *second)


def _moved(row: Example, renamed: str, language: str) -> tuple[int, str]:
    """The row's bug in its `renamed` source, which has the same tree."""
    old, new = Choices(row.source, language, row.fields), parse(renamed, language)
    use, name = old.find(row.target) or (0, 0)
    leaves = old.names[name].leaves
    start = len(new.source[: new.starts[old.uses[use].leaf]].decode())
    return start, new.text(leaves[0]) if leaves else row.target[1]
