"""What `predict` reads: rows without answers."""

import re
import sys
from collections import deque
from collections.abc import Callable, Iterable, Iterator, Mapping
from dataclasses import dataclass, field, replace
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import IO, Any, NamedTuple

from peft_struct.analysis import MAX_SOURCE_BYTES, grammar_of, has_errors, language_of_file
from peft_struct.data.file_kinds import code_kind
from peft_struct.data.functions import SourceFunction, find_functions
from peft_struct.data.lines import byte_lines, decode_lines, open_bytes
from peft_struct.data.scoped_functions import ScopedFunction, find_scoped_functions
from peft_struct.data.sources import (
    SKIPPED,
    Finder,
    file_kinds,
    folder_functions,
    functions_in,
    read_source,
)
from peft_struct.data.tables import Record, is_table, read_table
from peft_struct.errors import InputError
from peft_struct.progress import Monitor
from peft_struct.tasks.readers.columns import (
    Columns,
    candidate_names,
    parse_columns,
    require_column,
    trained_columns,
    with_task_columns,
)
from peft_struct.tasks.records import Example, Task
from peft_struct.tasks.selection import prepare_source

READINGS = ("source", "lines")
_FINDERS: dict[bool, Finder] = {
    False: find_functions,
    True: find_scoped_functions,
}  # by whether the task locates
_STANDARD_INPUT = "stdin"
_CHOOSE = "pass --read-as source to read it as code, or --read-as lines for one input a line"
_STRING = re.compile(r""""(?:\\.|[^"\\])*+"|'(?:\\.|[^'\\])*+'""")
_BODILESS = re.compile(r"[^=(){}]{0,500}[\w>\]][ *]+\w+ ?\(")


class Place(NamedTuple):
    """An input's text before it was prepared, and where that stands in a file, if it does.

    `indents` has the characters before each of its lines.
    """

    written: str
    path: str | None = None
    line: int = 1
    indents: tuple[int, ...] = ()


@dataclass(frozen=True)
class Input:
    """One thing to predict for. `name` says where it came from, as `path:line` for a line or a function.

    `fields` and `place` are for a task that locates. `function` is there for one that was found in a file.
    """

    name: str
    source: str
    second: str | None = None
    fields: str = ""
    place: Place | None = None
    function: SourceFunction | None = field(default=None, compare=False, repr=False)

    @property
    def inputs(self) -> tuple[str, ...]:
        return Example(self.source, "", self.second).inputs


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


@dataclass(frozen=True)
class _File:
    """A file that can be read again and again, and what to call it. Standard input is copied to one."""

    path: Path
    name: str
    task: Task

    def lines(self) -> Iterator[Input]:
        """Each line that is not blank, with its indentation."""
        with open_bytes(self.path) as stream:
            for number, line in enumerate(decode_lines(stream, self.name), 1):
                if line.strip():
                    yield Input(f"{self.name}:{number}", line)

    def by_line(self) -> Iterator[Input]:
        deque(self.lines(), 0)  # a line that cannot be read is an error before any prediction
        return (item for line in self.lines() for item in self._on_line(line))

    def _on_line(self, line: Input) -> list[Input]:
        """Each function there may have a bug of its own."""
        number, language = int(line.name.rpartition(":")[2]), str(self.task.source_language)
        locates = self.task.behaviour.locates
        functions = functions_in(line.source, language, line.name, find_scoped_functions) if locates else []
        found = [_function_input(self.name, replace(each, line=number)) for each in functions]
        return found or [self._whole(line.source, number, str.strip)]

    def _whole(self, text: str, line: int, trim: Callable[[str], str] = str) -> Input:
        return Input(
            f"{self.name}:{line}",
            trim(text),
            place=Place(text, self.name, line) if self.task.behaviour.locates else None,
        )

    def code(self, language: str | None) -> str:
        return read_source(self.path, language or "", self.name, MAX_SOURCE_BYTES).rstrip()

    def by_function(self, language: str | None) -> list[Input]:
        """Each function, or else the whole text."""
        code = self.code(language)
        if language and (
            functions := functions_in(code, language, self.name, _FINDERS[self.task.behaviour.locates])
        ):
            return [_function_input(self.name, function) for function in functions]
        return [self._whole(code, 1)] if code else []


def _function_input(path: str, function: SourceFunction) -> Input:
    name, code = f"{path}:{function.line}", function.code
    if not isinstance(function, ScopedFunction):
        return Input(name, code, function=function)
    return Input(
        name, code, None, function.fields, Place(code, path, function.line, function.indents), function
    )


def _from_table(file: _File, request: _Request) -> Iterator[Input]:
    def records() -> Iterator[Record]:
        for record in read_table(file.path, request.candidates):
            yield Record(file.name + record.where.removeprefix(str(file.path)), record.cells)

    header = Record(file.name, dict.fromkeys(key for record in records() for key in record.cells))
    if not header.cells:
        return
    # Training's answer column stays named, so that no default takes it for the source.
    kept = trained_columns(header, request.trained)
    named = with_task_columns({**kept, **request.columns}, request.task, header)
    columns = [
        require_column(header, part, named) for part in ("source", "second")[: 1 + request.task.paired]
    ]
    for record in records():
        source, *second = map(record.text, columns)
        yield Input(":".join(record.where.rsplit(", line ", 1)), source, second[0] if second else None)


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


def _from_code(file: _File, language: str) -> Iterable[Input]:
    """Text that should be source code. CodeXGLUE's files have such names too, and a function a line."""
    first = next(file.lines(), None) if grammar_of(language).has_braces else None
    if first and "(" in first.source and _is_whole_member(first.source):
        broken = next((line for line in file.lines() if not _is_whole_member(line.source)), None)
        if broken is None and any("{" in line.source for line in file.lines()):
            return file.by_line()
        if broken and "{" in first.source and has_errors(file.code(language), language):
            raise InputError(f"{broken.name}: not a whole function, as the first line is; {_CHOOSE}")
    return file.by_function(language)


def _from_unknown(file: _File, language: str | None) -> Iterable[Input]:
    """A file whose name shows no language has one input a line, if nothing speaks against that."""
    suffix = Path(file.name).suffix.lower()
    if (language or suffix != ".txt") and not all(_is_whole_member(line.source) for line in file.lines()):
        if part := next((line for line in file.lines() if not _stands_alone(line.source)), None):
            raise InputError(f"{part.name}: this looks like part of a program; {_CHOOSE}")
        if language and not suffix:
            raise InputError(f"{file.name}: its name does not say what it holds; {_CHOOSE}")
    return file.by_line()


def _as_asked(file: _File, request: _Request) -> Iterable[Input]:
    return file.by_line() if request.read_as == "lines" else file.by_function(request.task.source_language)


def _from_stream(stream: IO[bytes], name: str, request: _Request) -> Iterator[Input]:
    """What comes through a pipe is a table if it is JSON, and otherwise in the task's language."""
    with TemporaryDirectory() as scratch:
        file, language = (
            _File(Path(scratch, "rows.jsonl"), name, request.task),
            request.task.source_language,
        )
        with file.path.open("wb") as copy:
            copy.writelines(line + b"\n" for line in byte_lines(stream, name))
        opening = "".join(next((line.source for line in file.lines()), "").split())
        try:
            if request.read_as:
                yield from _as_asked(file, request)
            elif request.columns or request.task.paired or opening.startswith(('{"', '[{"')):
                yield from _from_table(file, request)
            else:
                yield from _from_code(file, language) if language else _from_unknown(file, None)
        except InputError as error:
            raise InputError(str(error).replace(str(file.path), name)) from None


def _named(request: _Request) -> list[str | None]:
    """What a `.h` file follows. C++ reads a header of C, but a task in C gets one of C++ only if asked to."""
    language = request.task.source_language
    return [language] if language and (request.read_as == "source" or grammar_of(language).borrowed) else []


def _from_folder(folder: Path, request: _Request, notes: list[str]) -> Iterable[Input]:
    task, language = request.task, request.task.source_language
    if language is None:
        raise InputError(f"{folder}: the inputs of {task.name} are not code, so pass a file, not a folder")
    if request.read_as == "lines":
        raise InputError(f"{folder}: --read-as lines takes a file, not a folder")
    kinds = file_kinds(folder, _named(request))
    found = folder_functions(
        folder, kinds, language, notes, Monitor(quiet=True), find=_FINDERS[task.behaviour.locates]
    )
    return (_function_input(str(folder / file), function) for file, function in found)


def _from_path(path: Path, request: _Request, notes: list[str]) -> Iterator[Input]:
    task, language, file = (
        request.task,
        request.task.source_language,
        _File(path, str(path), request.task),
    )
    if not path.exists():
        raise InputError(f"{path}: no such file or folder")
    if path.is_fifo() or path.is_char_device():
        with path.open("rb") as stream:
            yield from _from_stream(stream, str(path), request)
    elif is_table(path) and not path.is_dir() and not request.read_as:
        yield from _from_table(file, request)
    elif task.paired:
        raise InputError(f"{path}: a pair task needs a table with two columns, such as source and second")
    elif path.is_dir():
        yield from _from_folder(path, request, notes)
    elif request.read_as:
        yield from _as_asked(file, request)
    elif (kind := code_kind(path)) is None:
        yield from _from_unknown(file, language)
    else:
        kind = language_of_file(path, _named(request)) or kind
        if kind != language:
            raise InputError(
                f"{path}: a {kind} file, but the inputs of {task.name} are {language or 'text'}; "
                "--read-as source reads it all the same"
            )
        yield from _from_code(file, kind)


def iter_inputs(
    path: str | Path | None,
    task: Task,
    *,
    columns: Columns = None,
    training_columns: Columns = None,
    read_as: str | None = None,
    notes: list[str] | None = None,
) -> Iterator[Input]:
    """The inputs at `path`, or on standard input for None or `-`, prepared as training prepared its sources.

    A table gives its rows, a source file or folder its functions, and a file of text its lines. Where a
    file could be either of the last two, `read_as` must say `source` or `lines`.
    A part that `columns` does not name is read from its column in `training_columns`, if the table has that.
    A folder's files that cannot be read are named in `notes`; without that list they are an error.
    """
    if read_as not in (None, *READINGS):
        raise InputError(f"unknown --read-as {read_as!r}; choose from {', '.join(READINGS)}")
    if read_as and (columns or task.paired):
        raise InputError("--read-as is for a file that is no table, and --columns or a pair task needs one")
    request = _Request(task, parse_columns(columns), parse_columns(training_columns), read_as)
    said = [] if notes is None else notes
    if path is None or str(path) == "-":
        path, found = _STANDARD_INPUT, _from_stream(sys.stdin.buffer, _STANDARD_INPUT, request)
    else:
        found = _from_path(Path(path).expanduser(), request, said)
    item = None
    for item in found:
        yield prepare_input(task, item)
    if item is None:
        raise InputError(" ".join([f"{path}: nothing to predict for.", *said]).removesuffix("."))
    if notes is None and (unread := [note for note in said if note.startswith(SKIPPED)]):
        raise InputError(unread[0].removeprefix(SKIPPED))


def read_inputs(path: str | Path | None, task: Task, **options: Any) -> list[Input]:
    """`iter_inputs` as a list."""
    return list(iter_inputs(path, task, **options))


def prepare_input(task: Task, item: Input) -> Input:
    if re.search("[\ud800-\udfff]", item.source + (item.second or "")):
        raise InputError(f"{item.name}: holds half of a surrogate pair, not text")
    try:
        source, second = prepare_source(task, item.source), item.second and prepare_source(task, item.second)
    except InputError as error:
        raise InputError(f"{item.name}: {error}") from None
    place = item.place or (Place(item.source) if task.behaviour.locates else None)
    return replace(item, source=source, second=second, place=place)
