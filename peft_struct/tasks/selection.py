"""From the rows that a reader found to the rows that a model sees."""

import hashlib
import json
from collections.abc import Iterable, Sequence
from dataclasses import replace

from peft_struct.errors import InputError
from peft_struct.tasks.catalog import MISUSE_TASK
from peft_struct.tasks.functions import dedent, strip_documentation
from peft_struct.tasks.records import Example, Splits, Task, TaskData
from peft_struct.tasks.splitting import hold_out_rows
from peft_struct.tasks.summaries import hide_summary


def prepare_source(task: Task, text: str) -> str:
    """What training does to a source, and prediction must do too."""
    text = text.replace("\r\n", "\n").rstrip()
    if task.source_language and (task.summarizes or task.name == MISUSE_TASK):
        return strip_documentation(text, task.source_language)
    return dedent(text, task.source_language) if task.source_language and task.dedents else text


def _prepare(task: Task, row: Example) -> Example:
    if task.dedents:
        return Example(
            prepare_source(task, row.source), row.target, row.second and prepare_source(task, row.second)
        )
    if not task.summarizes:
        return row
    return replace(row, source=hide_summary(prepare_source(task, row.source), str(row.target)))


def _with_every_split(found: Splits, needs_test: bool) -> Splits:
    """Stand in for a split that is absent or has no answers, so that no row both tunes and scores."""
    has_validation, has_test = (
        any(row.target != "" for row in rows) for rows in (found.validation, found.test)
    )
    if has_validation and has_test:
        return found
    if has_validation and not needs_test:
        return replace(found, test=(), official_test=False)
    # Prepared first, since two functions that differ only in their docstrings are the same input.
    notes = list(found.notes)
    rows = _select(found.task, "train", found.train, None, None, notes)
    train, validation, *extra = hold_out_rows(rows, 1 if has_validation or has_test else 2)
    lack = "The test split has no answers" if found.test else "There is no test split"
    tuning = "settings are chosen on rows held out of training"
    if has_test:
        test, note = (
            found.test,
            f"There are no validation answers, so {tuning}.",
        )
    elif has_validation:
        test = found.validation
        note = f"{lack}, so the validation split is scored, and {tuning}."
    else:
        test, note = extra[0], f"{lack}, so validation and test rows were held out of training."
    return Splits(found.task, train, validation, test, [*notes, note], found.official_test and has_test)


def _visiting_order(size: int, limit: int | None) -> Iterable[int]:
    if limit is None or limit >= size:
        return range(size)
    import numpy

    # RandomState, unlike Generator, promises the same stream in every release.
    return map(int, numpy.random.RandomState(0).permutation(size))


def _select(
    task: Task,
    split: str,
    rows: Sequence[Example],
    limit: int | None,
    max_chars: int | None,
    notes: list[str],
) -> list[Example]:
    chosen: dict[int, Example] = {}
    empty = short = 0
    size = 2 if task.twins else 1
    groups = limit and max(1, limit // size)
    for number in _visiting_order(len(rows) // size, groups):
        try:
            group = {
                index: _prepare(task, rows[index]) for index in range(number * size, (number + 1) * size)
            }
        except InputError as error:
            raise InputError(f"row {number * size + 1} of the {split} split: {error}") from None
        texts = [text for row in group.values() for text in row.texts]
        if not all(texts):
            empty += size
        elif max_chars is None or all(len(text) <= max_chars for text in texts):
            short += size
            if len(chosen) // size != groups:
                chosen |= group
            if len(chosen) // size == groups and max_chars is None:
                break
    if not chosen:
        condition = (
            f" of at most {max_chars} characters" if max_chars else " with both an input and an answer"
        )
        raise InputError(f"the {split} split has no rows{condition}")
    if empty:
        notes.append(f"Left out {empty:,} {split} rows with an empty input or answer.")
    if max_chars is not None:
        notes.append(
            f"Kept the {short:,} of {len(rows):,} {split} rows with no side over {max_chars} characters."
        )
    available = short if max_chars is not None else len(rows) - empty
    if len(chosen) < available:
        notes.append(f"Took a fixed sample of {len(chosen):,} from {available:,} {split} rows.")
    return [chosen[index] for index in sorted(chosen)]


def _digest(rows: list[Example]) -> str:
    digest = hashlib.sha256()
    for row in rows:
        digest.update(json.dumps([row.source, row.second, row.target]).encode())
    return digest.hexdigest()


def select_rows(
    found: Splits, limit: int | None, eval_limit: int | None, max_chars: int | None, needs_test: bool
) -> TaskData:
    found = _with_every_split(found, needs_test)
    notes = list(found.notes)
    rows = {
        "train": _select(found.task, "train", found.train, limit, max_chars, notes),
        "validation": _select(found.task, "validation", found.validation, eval_limit, max_chars, notes),
        "test": _select(found.task, "test", found.test, eval_limit, max_chars, notes) if found.test else [],
    }
    hashes = {split: _digest(rows[split]) for split in rows}
    official = found.official_test and len(rows["test"]) == len(found.test)
    return TaskData(found.task, rows["train"], rows["validation"], rows["test"], notes, hashes, official)
