"""A user's own table, or folder of train, validation and test tables."""

import re
from collections.abc import Iterator, Mapping
from dataclasses import replace
from pathlib import Path

from peft_struct.data.labels import is_missing, is_number, is_truth_value
from peft_struct.data.splitting import split_files, unused_tables
from peft_struct.data.tables import TABLE_ENDINGS, Record, Table, column_key, load_table
from peft_struct.errors import InputError
from peft_struct.progress import printable
from peft_struct.tasks.kinds import KINDS, Kind
from peft_struct.tasks.kinds.base import Description, Located
from peft_struct.tasks.kinds.regression import NUMBER
from peft_struct.tasks.readers.columns import (
    candidate_names,
    find_column,
    require_column,
    trained_columns,
    with_task_columns,
)
from peft_struct.tasks.records import Example, Task, TaskData


def table_files(data: Path) -> dict[str, Path]:
    """The table of each split. A single file is all training rows, until it is split."""
    if not data.is_dir():
        return {"train": data}
    return split_files(data, [f"{{split}}{ending}" for ending in TABLE_ENDINGS])


def _choose_kind(table: Table, given: Description) -> Kind:
    """The one kind of task that a table can be."""
    header, chosen = table.header, given.columns
    target = None if "label" in chosen else find_column(header, "target", chosen)
    label = None if "target" in chosen else find_column(header, "label", chosen)
    if label and target:
        raise InputError(
            f"{header.where}: both {target!r} and {label!r} could be the answer; "
            f"choose with --columns target={target} or --columns label={label}"
        )
    if label and any(row.listed(label) is not None for row in table.rows):
        return KINDS["multilabel"]
    column = label or target
    answers = [(row.where, text) for row in table.rows if column and not is_missing(text := row.text(column))]
    fractions = [(where, text) for where, text in answers if not is_number(text)]
    if fractions and not given.labels and all(NUMBER.fullmatch(text) for _, text in fractions):
        raise InputError(
            f"{fractions[0][0]}: {fractions[0][1][:40]!r} reads like a score; "
            "choose with --task regression, classification or generation"
        )
    if find_column(header, "second", chosen):
        return KINDS["pair"]
    others = [(where, text) for where, text in answers if not is_truth_value(text)]
    if given.labels or label or (answers and not others):
        return KINDS["classification"]
    if others and (2 * len(others) < len(answers) or not fractions):
        raise InputError(
            f"{others[0][0]}: {others[0][1][:40]!r} is no truth value, yet the column {target!r} reads like "
            "classes; correct it, or choose with --task classification or --task generation"
        )
    return KINDS["generation"]


def _choose_columns(header: Record, kind: Kind, chosen: Mapping[str, str]) -> list[str]:
    """The columns of the source, the answer and, for a pair, the second source."""
    if "second" in chosen and kind.paired is False:
        raise InputError(f"columns: a {kind.name} task has no second input")
    paired = bool(find_column(header, "second", chosen)) if kind.paired is None else kind.paired
    usual = kind.answer_part
    other = "label" if usual == "target" else "target"
    swapped = other in chosen or (
        not find_column(header, usual, chosen) and find_column(header, other, chosen)
    )
    parts = ["source", other if swapped else usual, *(["second"] if paired else [])]
    return [require_column(header, part, chosen) for part in parts]


def _examples(table: Table, split: str, kind: Kind, columns: list[str]) -> Iterator[Located]:
    source, answer, *second = columns
    if not table.rows:
        raise InputError(f"{table.header.where}: the {split} split has no rows")
    answered = split != "test" or any(
        row.cells.get(column_key(answer)) not in (None, "") for row in table.rows
    )
    for row in table.rows:
        yield (
            row.where,
            Example(row.text(source), kind.cell(row, answer) if answered else "", *map(row.text, second)),
        )


def origin_of(where: str) -> str:
    """`rows.csv:12` for the place of a table's row."""
    return printable(Path(re.sub(r", \w+ (\d+)$", r":\1", where)).name)


def read_answered(
    table: Path, task: Task, chosen: Mapping[str, str], trained: Mapping[str, str]
) -> list[Example]:
    """All the rows of a table of sources and targets. `trained` is as for `trained_columns`."""
    found = load_table(table, [*trained.values(), *candidate_names(chosen, task)])
    if not found.rows:
        raise InputError(f"{table}: no rows")
    named = with_task_columns({**trained_columns(found.header, trained), **chosen}, task, found.header)
    located = _examples(found, "train", task.behaviour, _choose_columns(found.header, task.behaviour, named))
    return [replace(row, origin=origin_of(where)) for where, row in located]


def read_own_data(data: Path, given: Description) -> TaskData:
    files = table_files(data)
    name, train = str(files["train"]), load_table(files["train"], candidate_names(given.columns, given.task))
    if not train.rows:
        raise InputError(f"{name}: no rows")
    kind = given.kind or _choose_kind(train, given)
    kind.refuse_unused(given, name)
    columns = _choose_columns(train.header, kind, with_task_columns(given.columns, given.task, train.header))
    located = {
        split: list(_examples(train if split == "train" else load_table(path, columns), split, kind, columns))
        for split, path in files.items()
    }
    for column, part in zip(columns, ("source", "target", "second"), strict=False):
        if not any(getattr(row, part) for _, row in located["train"]):
            raise InputError(f"{name}: the column {column!r} is empty")
    held_out = [*located.get("validation", ()), *located.get("test", ())]
    task = given.task or replace(
        kind.new_task(given, located["train"], held_out, name), paired=len(columns) > 2
    )
    rows = {
        split: [
            Example(row.source, kind.parse(row.target, task, where), row.second, origin_of(where))
            for where, row in pairs
        ]
        for split, pairs in located.items()
    }
    inputs = " and ".join(map(repr, [columns[0], *columns[2:]]))
    notes = [f"The task is {task.name}, from {inputs} to {columns[1]!r}."]
    if len(task.labels) == 2 and "f1" in task.metrics:
        notes.append(f"The positive class is {task.labels[1]!r}.")
        if not (given.task or given.labels or all(map(is_truth_value, task.labels))):
            notes.append(
                f"For the precision, recall and F1 of the other, pass --labels {','.join(task.labels[::-1])}."
            )
    if data.is_dir():
        notes += unused_tables(data, files.values())
    return TaskData(task, rows["train"], rows.get("validation", ()), rows.get("test", ()), notes)
