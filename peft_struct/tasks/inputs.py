"""What `predict` reads: rows without answers."""

import re
import sys
from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from pathlib import Path

from peft_struct.analysis import language_of, parse
from peft_struct.errors import InputError
from peft_struct.tasks.columns import (
    Columns,
    candidate_names,
    parse_columns,
    require_column,
    with_task_columns,
)
from peft_struct.tasks.file_kinds import CPP, code_kind, is_cpp_header
from peft_struct.tasks.lines import decode_lines, iter_lines
from peft_struct.tasks.records import Task
from peft_struct.tasks.selection import prepare_source
from peft_struct.tasks.sources import (
    MAX_FILE_BYTES,
    SKIPPED,
    file_kinds,
    folder_functions,
    functions_in,
    read_source,
)
from peft_struct.tasks.tables import Table, column_digest, is_table, json_records, load_table

READINGS = ("source", "lines")
_STANDARD_INPUT = "stdin"
_CHOOSE = "pass --read-as source to read it as code, or --read-as lines for one input a line"
_STRING = re.compile(r""""(?:\\.|[^"\\])*+"|'(?:\\.|[^'\\])*+'""")
_BODILESS = re.compile(r"[^=(){}]{0,500}[\w>\]][ *]+\w+ ?\(")


@dataclass(frozen=True)
class Input:
    """One thing to predict for. `name` says where it came from, as `path:line` for a line or a function."""

    name: str
    source: str
    second: str | None = None


@dataclass(frozen=True)
class _Request:
    """The task, and what the user said of the input. `trained` has the columns that training was given."""

    task: Task
    columns: Mapping[str, str]
    trained: Mapping[str, str]
    read_as: str | None

    @property
    def candidates(self) -> list[str]:
        return [*self.trained.values(), *candidate_names(self.columns, self.task)]


def _from_table(table: Table, request: _Request) -> list[Input]:
    if not table.rows:
        return []
    keys = {spelling: key for key in table.header.cells for spelling in (key, column_digest(key))}
    # Training's answer column stays named, so that no default takes it for the source.
    kept = {
        part: keys.get(name, name)
        for part, name in request.trained.items()
        if name in keys or name in table.header
    }
    named = with_task_columns({**kept, **request.columns}, request.task, table.header)
    parts = ("source", "second") if request.task.kind == "pair" else ("source",)
    columns = [require_column(table.header, part, named) for part in parts]
    return [Input(":".join(row.where.rsplit(", line ", 1)), *map(row.text, columns)) for row in table.rows]


def _by_line(lines: Iterable[str], name: str | Path) -> list[Input]:
    return [Input(f"{name}:{number}", line.strip()) for number, line in enumerate(lines, 1) if line.strip()]


def _by_function(lines: list[str], language: str | None, name: str | Path) -> list[Input]:
    """Each function, or else the whole text."""
    code = "\n".join(lines)
    if language and (functions := functions_in(code, language, name)):
        return [Input(f"{name}:{function.line}", function.code) for function in functions]
    return [Input(f"{name}:1", code)] if code.strip() else []


def _is_whole_member(line: str) -> bool:
    """Whether a line is a function or another member by itself, as in CodeXGLUE's files."""
    code = _STRING.sub("", line).strip()
    if code.count("{") != code.count("}"):
        return False
    return code.endswith("}") or (
        code.endswith(";") and "(" in code and ("{" in code or _BODILESS.match(code) is not None)
    )


def _stands_alone(line: str) -> bool:
    """False for a line that shows itself to be part of a longer piece of code."""
    return not (line[0].isspace() or line.startswith(("#!", "}")) or line.rstrip().endswith("{"))


def _from_code(lines: list[str], language: str, name: str | Path) -> list[Input]:
    """Text that should be source code. CodeXGLUE's files have such names too, and a function a line."""
    rows = _by_line(lines, name)
    if rows and language not in ("python", "ruby") and "(" in rows[0].source:
        broken = next((row for row in rows if not _is_whole_member(row.source)), None)
        if broken is None and any("{" in row.source for row in rows):
            return rows
        if broken and broken is not rows[0] and "{" in rows[0].source and _is_damaged(lines, language):
            raise InputError(f"{broken.name}: not a whole function, as the first line is; {_CHOOSE}")
    return _by_function(lines, language, name)


def _is_damaged(lines: list[str], language: str) -> bool:
    try:
        return parse("\n".join(lines), language).partial
    except InputError:
        return True


def _from_unknown(lines: list[str], path: Path, language: str | None) -> list[Input]:
    """A file whose name shows no language has one input a line, if nothing speaks against that."""
    filled = [(number, line) for number, line in enumerate(lines, 1) if line.strip()]
    if (language is None and path.suffix.lower() == ".txt") or all(
        _is_whole_member(line) for _, line in filled
    ):
        return _by_line(lines, path)
    if number := next((number for number, line in filled if not _stands_alone(line)), None):
        raise InputError(f"{path}, line {number}: this looks like part of a program; {_CHOOSE}")
    if language and not path.suffix:
        raise InputError(f"{path}: its name does not say what it holds; {_CHOOSE}")
    return _by_line(lines, path)


def _as_asked(lines: list[str], name: str | Path, request: _Request) -> list[Input]:
    if request.read_as == "lines":
        return _by_line(lines, name)
    return _by_function(lines, request.task.source_language, name)


def _from_standard_input(request: _Request) -> list[Input]:
    lines = list(decode_lines(sys.stdin.buffer, _STANDARD_INPUT))
    if request.read_as:
        return _as_asked(lines, _STANDARD_INPUT, request)
    opening = "".join(next((line for line in lines if line.strip()), "").split())
    if request.columns or request.task.kind == "pair" or opening.startswith(('{"', '[{"')):
        records = json_records(lines, _STANDARD_INPUT, request.candidates)
        return _from_table(Table.of(_STANDARD_INPUT, records), request)
    if language := request.task.source_language:
        return _from_code(lines, language, _STANDARD_INPUT)
    return _from_unknown(lines, Path(_STANDARD_INPUT), None)


def _from_folder(folder: Path, request: _Request, notes: list[str]) -> list[Input]:
    task, language = request.task, request.task.source_language
    if language is None:
        raise InputError(f"{folder}: the inputs of {task.name} are not code, so pass a file, not a folder")
    if request.read_as == "lines":
        raise InputError(f"{folder}: --read-as lines takes a file, not a folder")
    found = folder_functions(folder, file_kinds(folder, request.read_as == "source"), language, notes)
    return [Input(f"{folder / file}:{function.line}", function.code) for file, function in found]


def _from_path(path: Path, request: _Request, notes: list[str]) -> list[Input]:
    task, language = request.task, request.task.source_language
    if not path.exists():
        raise InputError(f"{path}: no such file or folder")
    if is_table(path) and not path.is_dir() and not request.read_as:
        return _from_table(load_table(path, request.candidates), request)
    if task.kind == "pair":
        raise InputError(f"{path}: a pair task needs a table with two columns, such as source and second")
    if path.is_dir():
        return _from_folder(path, request, notes)
    # Only Python may declare its encoding, and only a file of rows may be larger than a source file.
    declares = language == "python" and (language_of(path) == language or request.read_as == "source")
    if declares and path.stat().st_size <= MAX_FILE_BYTES:
        lines = read_source(path, "python", path).split("\n")
    else:
        lines = list(iter_lines(path))
    if request.read_as:
        return _as_asked(lines, path, request)
    kind = CPP if is_cpp_header(path, "\n".join(lines)) else code_kind(path)
    if kind is None:
        return _from_unknown(lines, path, language)
    if kind != language:
        raise InputError(
            f"{path}: a {kind} file, but the inputs of {task.name} are {language or 'text'}; "
            "--read-as source reads it all the same"
        )
    return _from_code(lines, kind, path)


def read_inputs(
    path: str | Path | None,
    task: Task,
    *,
    columns: Columns = None,
    training_columns: Columns = None,
    read_as: str | None = None,
    notes: list[str] | None = None,
) -> list[Input]:
    """The inputs at `path`, or on standard input for None or `-`, prepared as training prepared its sources.

    A table gives its rows, a source file or folder its functions, and a file of text its lines. Where a
    file could be either of the last two, `read_as` must say `source` or `lines`.
    A part that `columns` does not name is read from its column in `training_columns`, if the table has that.
    A folder's files that cannot be read are named in `notes`; without that list they are an error.
    """
    if read_as not in (None, *READINGS):
        raise InputError(f"unknown --read-as {read_as!r}; choose from {', '.join(READINGS)}")
    if read_as and (columns or task.kind == "pair"):
        raise InputError("--read-as is for a file that is no table, and --columns or a pair task needs one")
    request = _Request(task, parse_columns(columns), parse_columns(training_columns), read_as)
    said: list[str] = []
    if path is None or str(path) == "-":
        path, found = _STANDARD_INPUT, _from_standard_input(request)
    else:
        found = _from_path(Path(path).expanduser(), request, said)
    if not found:
        raise InputError(" ".join([f"{path}: nothing to predict for.", *said]).removesuffix("."))
    if notes is not None:
        notes += said
    elif unread := [note for note in said if note.startswith(SKIPPED)]:
        raise InputError(unread[0].removeprefix(SKIPPED))
    return [
        Input(item.name, prepare_source(task, item.source), item.second and prepare_source(task, item.second))
        for item in found
    ]
