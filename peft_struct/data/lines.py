"""Text files, a line at a time."""

import bz2
import gzip
import lzma
import zlib
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from io import BufferedIOBase
from pathlib import Path
from typing import IO, Any

from peft_struct.analysis.decoding import undecodable
from peft_struct.data.file_kinds import SPREADSHEETS
from peft_struct.errors import InputError

COMPRESSIONS: dict[str, Callable[..., Any]] = {".gz": gzip.open, ".bz2": bz2.open, ".xz": lzma.open}
MAX_TEXT_CHARS = 1_000_000
MAX_LINE_BYTES = 200_000_000  # a whole JSON array may stand on one line


def byte_lines(stream: IO[bytes] | BufferedIOBase, name: str | Path) -> Iterator[bytes]:
    """The lines of a binary stream, blank ones included, without their endings."""
    while chunk := stream.readline(MAX_LINE_BYTES + 1):
        if len(chunk) > MAX_LINE_BYTES:
            raise InputError(f"{name}: over {MAX_LINE_BYTES:,} bytes without a line feed")
        # As bytes: str.splitlines also breaks at form feeds and Unicode separators, which code may hold.
        yield from chunk.splitlines()


def decode_line(line: bytes, name: str | Path, number: int) -> str:
    try:
        return line.decode("utf-8-sig")
    except UnicodeDecodeError:
        raise InputError(f"{name}, line {number}: {undecodable(line)}") from None


def decode_lines(stream: IO[bytes], name: str | Path) -> Iterator[str]:
    return (decode_line(line, name, number) for number, line in enumerate(byte_lines(stream, name), 1))


@contextmanager
def open_bytes(path: Path) -> Iterator[IO[bytes]]:
    """A file's content, decompressed if its name says so."""
    suffix = path.suffix.lower()
    if suffix in SPREADSHEETS:
        raise InputError(f"{path}: a spreadsheet cannot be read; export it as CSV")
    with path.open("rb") as stream:
        try:
            yield COMPRESSIONS[suffix](stream) if suffix in COMPRESSIONS else stream
        except (OSError, EOFError, zlib.error, lzma.LZMAError) as error:
            raise InputError(f"{path}: damaged or cut short ({error})") from None


def iter_lines(path: str | Path) -> Iterator[str]:
    with open_bytes(Path(path)) as stream:
        yield from decode_lines(stream, path)


def read_lines(path: str | Path) -> list[str]:
    """Every line, stripped. Blank lines stay, so item `i` is line `i + 1`."""
    lines = []
    for number, line in enumerate(iter_lines(path), 1):
        if len(line) > MAX_TEXT_CHARS:
            raise InputError(f"{path}, line {number}: over {MAX_TEXT_CHARS:,} characters long")
        lines.append(line.strip())
    return lines


def read_parallel(first: str | Path, second: str | Path) -> list[tuple[str, str]]:
    return pair_lines(read_lines(first), read_lines(second), first, second)


def pair_lines(
    left: list[str], right: list[str], first: str | Path, second: str | Path
) -> list[tuple[str, str]]:
    """The pairs of two files, named `first` and `second`, whose lines correspond.

    A line that is blank in both is no pair. One that is blank in one file is a pair with an empty
    side, unless the files match only without their blank lines. Where both readings fit and
    disagree, neither is chosen.
    """
    shared = min(len(left), len(right))
    by_line = [pair for pair in zip(left, right, strict=False) if any(pair)]
    lines_fit = not any(left[shared:] + right[shared:])
    filled_left, filled_right = [line for line in left if line], [line for line in right if line]
    if len(filled_left) != len(filled_right):
        if lines_fit:
            return by_line
        raise InputError(
            f"{first} has {len(filled_left)} rows but {second} has {len(filled_right)}; "
            "they must match line for line"
        )
    by_row = list(zip(filled_left, filled_right, strict=True))
    if lines_fit and by_line != by_row:
        index = next(i for i in range(shared) if bool(left[i]) != bool(right[i]))
        blank, other = (second, first) if left[index] else (first, second)
        raise InputError(
            f"{blank}, line {index + 1}: blank, while {other} is blank at another line, so the pairing is "
            "ambiguous; remove the blank lines, or those rows from both files"
        )
    return by_row
