"""What `predict` reads: rows without answers."""

import sys
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass
from pathlib import Path

from peft_struct.analysis import language_of
from peft_struct.errors import InputError
from peft_struct.tasks.columns import (
    Columns,
    candidate_names,
    parse_columns,
    require_column,
    with_task_columns,
)
from peft_struct.tasks.lines import decode_lines, iter_lines
from peft_struct.tasks.records import Task
from peft_struct.tasks.selection import prepare_source
from peft_struct.tasks.sources import folder_functions, functions_in, source_files
from peft_struct.tasks.tables import Record, is_table, json_records, read_table

_STANDARD_INPUT = "stdin"


@dataclass(frozen=True)
class Input:
    """One thing to predict for. `name` says where it came from, as `path:line` for a line or a function."""

    name: str
    source: str
    second: str | None = None


@dataclass(frozen=True)
class _Naming:
    """The columns named for this table, and those that were named in training."""

    chosen: Mapping[str, str]
    trained: Mapping[str, str]

    def candidates(self, task: Task) -> list[str]:
        return [*self.trained.values(), *candidate_names(self.chosen, task)]

    def settled(self, task: Task, record: Record) -> dict[str, str]:
        # Training's answer column stays named, so that no default takes it for the source.
        kept = {part: name for part, name in self.trained.items() if name in record}
        return with_task_columns({**kept, **self.chosen}, task, record)


def _from_records(records: Iterable[Record], task: Task, naming: _Naming) -> Iterator[Input]:
    parts = ("source", "second") if task.kind == "pair" else ("source",)
    columns: list[str] = []
    for record in records:
        if not columns:
            named = naming.settled(task, record)
            columns = [require_column(record, part, named) for part in parts]
        yield Input(":".join(record.where.rsplit(", line ", 1)), *map(record.text, columns))


def _from_text(lines: list[str], name: str, task: Task, as_code: bool) -> list[Input]:
    if as_code and task.source_language:
        code = "\n".join(lines)
        functions = functions_in(code, task.source_language, name)
        if functions:
            return [Input(f"{name}:{function.line}", function.code) for function in functions]
        return [Input(f"{name}:1", code)] if code.strip() else []
    return [Input(f"{name}:{number}", line.strip()) for number, line in enumerate(lines, 1) if line.strip()]


def _from_standard_input(task: Task, naming: _Naming) -> list[Input]:
    lines = list(decode_lines(sys.stdin.buffer, _STANDARD_INPUT))
    opening = "".join(next((line for line in lines if line.strip()), "").split())
    if naming.chosen or task.kind == "pair" or opening.startswith(('{"', '[{"')):
        return list(
            _from_records(json_records(lines, _STANDARD_INPUT, naming.candidates(task)), task, naming)
        )
    return _from_text(lines, _STANDARD_INPUT, task, as_code=not _holds_a_row_a_line(lines, task))


def _holds_a_row_a_line(lines: list[str], task: Task) -> bool:
    """Whether each line is a function by itself, as in CodeXGLUE's files, whose names end in .java too."""
    filled = [line.strip() for line in lines if line.strip()]
    if task.source_language in (None, "python", "ruby"):
        return task.source_language is None
    whole = [line.endswith("}") and "(" in line and line.count("{") == line.count("}") for line in filled]
    return any(whole[:1]) and sum(whole) >= 0.9 * len(whole)


def _from_path(path: Path, task: Task, naming: _Naming, notes: list[str]) -> list[Input]:
    if not path.exists():
        raise InputError(f"{path}: no such file or folder")
    if is_table(path) and not path.is_dir():
        return list(_from_records(read_table(path, naming.candidates(task)), task, naming))
    if task.kind == "pair":
        raise InputError(f"{path}: a pair task needs a table with two columns, such as source and second")
    language = task.source_language
    if path.is_dir():
        if language is None:
            raise InputError(f"{path}: the inputs of {task.name} are not code, so pass a file, not a folder")
        found = folder_functions(path, source_files(path), language, notes)
        return [Input(f"{path / file}:{function.line}", function.code) for file, function in found]
    written_in = language_of(path)
    if written_in and written_in != language:
        raise InputError(
            f"{path}: a {written_in} file, but the inputs of {task.name} are {language or 'text'}"
        )
    lines = list(iter_lines(path))
    return _from_text(lines, str(path), task, bool(written_in) and not _holds_a_row_a_line(lines, task))


def read_inputs(
    path: str | Path | None,
    task: Task,
    *,
    columns: Columns = None,
    training_columns: Columns = None,
    notes: list[str] | None = None,
) -> list[Input]:
    """The inputs at `path`, or on standard input for None or `-`, prepared as training prepared its sources.

    A table gives its rows, a source file or folder its functions, and any other file its lines.
    A part that `columns` does not name is read from its column in `training_columns`, if the table has that.
    A folder's files that cannot be read are named in `notes`; without that list they are an error.
    """
    naming = _Naming(parse_columns(columns), parse_columns(training_columns))
    skipped: list[str] = [] if notes is None else notes
    from_stdin = path is None or str(path) == "-"
    if from_stdin:
        found = _from_standard_input(task, naming)
    else:
        found = _from_path(Path(str(path)).expanduser(), task, naming, skipped)
    if notes is None and skipped:
        raise InputError(skipped[0].removeprefix("Skipped "))
    if not found:
        raise InputError(f"{_STANDARD_INPUT if from_stdin else path}: nothing to predict for")
    return [Input(item.name, prepare_source(task, item.source), item.second) for item in found]
