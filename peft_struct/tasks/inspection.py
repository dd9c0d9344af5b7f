"""What a run should know about its rows before it trains."""

from peft_struct.analysis import has_errors
from peft_struct.data.splitting import squeeze
from peft_struct.data.workers import map_items
from peft_struct.errors import InputError
from peft_struct.progress import Monitor
from peft_struct.tasks.records import Example, TaskData
from peft_struct.tasks.selection import input_key


def _is_partial(side: tuple[str, str]) -> bool:
    try:
        return has_errors(*side)
    except InputError:
        return True


def _unchecked(data: TaskData, row: Example, with_target: bool) -> list[tuple[str, str]]:
    task, language = data.task, data.task.source_language
    sides = [(text, language) for text in row.inputs if language and text not in data.parsed]
    if with_target and task.target_language:
        sides.append((str(row.target), task.target_language))
    return sides


def audit(data: TaskData, monitor: Monitor | None = None) -> dict[str, dict[str, int]]:
    """Counts of rows that were partly parsed, and of test rows that are also in the training split.

    `partly_parsed` has, for each split, the rows whose code has a syntax error or is past the parser's
    limits. `train_test_overlap` has the test rows whose `inputs` are those of a training row, white
    space aside, and the `rows` among them whose answer is the same too.
    """
    # Evaluation targets are for the metrics alone.
    code = {
        split: [_unchecked(data, row, split == "train") for row in rows]
        for split, rows in data.splits.items()
    }
    sides = list(dict.fromkeys(side for rows in code.values() for row in rows for side in row))
    verdicts = map_items(_is_partial, sides, monitor or Monitor(quiet=True), "checking the code")
    broken = {side for is_partial, side in zip(verdicts, sides, strict=True) if is_partial}
    partly_parsed = {split: sum(not broken.isdisjoint(row) for row in rows) for split, rows in code.items()}
    # Hashes, since the keys of 900,000 pairs would take gigabytes.
    trained, tested = (
        [(hash(input_key(row)), hash(squeeze(str(row.target)))) for row in rows]
        for rows in (data.train, data.test)
    )
    inputs, whole = {key for key, _ in trained}, set(trained)
    overlap = {"inputs": sum(key in inputs for key, _ in tested), "rows": sum(row in whole for row in tested)}
    return {"partly_parsed": partly_parsed, "train_test_overlap": overlap}


def exemplar_snippets(data: TaskData) -> tuple[list[str], str]:
    """The training split's distinct code and its language: the sources, or else the targets."""
    task = data.task
    language = task.source_language or task.target_language
    if language is None:
        raise InputError(
            "Pass-Tuning takes its exemplar from code, and no side of this task is known to be code; "
            "pass --language for the sources or --target-language for the targets"
        )
    if task.source_language:
        return list(dict.fromkeys(text for row in data.train for text in row.inputs)), language
    # Some training targets are also evaluation answers, which must not reach the prefix.
    answers = {squeeze(str(row.target)) for row in (*data.validation, *data.test)}
    targets = list(dict.fromkeys(str(row.target) for row in data.train))
    return [code for code in targets if squeeze(code) not in answers] or targets, language
