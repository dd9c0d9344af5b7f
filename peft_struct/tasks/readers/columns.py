"""Which column of a user's table plays which part."""

from collections.abc import Iterable, Mapping
from itertools import chain

from peft_struct.data.tables import Record, column_digest, column_key
from peft_struct.errors import InputError
from peft_struct.tasks.catalog import BENCHMARKS
from peft_struct.tasks.records import Task

# The names that stand for each part when the user gives none.
DEFAULT_COLUMNS = {
    "source": ("source", "input", "code", "func", "code1", "func1", "text"),
    "second": ("second", "code2", "func2"),
    "target": ("target", "output", "summary", "docstring"),
    "label": ("label",),
}
Columns = Mapping[str, str] | str | None


def parse_columns(columns: Columns) -> dict[str, str]:
    """A mapping from part to column name, given as one or as text such as `source=code,target=doc`."""
    if isinstance(columns, str):
        pairs = [item.partition("=")[::2] for item in columns.split(",") if item]
    else:
        pairs = list((columns or {}).items())
    chosen = {part.strip().lower(): name.strip() for part, name in pairs}
    for part, name in chosen.items():
        if part not in DEFAULT_COLUMNS or not name:
            raise InputError(
                f"columns: expected PART=NAME with a part among {', '.join(DEFAULT_COLUMNS)}, found {part!r}"
            )
    if len(chosen) < len(pairs):
        raise InputError("columns: name each part once")
    if "target" in chosen and "label" in chosen:
        raise InputError("columns: name a target (to generate) or a label (to classify), not both")
    if len(set(map(column_key, chosen.values()))) < len(chosen):
        raise InputError("columns: one column cannot play two parts")
    return chosen


def _task_columns(task: Task | None) -> dict[str, str]:
    if task is None or task.name not in BENCHMARKS:
        return {}
    parts = ("source", task.behaviour.answer_part, "second")
    return dict(zip(parts, BENCHMARKS[task.name].columns, strict=False))


def candidate_names(chosen: Mapping[str, str], task: Task | None) -> list[str]:
    """Every name under which a column may be looked for."""
    return [*chosen.values(), *_task_columns(task).values(), *chain(*DEFAULT_COLUMNS.values())]


def with_task_columns(chosen: Mapping[str, str], task: Task | None, header: Record) -> dict[str, str]:
    """`chosen`, and a benchmark's own names where the table has them: in CONCODE, `code` is no source."""
    named = {*chosen, *(("target", "label") if chosen.keys() & {"target", "label"} else ())}
    taken = set(map(column_key, chosen.values()))
    own = {
        part: name for part, name in _task_columns(task).items() if part not in named and name not in taken
    }
    return {**{part: name for part, name in own.items() if name in header}, **chosen}


def trained_columns(header: Record, trained: Mapping[str, str]) -> dict[str, str]:
    """Those of training's columns that the table has. An adapter's card names them by their digests."""
    keys = {spelling: key for key in header.cells for spelling in (key, column_digest(key))}
    return {part: keys.get(name, name) for part, name in trained.items() if name in keys or name in header}


def only_column(header: Record, names: Iterable[str], role: str, option: str) -> str | None:
    """The one of `names` that the table has. Several are an error that points to `option`."""
    present = [name for name in dict.fromkeys(names) if name in header]
    if len(present) > 1:
        listed = ", ".join(repr(name[:40]) for name in present[:20])
        raise InputError(f"{header.where}: any of {listed} could be the {role}; name one with {option}")
    return present[0] if present else None


def find_column(header: Record, part: str, chosen: Mapping[str, str]) -> str | None:
    """The column for `part`: the user's choice, or else the one default name that the table has."""
    if part in chosen:
        return chosen[part]
    taken = set(map(column_key, chosen.values()))
    free = (name for name in DEFAULT_COLUMNS[part] if name not in taken)
    return only_column(header, free, part, f"--columns {part}=NAME")


def require_column(header: Record, part: str, chosen: Mapping[str, str]) -> str:
    column = find_column(header, part, chosen)
    if column is None:
        raise InputError(
            f"{header.where}: no {part} column; {header.describe_columns()}. "
            f"Name one with --columns {part}=NAME"
        )
    return column
