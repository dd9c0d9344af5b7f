"""Summaries from the documented functions of a source folder."""

from collections.abc import Iterable
from pathlib import Path

from peft_struct.data.functions import SourceFunction
from peft_struct.data.sources import language_functions
from peft_struct.data.splitting import split_by_file, squeeze
from peft_struct.data.summaries import first_sentence
from peft_struct.progress import Monitor, printable
from peft_struct.tasks.kinds.generation import summarization
from peft_struct.tasks.records import Example, TaskData


def documented_functions(functions: Iterable[tuple[Path, SourceFunction]]) -> list[tuple[str, Example]]:
    """For each distinct documented function, its file and its row."""
    seen: set[str] = set()
    keyed = []
    for file, function in functions:
        if (summary := first_sentence(function.documentation)) and squeeze(function.code) not in seen:
            seen.add(squeeze(function.code))
            origin = printable(f"{file.as_posix()}:{function.line}")
            keyed.append((file.as_posix(), Example(function.code, summary, origin=origin)))
    return keyed


def mine_folder(folder: Path, language: str | None, monitor: Monitor) -> TaskData:
    """A row for each documented function, split by file."""
    notes: list[str] = []
    language, found = language_functions(folder, language, notes, monitor, stripped=True)
    functions = list(found)
    keyed = documented_functions(functions)
    unit = f"{language} files with documented functions in {folder}"
    paths = (file.as_posix() for file, _ in functions)
    train, validation, test = split_by_file(keyed, paths, folder, unit, notes)
    files = len({file for file, _ in keyed})
    mined = f"{len(keyed):,} documented functions were mined from {files:,} files, and split by file."
    return TaskData(summarization(language), train, validation, test, [mined, *notes])
