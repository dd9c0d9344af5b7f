"""Summaries from the documented functions of a source folder."""

from pathlib import Path

from peft_struct.data.sources import language_functions
from peft_struct.data.splitting import hold_out, squeeze
from peft_struct.data.summaries import first_sentence
from peft_struct.progress import Monitor, printable
from peft_struct.tasks.kinds.generation import summarization
from peft_struct.tasks.records import Example, TaskData


def documented_functions(
    folder: Path, language: str | None, notes: list[str], monitor: Monitor
) -> tuple[str, list[tuple[str, Example]]]:
    """The language, and for each distinct documented function its file and its row."""
    language, functions = language_functions(folder, language, notes, monitor, stripped=True)
    seen: set[str] = set()
    keyed = []
    for file, function in functions:
        if (summary := first_sentence(function.documentation)) and squeeze(function.code) not in seen:
            seen.add(squeeze(function.code))
            origin = printable(f"{file.as_posix()}:{function.line}")
            keyed.append((file.as_posix(), Example(function.code, summary, origin=origin)))
    return language, keyed


def mine_folder(folder: Path, language: str | None, monitor: Monitor) -> TaskData:
    """A row for each documented function, split by file."""
    notes: list[str] = []
    language, keyed = documented_functions(folder, language, notes, monitor)
    train, validation, test = hold_out(
        keyed, 2, f"{language} files with documented functions in {folder}", notes
    )
    files = len({file for file, _ in keyed})
    mined = f"{len(keyed):,} documented functions were mined from {files:,} files, and split by file."
    return TaskData(summarization(language), train, validation, test, [mined, *notes])
