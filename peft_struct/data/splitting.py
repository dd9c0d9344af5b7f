"""Dividing rows into splits, the same way on every machine and with every seed."""

import hashlib
from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from itertools import islice
from pathlib import Path
from typing import TypeVar

from peft_struct.data.file_kinds import SPREADSHEETS
from peft_struct.data.tables import is_table
from peft_struct.errors import InputError

SPLIT_NAMES = {"train": ("train",), "validation": ("valid", "validation", "dev", "val"), "test": ("test",)}
HELD_OUT_SHARE = 0.1
MAX_HELD_OUT_ROWS = 2000

Item = TypeVar("Item")


def squeeze(text: str) -> str:
    """Text without its white space, by which two rows count as the same."""
    return "".join(text.split())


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


def shuffle_key(name: str) -> bytes:
    """Puts groups of rows in an order that looks random, and depends on their names alone."""
    return hashlib.sha256(name.encode(errors="replace")).digest()


def held_out_rows(rows: int, share: float = HELD_OUT_SHARE) -> int:
    return max(1, min(round(rows * share), MAX_HELD_OUT_ROWS))


def fill_part(groups: Iterable[tuple[Item, int]], wanted: int, most: float) -> Iterator[Item]:
    """Take groups, each given with its size, until they have `wanted` rows.

    A group that would bring them past `most` stays, so that one large file cannot starve training.
    """
    taken = 0
    for group, size in groups:
        if taken < wanted and taken + size <= most:
            taken += size
            yield group


def hold_out(
    keyed: Iterable[tuple[str, Item]], parts: int, unit: str, notes: Sequence[str] = ()
) -> list[list[Item]]:
    """The rows left for training, then `parts` sets of about a tenth each, with no key in two sets.

    `unit` says what a key stands for, in the message when there are too few, and `notes` may say why.
    """
    groups: dict[str, list[Item]] = defaultdict(list)
    for key, row in keyed:
        groups[key].append(row)
    if len(groups) <= parts:
        lack = f"too few {unit} to split: found {len(groups)}, and need at least {parts + 1}"
        raise InputError(" ".join([f"{lack}.", *notes]) if notes else lack)
    sizes = {key: len(groups[key]) for key in sorted(groups, key=shuffle_key)}
    wanted = held_out_rows(sum(sizes.values()))
    held = []
    for later_parts in reversed(range(parts)):
        fitting = islice(fill_part(sizes.items(), wanted, 1.5 * wanted), len(sizes) - later_parts - 1)
        held.append(list(fitting) or [min(sizes, key=sizes.__getitem__)])
        for key in held[-1]:
            del sizes[key]
    return [[row for key in keys for row in groups[key]] for keys in (list(sizes), *held)]


def split_by_file(
    keyed: Sequence[tuple[str, Item]], files: Iterable[str], folder: Path | None, unit: str, notes: list[str]
) -> list[list[Item]]:
    """The three splits of rows that are keyed by their file: as `folder` has them, or else held out.

    `files` are all that have a function, as relative POSIX paths. `unit` is as for `hold_out`.
    """
    splits = {name: split for split, names in SPLIT_NAMES.items() for name in names}
    tops = {top: splits.get(top.lower()) for top in {file.partition("/")[0] for file in files}}
    given = {*tops.values()}
    is_sorted = given >= {*SPLIT_NAMES} or {"train"} < given <= {*SPLIT_NAMES}
    if folder is None or not is_sorted:
        return hold_out(keyed, 2, unit, notes)
    if strays := [top for top, split in tops.items() if not split]:
        raise InputError(
            f"{folder}: it has a folder for each split, and {min(strays)} lies in none; "
            "move it into one, or rename one of them to have all the files split"
        )
    parts: dict[str | None, list[Item]] = {split: [] for split in SPLIT_NAMES}
    for file, row in keyed:
        parts[tops[file.partition("/")[0]]].append(row)
    if empty := [top for top, split in tops.items() if not parts[split]]:
        raise InputError(f"{folder / min(empty)}: it is a split, and has none of the {unit}")
    notes.append(f"The splits are the folders {', '.join(sorted(tops))}.")
    for missing in {*SPLIT_NAMES} - given:
        training = (each for each in keyed if tops[each[0].partition("/")[0]] == "train")
        parts["train"], parts[missing] = hold_out(training, 1, unit, notes)
        notes.append(f"The {missing} rows were held out of training, by file.")
    return list(parts.values())
