"""From the rows that a reader found to the rows that a model sees."""

import hashlib
import json
from collections.abc import Iterator, Sequence
from dataclasses import replace
from functools import partial

from peft_struct.data.functions import dedent, strip_and_check
from peft_struct.data.splitting import hold_out, squeeze
from peft_struct.data.summaries import hide_summary
from peft_struct.data.workers import map_items
from peft_struct.errors import InputError
from peft_struct.progress import Monitor
from peft_struct.tasks.catalog import MISUSE_TASKS
from peft_struct.tasks.records import Example, Lazy, Task, TaskData


def prepare_source(task: Task, text: str) -> str:
    """What training does to a source, and prediction must do too."""
    return _prepare_source(task, text)[0]


def _prepare_source(task: Task, text: str) -> tuple[str, bool]:
    """Also whether the result was seen to parse."""
    text, parses = text.replace("\r\n", "\n").rstrip(), False
    if task.source_language and (task.summarizes or task.name in MISUSE_TASKS):
        text, parses = strip_and_check(text, task.source_language)
    elif task.source_language and task.dedents:
        text = dedent(text, task.source_language)
    return (" ".join(text.split()), False) if task.collapses else (text, parses)


def input_key(row: Example) -> str:
    """What makes two rows duplicates: the same input, and for a pair in either order."""
    return "\0".join(sorted(map(squeeze, row.inputs)))


def prepare_row(task: Task, split: str, numbered: tuple[int, Example]) -> tuple[Example, bool]:
    number, row = numbered
    try:
        code, parses = _prepare_source(task, row.source)
        source = hide_summary(code, row.target) if task.summarizes else code
        second = row.second and prepare_source(task, row.second)
        return Example(source, row.target, second, row.origin), parses and source == code
    except InputError as error:
        raise InputError(f"row {number + 1} of the {split} split: {error}") from None


def _prepare_or_empty(task: Task, split: str, numbered: tuple[int, Example]) -> tuple[Example, bool]:
    try:
        return prepare_row(task, split, numbered)
    except InputError:
        return Example("", ""), False


class _Selector:
    def __init__(self, found: TaskData, monitor: Monitor, skips_bad_rows: bool) -> None:
        self._prepare = _prepare_or_empty if skips_bad_rows else prepare_row
        self.task, self.notes, self.monitor = found.task, list(found.notes), monitor
        self.parsed: set[str] = set()

    def prepared(self, split: str, rows: Sequence[Example], numbers: Sequence[int]) -> Iterator[Example]:
        task = self.task
        if not (task.summarizes or (task.dedents and task.source_language) or task.collapses):
            yield from (rows[number] for number in numbers)
            return
        items = Lazy(len(numbers), lambda at: (numbers[at], rows[numbers[at]]))
        work = partial(self._prepare, task, split)
        for row, parses in map_items(work, items, self.monitor, f"preparing {split} rows"):
            if parses:
                self.parsed.add(row.source)
            yield row

    def select(
        self,
        split: str,
        rows: Sequence[Example],
        limit: int | None,
        max_chars: int | None,
        ready: bool = False,
    ) -> list[Example]:
        """Up to `limit` of the rows that are neither empty nor too long. `ready` ones are prepared."""
        size = 2 if self.task.twins else 1
        wanted = len(rows) if limit is None else max(1, limit // size) * size
        order = _visiting_order(len(rows), size, wanted)
        chosen: dict[int, Example] = {}
        empty = short = visited = 0
        # To count the short rows, all are visited. Otherwise just as many as are still wanted.
        while visited < len(order) and (max_chars or len(chosen) < wanted):
            numbers = order[visited : len(order) if max_chars else visited + wanted - len(chosen)]
            visited += len(numbers)
            found = (rows[number] for number in numbers) if ready else self.prepared(split, rows, numbers)
            for group in zip(*[iter(zip(numbers, found, strict=True))] * size, strict=True):
                texts = [text for _, row in group for text in row.texts]
                if not all(texts):
                    empty += size
                elif max_chars is None or all(len(text) <= max_chars for text in texts):
                    short += size
                    chosen.update(group if len(chosen) < wanted else ())
        if not chosen:
            condition = (
                f"of at most {max_chars} characters" if max_chars else "with both an input and an answer"
            )
            raise InputError(f"the {split} split has no rows {condition}")
        if empty:
            self.notes.append(f"Left out {empty:,} {split} rows with an empty input or answer.")
        if max_chars is not None:
            self.notes.append(
                f"Kept the {short:,} of {len(rows):,} {split} rows with no side over {max_chars} characters."
            )
        available = short if max_chars is not None else len(rows) - empty
        if len(chosen) < available:
            self.notes.append(f"Took a fixed sample of {len(chosen):,} from {available:,} {split} rows.")
        if self.task.behaviour.writes_text:
            chosen |= {
                at: replace(row, origin=f"{split}:{at + 1}") for at, row in chosen.items() if not row.origin
            }
        return [chosen[number] for number in sorted(chosen)]

    def fill_splits(self, found: TaskData, needs_test: bool) -> tuple[TaskData, set[str]]:
        """Stand in for a split without answers, so that no row both tunes and scores.

        Also returns the splits that were prepared on the way.
        """
        has_validation, has_test = (
            any(row.target != "" for row in rows) for rows in (found.validation, found.test)
        )
        if has_validation and (has_test or not needs_test):
            return (found if has_test else replace(found, test=(), official_test=False)), set()
        # Prepared first, since two functions that differ only in their docstrings are the same input.
        keyed = ((input_key(row), row) for row in self.select("train", found.train, None, None))
        train, validation, *extra = hold_out(keyed, 1 if has_validation or has_test else 2, "different rows")
        lack = "The test split has no answers" if found.test else "There is no test split"
        tuning = "settings are chosen on rows held out of training"
        if has_test:
            test, note = found.test, f"There are no validation answers, so {tuning}."
        elif has_validation:
            test, note = found.validation, f"{lack}, so the validation split is scored, and {tuning}."
        else:
            test, note = extra[0], f"{lack}, so validation and test rows were held out of training."
        self.notes.append(note)
        filled = TaskData(found.task, train, validation, test, official_test=found.official_test and has_test)
        return filled, {"train", "validation", *(["test"] if extra else [])}


def _visiting_order(rows: int, size: int, wanted: int) -> Sequence[int]:
    """Row numbers, with each group of `size` together, in the order in which a sample takes them."""
    if wanted >= rows:
        return range(rows)
    import numpy

    # RandomState, unlike Generator, promises the same stream in every release.
    groups = numpy.random.RandomState(0).permutation(rows // size)
    return (groups[:, None] * size + numpy.arange(size)).ravel().tolist()


def _digest(rows: list[Example]) -> str:
    digest = hashlib.sha256()
    for row in rows:
        digest.update(json.dumps([row.source, row.second, row.target]).encode() + row.fields.encode())
    return digest.hexdigest()


def add_training_rows(data: TaskData, rows: list[Example], note: str) -> None:
    """After `select_rows`, so that no limit drops them."""
    data.train = train = [*data.train, *rows]
    data.hashes["train"] = _digest(train)
    data.notes.append(note)


def select_rows(
    found: TaskData,
    limit: int | None,
    eval_limit: int | None,
    max_chars: int | None,
    needs_test: bool,
    monitor: Monitor,
    skips_bad_rows: bool = False,
) -> TaskData:
    selector = _Selector(found, monitor, skips_bad_rows)
    found, ready = selector.fill_splits(found, needs_test)
    splits = {
        "train": (found.train, limit),
        "validation": (found.validation, eval_limit),
        "test": (found.test, eval_limit),
    }
    rows = {
        split: selector.select(split, examples, most, max_chars, split in ready)
        if examples or split != "test"
        else []
        for split, (examples, most) in splits.items()
    }
    hashes = {split: _digest(rows[split]) for split in rows}
    official = found.official_test and len(rows["test"]) == len(found.test)
    train, validation, test = rows.values()
    return TaskData(found.task, train, validation, test, selector.notes, hashes, official, selector.parsed)
