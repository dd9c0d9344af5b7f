"""A user's own table, or folder of train, validation and test tables."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from pathlib import Path

from peft_struct.errors import InputError
from peft_struct.tasks.catalog import CODE_METRICS, LABEL_METRICS, TEXT_METRICS, summarization
from peft_struct.tasks.columns import candidate_names, find_column, require_column, with_task_columns
from peft_struct.tasks.functions import strip_documentation
from peft_struct.tasks.labels import infer_labels, is_missing, is_number, is_truth_value, read_label
from peft_struct.tasks.records import Example, Kind, Splits, Task
from peft_struct.tasks.splitting import split_files, unused_tables
from peft_struct.tasks.summaries import MIN_WORDS, count_words, hide_summary
from peft_struct.tasks.tables import TABLE_ENDINGS, Table, load_table

# A row, after the file and line that it came from.
Located = tuple[str, Example]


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
    return split_files(data, [f"{{split}}{ending}" for ending in TABLE_ENDINGS])


def _choose_kind(table: Table, given: Description) -> Kind:
    header, chosen = table.header, given.columns
    target = None if "label" in chosen else find_column(header, "target", chosen)
    label = None if "target" in chosen else find_column(header, "label", chosen)
    if label and target:
        raise InputError(
            f"{header.where}: both {target!r} and {label!r} could be the answer; "
            f"choose with --columns target={target} or --columns label={label}"
        )
    if find_column(header, "second", chosen):
        return "pair"
    if given.labels or label:
        return "classification"
    answers = [(row.where, text) for row in table.rows if target and not is_missing(text := row.text(target))]
    others = [(where, text) for where, text in answers if not is_truth_value(text)]
    if answers and not others:
        return "classification"
    if others and (2 * len(others) < len(answers) or all(is_number(text) for _, text in others)):
        where, text = others[0]
        raise InputError(
            f"{where}: {text[:40]!r} is no truth value, yet the column {target!r} reads like classes; "
            "correct it, or choose with --task classification or --task generation"
        )
    return "generation"


def _choose_columns(table: Table, kind: Kind, chosen: Mapping[str, str]) -> list[str]:
    """The columns of the source, the answer and, for a pair, the second source."""
    if "second" in chosen and kind != "pair":
        raise InputError(f"columns: a {kind} task has no second input")
    header = table.header
    usual, other = ("target", "label") if kind == "generation" else ("label", "target")
    swapped = other in chosen or (
        not find_column(header, usual, chosen) and find_column(header, other, chosen)
    )
    parts = ["source", other if swapped else usual, *(["second"] if kind == "pair" else [])]
    return [require_column(header, part, chosen) for part in parts]


def _examples(table: Table, split: str, columns: list[str]) -> Iterator[Located]:
    source, answer, *second = columns
    if not table.rows:
        raise InputError(f"{table.header.where}: the {split} split has no rows")
    answered = split != "test" or answer in table.header
    for row in table.rows:
        yield (
            row.where,
            Example(row.text(source), row.text(answer) if answered else "", *map(row.text, second)),
        )


def _gives_away(row: Example) -> bool:
    """Whether the target stands in its source beside other words. A fix of one operator has them all."""
    target = str(row.target)
    if count_words(target) < MIN_WORDS:
        return False
    hidden = hide_summary(row.source, target)
    return hidden != row.source and any(map(str.isalnum, hidden))


def _is_in_documentation(row: Example, language: str) -> bool:
    """Whether a target that its source gives away is a summary, and not code to be extracted or edited."""
    code, target = strip_documentation(row.source, language), str(row.target)
    return not any(
        hide_summary(code, text) != code for text in (target, strip_documentation(target, language))
    )


def _new_task(kind: Kind, given: Description, located: Mapping[str, list[Located]], path: Path) -> Task:
    language = given.language
    if kind != "generation":
        cells = ((where, str(row.target)) for where, row in located["train"])
        labels = tuple(given.labels) or infer_labels(cells, str(path))
        return Task(kind, kind, language, None, LABEL_METRICS, 512, 0, labels, dedents=True)
    if given.target_language:
        # A target that is code follows its source's indentation, so that must stay.
        return Task(kind, kind, language, given.target_language, CODE_METRICS, 320, 256)
    first_leak = None
    for where, row in (each for rows in located.values() for each in rows):
        if _gives_away(row):
            if language and _is_in_documentation(row, language):
                return summarization(language)
            first_leak = first_leak or where
    if first_leak and given.kind is None:
        raise InputError(
            f"{first_leak}: this source contains its target; pass "
            f"{'--task summarize' if language else '--language'} to have summaries, docstrings and comments "
            "removed from the sources, or --task generation to train on the rows as they are"
        )
    return Task(kind, kind, language, None, TEXT_METRICS, 320, 256, dedents=True)


def read_own_data(data: Path, given: Description) -> Splits:
    files = table_files(data)
    train = load_table(files["train"], candidate_names(given.columns, given.task))
    if not train.rows:
        raise InputError(f"{files['train']}: no rows")
    kind = given.kind or _choose_kind(train, given)
    if given.labels if kind == "generation" else given.target_language:
        unused = "--labels" if kind == "generation" else "--target-language"
        raise InputError(f"{files['train']}: the task is {kind}, which takes no {unused}")
    columns = _choose_columns(train, kind, with_task_columns(given.columns, given.task, train.header))
    located = {
        split: list(_examples(train if split == "train" else load_table(path, columns), split, columns))
        for split, path in files.items()
    }
    for column, part in zip(columns, ("source", "target", "second"), strict=False):
        if not any(getattr(row, part) for _, row in located["train"]):
            raise InputError(f"{files['train']}: the column {column!r} is empty")
    task = given.task or _new_task(kind, given, located, files["train"])
    rows = {
        split: [
            replace(row, target=read_label(str(row.target), task.labels, where)) if task.labels else row
            for where, row in pairs
        ]
        for split, pairs in located.items()
    }
    inputs = " and ".join(map(repr, [columns[0], *columns[2:]]))
    notes = [f"The task is {task.name}, from {inputs} to {columns[1]!r}."]
    if len(task.labels) == 2:
        notes.append(f"The positive class is {task.labels[1]!r}.")
        if not (given.task or given.labels or all(map(is_truth_value, task.labels))):
            notes.append(
                f"For the precision, recall and F1 of the other, pass --labels {','.join(task.labels[::-1])}."
            )
    if data.is_dir():
        notes += unused_tables(data, files.values())
    return Splits(task, rows["train"], rows.get("validation", ()), rows.get("test", ()), notes)
