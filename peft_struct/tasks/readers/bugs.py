"""`varmisuse:locate`: a folder's functions, each beside a copy with a synthetic bug."""

import random
from collections.abc import Iterator
from dataclasses import replace
from functools import partial
from pathlib import Path

from peft_struct.data.choices import MAX_CHARS, Choices
from peft_struct.data.functions import strip_documentation
from peft_struct.data.scoped_functions import ScopedFunction, find_scoped_functions
from peft_struct.data.sources import language_functions, read_source
from peft_struct.data.splitting import split_by_file, squeeze
from peft_struct.data.workers import map_items
from peft_struct.errors import InputError
from peft_struct.progress import Monitor
from peft_struct.tasks.readers.stdlib import STDLIB, stdlib_files
from peft_struct.tasks.records import Example, Task, TaskData

MAX_TRAINED_CHARS = 8000  # a few windows; a batch of longer ones would need the memory of many batches
Twins = tuple[Example, Example]


def _twins(language: str, function: ScopedFunction) -> Twins | None:
    """The code is its own seed, so every run is scored on the same bugs."""
    try:
        code = strip_documentation(function.code, language) if len(function.code) <= 4 * MAX_CHARS else ""
        found = Choices(code, language, function.fields).with_bug(random.Random(code))
    except InputError:  # past the analysis' limits
        return None
    if found is None:
        return None
    return Example(code, (), fields=function.fields), Example(*found, fields=function.fields)


def _stdlib_functions() -> Iterator[tuple[str, ScopedFunction]]:
    for module, path in stdlib_files():
        yield from (
            (module, each) for each in find_scoped_functions(read_source(path, "python", path), "python")
        )


def read_bugs(task: Task, folder: Path | None, language: str | None, monitor: Monitor) -> TaskData:
    """From a folder, or from the standard library. A file or module stays in one split."""
    notes: list[str] = []
    if folder is None:
        language, origin, functions = "python", STDLIB, list(_stdlib_functions())
    else:
        language, found = language_functions(folder, language, notes, monitor, False, find_scoped_functions)
        origin, functions = folder.resolve().name, [(file.as_posix(), each) for file, each in found]
    made = map_items(partial(_twins, language), [each for _, each in functions], monitor, "making bugs")
    seen: set[str] = set()
    keyed = []
    for twins, (key, _) in zip(made, functions, strict=True):
        if twins and seen.isdisjoint(marks := [squeeze(row.source) for row in twins]):
            seen.update(marks)
            keyed.append((key, twins))
    unit = f"files with functions of two variables in {origin}"
    parts = split_by_file(keyed, (key for key, _ in functions), folder, unit, notes)
    short = [twins for twins in parts[0] if len(twins[0].source) <= MAX_TRAINED_CHARS]
    if long := len(parts[0]) - len(short):
        notes.append(f"Left out of training: {long:,} functions of over {MAX_TRAINED_CHARS:,} characters.")
    train, validation, test = ([row for twins in part for row in twins] for part in (short, *parts[1:]))
    mined = (
        f"{len(keyed):,} functions of {origin} were each paired with a copy that has a synthetic bug. "
        "Training draws a new one each time."
    )
    return TaskData(replace(task, source_language=language), train, validation, test, [mined, *notes])
