"""Files with named columns: JSON Lines, CSV and Parquet. Every cell comes out as text."""

import csv
import hashlib
import json
import re
from collections.abc import Callable, Collection, Iterable, Iterator
from dataclasses import dataclass
from functools import lru_cache
from itertools import chain, islice
from pathlib import Path
from typing import Any, NamedTuple

from peft_struct.data.file_kinds import SPREADSHEETS
from peft_struct.data.lines import (
    COMPRESSIONS,
    MAX_TEXT_CHARS,
    byte_lines,
    decode_line,
    iter_lines,
    open_bytes,
)
from peft_struct.errors import InputError

_SEPARATORS = ",;\t|"
_HEADER_WITHIN_LINES = 20
_HEADER_CHARS = 100_000  # within the csv module's own limit on a cell


@lru_cache(maxsize=1024)
def column_key(name: str) -> str:
    """A column's name without the differences that people make in typing it."""
    return re.sub(r"[\s_-]+", "_", name.strip().casefold())


@lru_cache(maxsize=1024)
def column_digest(name: str) -> str:
    """Stands for a column in a file that may be published. A reader takes it in place of the name."""
    return "sha256:" + hashlib.sha256(column_key(name).encode(errors="replace")).hexdigest()[:16]


def _is_wanted(key: str, wanted: Collection[str]) -> bool:
    return key in wanted or column_digest(key) in wanted


def cell_text(value: object) -> str:
    """A cell as text, with Unix line endings. A list, as of tokens, is joined with spaces."""
    if value is None:
        return ""
    if isinstance(value, list):
        return " ".join(" ".join(map(str, value)).split())
    if isinstance(value, bool):
        return str(value).lower()
    return str(value).replace("\r\n", "\n").rstrip()


@dataclass(frozen=True, slots=True)
class Record:
    """One row: its cells by `column_key`, and its file and line for messages."""

    where: str
    cells: dict[str, Any]

    def __contains__(self, column: str) -> bool:
        return column_key(column) in self.cells

    def text(self, column: str) -> str:
        key = column_key(column)
        if key not in self.cells:
            raise InputError(f"{self.where}: no column {column!r}; {self.describe_columns()}")
        value = self.cells[key]
        if isinstance(value, dict | bytes) or (
            isinstance(value, list) and not all(isinstance(item, str) for item in value)
        ):
            raise InputError(f"{self.where}: column {column!r} holds a {type(value).__name__}, not text")
        text = cell_text(value)
        if len(text) > MAX_TEXT_CHARS:
            raise InputError(f"{self.where}: column {column!r} is over {MAX_TEXT_CHARS:,} characters long")
        if not text.isascii() and re.search("[\ud800-\udfff]", text):
            raise InputError(f"{self.where}: column {column!r} holds half of a surrogate pair, not text")
        return text

    def is_null(self, column: str) -> bool:
        return self.cells.get(column_key(column)) is None

    def listed(self, column: str) -> list[str] | None:
        """The items of a cell that is a list, or None for any other."""
        value = self.cells.get(column_key(column))
        return list(map(cell_text, value)) if isinstance(value, list) else None

    def describe_columns(self) -> str:
        return "the columns are " + ", ".join(repr(key[:40]) for key in islice(self.cells, 20))


def _record(where: str, cells: Iterable[tuple[str, Any]], wanted: Collection[str]) -> Record:
    keyed: dict[str, Any] = {}
    for name, value in cells:
        key = column_key(name)
        if key in keyed and _is_wanted(key, wanted):
            raise InputError(f"{where}: two columns are named {key!r}")
        keyed[key] = value
    return Record(where, keyed)


def _decode_json(text: str, name: str | Path, line: int) -> Any:
    try:
        # Numbers stay as written, and the NaN that data frames write for a gap is an empty cell.
        return json.loads(text, parse_int=str, parse_float=str, parse_constant=lambda _: None)
    except json.JSONDecodeError as error:
        raise InputError(f"{name}, line {line + error.lineno - 1}: not valid JSON ({error.msg})") from None
    except RecursionError:
        raise InputError(f"{name}, line {line}: the JSON is nested too deeply") from None


def _json_rows(path: Path, wanted: Collection[str]) -> Iterator[Record | InputError]:
    """The objects of JSON Lines, or of one JSON array. A bad line is an error in its place."""

    def record(where: str, value: Any) -> Record:
        if not isinstance(value, dict):
            raise InputError(f"{where}: expected a JSON object with named columns")
        return _record(where, value.items(), wanted)

    started = False
    with open_bytes(path) as stream:
        lines = enumerate(byte_lines(stream, path), 1)
        for number, line in lines:
            try:
                text = decode_line(line, path, number)
                if not started and text.lstrip().startswith("["):
                    whole = "\n".join([text, *(decode_line(rest, path, at) for at, rest in lines)])
                    for index, value in enumerate(_decode_json(whole, path, number), 1):
                        yield record(f"{path}, item {index}", value)
                elif text.strip():
                    started = True
                    yield record(f"{path}, line {number}", _decode_json(text, path, number))
            except InputError as error:
                yield error


def _find_header(lines: list[str], wanted: Collection[str]) -> tuple[int, str]:
    """The index of the header, which may lie under a title, and the separator that it uses."""

    fits = []
    for index, line in enumerate(lines):
        for mark in _SEPARATORS if line.strip() else ():
            cells = next(csv.reader([line[:_HEADER_CHARS]], delimiter=mark, skipinitialspace=True))
            names = [column_key(cell) for cell in cells if cell.strip()]
            known = sum(_is_wanted(name, wanted) for name in set(names))
            fits.append((known, -index, len(names), -_SEPARATORS.index(mark)))
        # Past this point come rows, whose code may list more of the wanted names than the header does.
        if any(known and (width > 1 or line.count('"') % 2) for known, _, width, _ in fits):
            break
    _, index, _, mark_index = max(fits, default=(0, 0, 0, 0))
    return -index, _SEPARATORS[-mark_index]


def _csv_rows(path: Path, wanted: Collection[str]) -> Iterator[tuple[int, list[str]]]:
    lines = iter_lines(path)
    head = list(islice(lines, _HEADER_WITHIN_LINES))
    skipped, separator = _find_header(head, wanted)
    reader = csv.reader(
        (f"{line}\n" for line in chain(head[skipped:], lines)),
        delimiter=separator,
        strict=True,
        skipinitialspace=bool(head) and f"{separator} " in head[skipped],
    )
    csv.field_size_limit(max(csv.field_size_limit(), MAX_TEXT_CHARS))
    start = skipped + 1
    try:
        for row in reader:
            if any(cell.strip() for cell in row):
                yield start, row
            start = skipped + reader.line_num + 1
    except csv.Error as error:
        raise InputError(f"{path}, line {start}: not valid CSV ({error}); check the row's quotes") from None


def _read_csv(path: Path, wanted: Collection[str]) -> Iterator[Record]:
    rows = _csv_rows(path, wanted)
    _, header = next(rows, (0, []))
    while header and not header[-1].strip():
        header.pop()
    for line, row in rows:
        if row[: len(header)] == header:  # repeated where two exports were joined
            continue
        if len(row) < len(header) or any(cell.strip() for cell in row[len(header) :]):
            raise InputError(f"{path}, line {line}: {len(row)} cells, but the header has {len(header)}")
        yield _record(f"{path}, line {line}", zip(header, row, strict=False), wanted)


def _read_parquet(path: Path, wanted: Collection[str]) -> Iterator[Record]:
    import pyarrow
    import pyarrow.parquet

    try:
        with open_bytes(path) as stream:
            batches = pyarrow.parquet.ParquetFile(stream).iter_batches(1024)
            for number, row in enumerate(chain.from_iterable(batch.to_pylist() for batch in batches), 1):
                yield _record(f"{path}, row {number}", row.items(), wanted)
    except (pyarrow.ArrowException, UnicodeDecodeError) as error:
        raise InputError(f"{path}: not a readable Parquet file ({error})") from None


_READERS: dict[str, Callable[[Path, Collection[str]], Iterator[Record | InputError]]] = {
    ".jsonl": _json_rows,
    ".ndjson": _json_rows,
    ".json": _json_rows,
    ".csv": _read_csv,
    ".tsv": _read_csv,
    ".parquet": _read_parquet,
}
TABLE_ENDINGS = tuple(suffix + packed for suffix in _READERS for packed in ("", *COMPRESSIONS))


def table_format(path: Path) -> str | None:
    """The suffix that says how to read a table, such as `.jsonl` for rows.JSONL.gz."""
    name = path.with_suffix("") if path.suffix.lower() in COMPRESSIONS else path
    return name.suffix.lower() if name.suffix.lower() in _READERS else None


def is_table(path: Path) -> bool:
    return table_format(path) is not None


def read_table(path: str | Path, columns: Iterable[str]) -> Iterator[Record]:
    """A table's rows, one at a time. `columns` are names that the caller may ask a row for."""
    for row in table_rows(Path(path), columns):
        if isinstance(row, InputError):
            raise row
        yield row


def table_rows(path: Path, columns: Iterable[str]) -> Iterator[Record | InputError]:
    """As `read_table`, but a bad line of JSON comes as its error, and reading goes on."""
    if (suffix := table_format(path)) is None:
        raise InputError(
            f"{path}: not a table but a spreadsheet; export it as CSV"
            if path.suffix.lower() in SPREADSHEETS
            else f"{path}: not a table; the name should end in {', '.join(_READERS)}, "
            f"and may add {', '.join(COMPRESSIONS)}"
        )
    return _READERS[suffix](path, {column_key(column) for column in columns})


class Table(NamedTuple):
    """`header` has every column that any row has, and no values."""

    header: Record
    rows: list[Record]

    @classmethod
    def of(cls, name: str | Path, records: Iterable[Record]) -> "Table":
        rows = list(records)
        return cls(Record(str(name), dict.fromkeys(key for row in rows for key in row.cells)), rows)


def load_table(path: Path, columns: Collection[str]) -> Table:
    """A whole table. To save memory, cells outside `columns` are left empty."""
    wanted = set(map(column_key, columns))

    def slim(record: Record) -> Record:
        cells = {key: value if _is_wanted(key, wanted) else None for key, value in record.cells.items()}
        return Record(record.where, cells)

    return Table.of(path, map(slim, read_table(path, columns)))
