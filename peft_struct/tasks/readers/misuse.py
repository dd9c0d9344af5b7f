"""`varmisuse`: real functions, each beside a copy in which one variable is read in place of another."""

import random
from dataclasses import replace
from functools import partial
from pathlib import Path

from peft_struct.analysis import analyze, parse
from peft_struct.analysis.local_variables import local_variables
from peft_struct.data.functions import strip_documentation
from peft_struct.data.sources import language_functions
from peft_struct.data.splitting import split_by_file, squeeze
from peft_struct.data.workers import map_items
from peft_struct.progress import Monitor
from peft_struct.tasks.local_names import respell
from peft_struct.tasks.readers.stdlib import STDLIB, stdlib_functions
from peft_struct.tasks.records import Example, Task, TaskData

# So that a function fits the task's length: a swap beyond the cut would leave two equal rows.
MAX_CHARS = 800


def misuse(code: str, language: str) -> str | None:
    """`code` with one use of a variable swapped, or None if it has no choice of two. The code is the seed.

    The other variable is in scope and was defined before the statement, so that the copy is not given
    away by an unbound name.
    """
    tree = parse(code, language)
    if tree.partial:
        return None
    analysis = analyze(tree)
    own, statements = local_variables(analysis), set(analysis.statements)
    generator = random.Random(code)
    uses = [(use, variable) for variable in own for use in variable.uses if use not in variable.definitions]
    for use, variable in generator.sample(uses, len(uses)):
        statement = use
        while statement and statement not in statements:
            statement = tree.parents[statement]
        others = [
            other
            for other in analysis.in_scope(use)
            if other in own and other.name != variable.name and other.definitions[0] < statement
        ]
        if others:
            return respell(tree, {use: tree.text(generator.choice(others).definitions[0])})
    return None


def _twins(language: str, original: str) -> tuple[str, str | None]:
    code = strip_documentation(original, language)
    return code, misuse(code, language) if len(code) <= MAX_CHARS else None


def read_misuse(task: Task, folder: Path | None, language: str | None, monitor: Monitor) -> TaskData:
    """Pairs from a folder, or from the standard library. A file or module stays in one split."""
    notes: list[str] = []
    if folder is None:
        language, origin = "python", STDLIB
        functions = [(module, code.lstrip()) for module, code, *_ in stdlib_functions()]
    else:
        language, found = language_functions(folder, language, notes, monitor, stripped=False)
        origin, functions = folder.resolve().name, [(file.as_posix(), each.code) for file, each in found]
    twins = map_items(partial(_twins, language), [code for _, code in functions], monitor, "making bugs")
    seen: set[str] = set()
    keyed = []
    for (code, changed), (key, _) in zip(twins, functions, strict=True):
        if changed is not None and seen.isdisjoint((squeeze(code), squeeze(changed))):
            seen |= {squeeze(code), squeeze(changed)}
            keyed += [(key, Example(code, 0)), (key, Example(changed, 1))]
    unit = f"files with functions of two variables in {origin}"
    train, validation, test = split_by_file(keyed, (key for key, _ in functions), folder, unit, notes)
    mined = (
        f"{len(keyed) // 2:,} functions of {origin} were each paired with a copy that has a synthetic bug."
    )
    return TaskData(replace(task, source_language=language), train, validation, test, [mined, *notes])
