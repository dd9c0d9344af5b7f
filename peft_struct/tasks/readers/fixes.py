"""A table of real fixes, each of which replaced one variable by another."""

from pathlib import Path
from typing import NamedTuple

from peft_struct.analysis import parse
from peft_struct.data.choices import Choices
from peft_struct.data.functions import strip_documentation
from peft_struct.data.splitting import squeeze
from peft_struct.data.tables import Record, load_table
from peft_struct.errors import InputError
from peft_struct.tasks.kinds.locating import REAL_FIX
from peft_struct.tasks.readers.bugs import MAX_TRAINED_CHARS, Twins
from peft_struct.tasks.readers.own_data import origin_of
from peft_struct.tasks.records import Example, TaskData

_PLACED = ("start", "wrong", "right")


class Fix(NamedTuple):
    where: str
    buggy: str
    fixed: str


def _fixed(record: Record) -> str:
    if "fixed" in record:
        return record.text("fixed")
    (start, wrong, right), buggy = (record.text(each).strip() for each in _PLACED), str(record.cells["buggy"])
    start = start.removesuffix(".0")  # as pandas may write a whole number
    if not (start.isdecimal() and len(start) < 10 and wrong and buggy.startswith(wrong, int(start))):
        raise InputError(
            f"{record.where}: {wrong[:40]!r} does not stand at character {start[:20]} of `buggy`"
        )
    return (buggy[: int(start)] + right + buggy[int(start) + len(wrong) :]).replace("\r\n", "\n")


def read_fixes(path: Path) -> list[Fix]:
    if not path.is_file():
        raise InputError(f"{path}: no such file")
    table = load_table(path, ("buggy", "fixed", *_PLACED))
    header = table.header
    if not table.rows:
        raise InputError(f"{path}: no rows")
    if "buggy" not in header or not ("fixed" in header or all(each in header for each in _PLACED)):
        raise InputError(
            f"{header.where}: fixes need the columns buggy and fixed, or buggy, start, wrong and right; "
            f"{header.describe_columns()}"
        )
    return [Fix(record.where, record.text("buggy"), _fixed(record)) for record in table.rows]


def twins_of(fix: Fix, language: str) -> Twins | None:
    """The fixed function and the buggy one, or None unless they differ in just one token."""
    try:
        buggy, fixed = (parse(strip_documentation(text, language), language) for text in fix[1:])
    except InputError as error:
        raise InputError(f"{fix.where}: {error}") from None
    pairs = zip(buggy.leaves, fixed.leaves, strict=True) if len(buggy.leaves) == len(fixed.leaves) else ()
    changes = [(old, fixed.text(new)) for old, new in pairs if buggy.text(old) != fixed.text(new)]
    if len(changes) != 1:
        return None
    [(leaf, right)], origin = changes, REAL_FIX + origin_of(fix.where)
    before, after = buggy.source[: buggy.starts[leaf]].decode(), buggy.source[buggy.ends[leaf] :].decode()
    # Both have one layout, so that white space does not tell them apart.
    clean = Example(before + right + after, (), origin=origin)
    return clean, Example(buggy.source.decode(), (len(before), right), origin=origin)


def fixes_to_train_on(fixes: list[Fix], data: TaskData) -> tuple[list[Example], str]:
    """The rows that can be learned and are not held out in `data`, and a note on them."""
    language = str(data.task.source_language)
    usable = [
        (clean, buggy)
        for clean, buggy in filter(None, (twins_of(fix, language) for fix in fixes))
        if len(buggy.source) <= MAX_TRAINED_CHARS and Choices(buggy.source, language).find(buggy.target)
    ]
    if not usable:
        raise InputError(f"--fixes: no row replaces one use of a {language} variable by another in scope")
    held_out = {squeeze(row.source) for row in (*data.validation, *data.test)}
    kept = [twins for twins in usable if held_out.isdisjoint(squeeze(row.source) for row in twins)]
    return [row for twins in kept for row in twins], (
        f"Added {len(kept):,} of {len(fixes):,} real fixes to training. {len(fixes) - len(usable):,} are too "
        f"long or not among the choices, and {len(usable) - len(kept):,} are of functions that are held out."
    )
