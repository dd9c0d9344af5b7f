"""A user's own table, or folder of train, validation and test tables."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from itertools import islice
from pathlib import Path

from peft_struct.errors import InputError
from peft_struct.tasks.catalog import CODE_METRICS, LABEL_METRICS, TEXT_METRICS, summarization
from peft_struct.tasks.columns import candidate_names, find_column, require_column, with_task_columns
from peft_struct.tasks.functions import strip_documentation
from peft_struct.tasks.labels import infer_labels, is_truth_value, parse_label
from peft_struct.tasks.records import Example, Kind, Splits, Task
from peft_struct.tasks.splitting import split_files
from peft_struct.tasks.summaries import MIN_WORDS, count_words, hide_summary
from peft_struct.tasks.tables import TABLE_SUFFIXES, Record, read_table

_ROWS_INSPECTED = 200


@dataclass(frozen=True)
class Description:
    """What the user said about their table. Whatever is left open is read off the table."""

    task: Task | None
    kind: Kind | None
    columns: Mapping[str, str]
    language: str | None
    target_language: str | None
    labels: Sequence[str]


def table_files(data: Path) -> dict[str, Path]:
    """The table of each split. A single file is all training rows, until it is split."""
    if not data.is_dir():
        return {"train": data}
    return split_files(data, [f"{{split}}{suffix}" for suffix in TABLE_SUFFIXES])


def _choose_kind(head: list[Record], given: Description) -> Kind:
    first, chosen = head[0], given.columns
    label, target = (find_column(first, part, chosen) for part in ("label", "target"))
    if label and target and not chosen.keys() & {"label", "target"}:
        raise InputError(
            f"{first.where}: both {target!r} and {label!r} could be the answer; "
            f"choose with --columns target={target} or --columns label={label}"
        )
    if find_column(first, "second", chosen):
        return "pair"
    if given.labels or (label and "target" not in chosen):
        return "classification"
    answers = [text for record in head if target and (text := record.text(target))]
    return "classification" if answers and all(map(is_truth_value, answers)) else "generation"


def _choose_columns(first: Record, kind: Kind, chosen: Mapping[str, str]) -> list[str]:
    """The columns of the source, the answer and, for a pair, the second source."""
    if "second" in chosen and kind != "pair":
        raise InputError(f"columns: a {kind} task has no second input")
    usual, other = ("target", "label") if kind == "generation" else ("label", "target")
    swapped = other in chosen or (not find_column(first, usual, chosen) and find_column(first, other, chosen))
    parts = ["source", other if swapped else usual, *(["second"] if kind == "pair" else [])]
    return [require_column(first, part, chosen) for part in parts]


def _read_rows(path: Path, split: str, columns: list[str]) -> Iterator[tuple[str, Example]]:
    source, answer, *second = columns
    answered = True if split != "test" else None
    for record in read_table(path, columns):
        if answered is None:
            answered = answer in record
        target = record.text(answer) if answered or answer in record else ""
        yield record.where, Example(record.text(source), target, *map(record.text, second))


def _gives_away(source: str, target: str | int) -> bool:
    return count_words(str(target)) >= MIN_WORDS and hide_summary(source, str(target)) != source


def _is_in_documentation(row: Example, language: str) -> bool:
    """Whether a target that its source gives away is a summary, and not code to be extracted or edited."""
    code, target = strip_documentation(row.source, language), str(row.target)
    # After a fix of one operator, the target has all of its source's words, those of the comments too.
    return not any(
        hide_summary(code, text) != code for text in (target, strip_documentation(target, language))
    )


def _new_task(kind: Kind, given: Description, train: list[Example], path: Path) -> Task:
    if kind != "generation":
        labels = tuple(given.labels) or infer_labels(
            (str(row.target) for row in train if row.target), str(path)
        )
        return Task(kind, kind, given.language, None, LABEL_METRICS, 512, 0, labels)
    if given.target_language:
        return Task(kind, kind, given.language, given.target_language, CODE_METRICS, 320, 256)
    head = train[:_ROWS_INSPECTED]
    leaky = [row for row in head if _gives_away(row.source, row.target)]
    if language := given.language:
        if any(_is_in_documentation(row, language) for row in leaky):
            return summarization(language)
    elif given.kind is None and len(leaky) > len(head) / 2:
        raise InputError(
            f"{path}: most sources contain their targets; pass --language to have docstrings and "
            "comments removed, or --task generation to train on the rows as they are"
        )
    return Task(kind, kind, given.language, None, TEXT_METRICS, 320, 256)


def read_own_data(data: Path, given: Description) -> Splits:
    files = table_files(data)
    head = list(
        islice(read_table(files["train"], candidate_names(given.columns, given.task)), _ROWS_INSPECTED)
    )
    if not head:
        raise InputError(f"{files['train']}: no rows")
    kind = given.kind or _choose_kind(head, given)
    if given.labels if kind == "generation" else given.target_language:
        unused = "--labels" if kind == "generation" else "--target-language"
        raise InputError(f"{files['train']}: the task is {kind}, which takes no {unused}")
    columns = _choose_columns(head[0], kind, with_task_columns(given.columns, given.task, head[0]))
    located = {split: list(_read_rows(path, split, columns)) for split, path in files.items()}
    for split, path in files.items():
        if not located[split]:
            raise InputError(f"{path}: the {split} split has no rows")
    for column, part in zip(columns, ("source", "target", "second"), strict=False):
        if not any(getattr(row, part) for _, row in located["train"]):
            raise InputError(f"{files['train']}: the column {column!r} is empty")
    task = given.task or _new_task(kind, given, [row for _, row in located["train"]], files["train"])
    rows = {
        split: [
            replace(row, target=parse_label(row.target, task.labels, where))
            if task.labels and row.target
            else row
            for where, row in pairs
        ]
        for split, pairs in located.items()
    }
    inputs = " and ".join(map(repr, [columns[0], *columns[2:]]))
    notes = [f"The task is {task.name}, from {inputs} to {columns[1]!r}."]
    if len(task.labels) == 2:
        notes.append(f"The positive class is {task.labels[1]!r}.")
    return Splits(task, rows["train"], rows.get("validation", ()), rows.get("test", ()), notes)
