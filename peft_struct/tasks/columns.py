"""Which column of a user's table plays which part."""

from collections.abc import Mapping
from itertools import chain

from peft_struct.errors import InputError
from peft_struct.tasks.catalog import BENCHMARKS
from peft_struct.tasks.records import Task
from peft_struct.tasks.tables import Record, column_key

# The names tried for each part, in order, when the user gives none.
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
        columns = {
            part: name for part, _, name in (item.partition("=") for item in columns.split(",") if item)
        }
    chosen = {part.strip().lower(): name.strip() for part, name in (columns or {}).items()}
    for part, name in chosen.items():
        if part not in DEFAULT_COLUMNS or not name:
            raise InputError(
                f"columns: expected PART=NAME with a part among {', '.join(DEFAULT_COLUMNS)}, found {part!r}"
            )
    if "target" in chosen and "label" in chosen:
        raise InputError("columns: name a target (to generate) or a label (to classify), not both")
    if len(set(map(column_key, chosen.values()))) < len(chosen):
        raise InputError("columns: one column cannot play two parts")
    return chosen


def _task_columns(task: Task | None) -> dict[str, str]:
    if task is None or task.name not in BENCHMARKS:
        return {}
    parts = ("source", "label" if task.labels else "target", "second")
    return dict(zip(parts, BENCHMARKS[task.name].columns, strict=False))


def candidate_names(chosen: Mapping[str, str], task: Task | None) -> list[str]:
    """Every name under which a column may be looked for."""
    return [*chosen.values(), *_task_columns(task).values(), *chain(*DEFAULT_COLUMNS.values())]


def with_task_columns(chosen: Mapping[str, str], task: Task | None, record: Record) -> dict[str, str]:
    """`chosen`, and a benchmark's own names where the table has them: in CONCODE, `code` is no source."""
    named = {*chosen, *(("target", "label") if chosen.keys() & {"target", "label"} else ())}
    taken = set(map(column_key, chosen.values()))
    own = {
        part: name for part, name in _task_columns(task).items() if part not in named and name not in taken
    }
    return {**{part: name for part, name in own.items() if name in record}, **chosen}


def find_column(record: Record, part: str, chosen: Mapping[str, str]) -> str | None:
    """The column for `part`: the user's choice, or else a default name that the table has."""
    if part in chosen:
        return chosen[part]
    taken = set(map(column_key, chosen.values()))
    return next((name for name in DEFAULT_COLUMNS[part] if name in record and name not in taken), None)


def require_column(record: Record, part: str, chosen: Mapping[str, str]) -> str:
    column = find_column(record, part, chosen)
    if column is None:
        raise InputError(
            f"{record.where}: no {part} column; {record.describe_columns()}. "
            f"Name one with --columns {part}=NAME"
        )
    return column
