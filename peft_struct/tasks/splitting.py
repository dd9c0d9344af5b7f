"""Dividing rows into splits, the same way on every machine and with every seed."""

import hashlib
from collections import defaultdict
from collections.abc import Iterable, Sequence
from pathlib import Path

from peft_struct.errors import InputError
from peft_struct.tasks.file_kinds import SPREADSHEETS
from peft_struct.tasks.records import Example
from peft_struct.tasks.tables import is_table

SPLIT_NAMES = {"train": ("train",), "validation": ("valid", "validation", "dev", "val"), "test": ("test",)}
HELD_OUT_SHARE = 0.1
MAX_HELD_OUT_ROWS = 2000


def squeeze(text: str) -> str:
    """Text without its white space, by which two rows count as the same."""
    return "".join(text.split())


def input_key(row: Example) -> str:
    """What makes two rows duplicates: the same input, and for a pair in either order."""
    return "\0".join(sorted(map(squeeze, row.inputs)))


def split_files(folder: Path, patterns: Sequence[str]) -> dict[str, Path]:
    """Each split's file in `folder`, whose name is one of `patterns` with `{split}` filled in."""
    present = sorted(path for path in folder.iterdir() if path.is_file())
    found = {}
    for split, spellings in SPLIT_NAMES.items():
        names = {pattern.format(split=spelling) for pattern in patterns for spelling in spellings}
        matches = [path for path in present if path.name.lower() in names]
        if len(matches) > 1:
            raise InputError(
                f"{folder}: both {matches[0].name} and {matches[1].name} could be the {split} split"
            )
        if matches:
            found[split] = matches[0]
    return found


def tables_in(folder: Path) -> list[Path]:
    """The files directly in `folder` that hold rows, be it in a form that cannot be read."""
    return sorted(
        path
        for path in folder.iterdir()
        if path.is_file()
        and not path.name.startswith(".")
        and (is_table(path) or is_table(path.with_suffix("")) or path.suffix.lower() in SPREADSHEETS)
    )


def unused_tables(folder: Path, used: Iterable[Path]) -> list[str]:
    """A note that names the tables beside the splits that play no part, if there are any."""
    names = [path.name for path in sorted({*tables_in(folder)} - {*used})]
    if not names:
        return []
    more = f" and {len(names) - 10} more" if len(names) > 10 else ""
    return [f"Not read, since only train, valid and test name a split: {', '.join(names[:10])}{more}."]


def hold_out(
    keyed: Iterable[tuple[str, Example]], parts: int, unit: str, notes: Sequence[str] = ()
) -> list[list[Example]]:
    """The rows left for training, then `parts` sets of about a tenth each, with no key in two sets.

    `unit` says what a key stands for, in the message when there are too few, and `notes` may say why.
    """
    groups: dict[str, list[Example]] = defaultdict(list)
    for key, row in keyed:
        groups[key].append(row)
    if len(groups) <= parts:
        lack = f"too few {unit} to split: found {len(groups)}, and need at least {parts + 1}"
        raise InputError(" ".join([f"{lack}.", *notes]) if notes else lack)
    order = sorted(groups, key=lambda key: hashlib.sha256(key.encode(errors="replace")).digest())
    waiting = [groups[key] for key in order]
    wanted = max(1, min(round(sum(map(len, waiting)) * HELD_OUT_SHARE), MAX_HELD_OUT_ROWS))
    held = []
    for later_parts in reversed(range(parts)):
        taken: list[Example] = []
        left: list[list[Example]] = []
        spare = len(waiting) - later_parts - 1
        for group in waiting:
            # A group that would overfill the part stays, so one large file cannot starve training.
            if spare and len(taken) < wanted and len(taken) + len(group) <= 1.5 * wanted:
                taken += group
                spare -= 1
            else:
                left.append(group)
        held.append(taken or left.pop(min(range(len(left)), key=lambda index: len(left[index]))))
        waiting = left
    return [[row for group in waiting for row in group], *held]


def hold_out_rows(rows: Iterable[Example], parts: int) -> list[list[Example]]:
    """`hold_out`, with duplicates kept together."""
    return hold_out(((input_key(row), row) for row in rows), parts, "different rows")
