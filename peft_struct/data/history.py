"""The changes to source files in a git repository's history."""

import os
import subprocess
from collections.abc import Iterator
from itertools import groupby
from pathlib import Path
from typing import NamedTuple

from peft_struct.errors import InputError

_PLAIN_FILE = b"100"  # how its mode starts, unlike that of a link or a submodule


class FileChange(NamedTuple):
    """`before` and `after` are the ids of the two versions."""

    path: Path
    before: str
    after: str


def _git(folder: Path, *arguments: str, given: bytes = b"") -> bytes:
    """Plumbing commands run no program that the repository names, and a partial clone fetches nothing."""
    command = ["git", "-C", str(folder), "-c", "core.fsmonitor=false", *arguments]
    environment = {
        name: value for name, value in os.environ.items() if name not in ("GIT_DIR", "GIT_WORK_TREE")
    }
    try:
        done = subprocess.run(
            command,
            input=given,
            capture_output=True,
            env=environment | {"GIT_ALLOW_PROTOCOL": "", "GIT_NO_LAZY_FETCH": "1"},
        )
    except FileNotFoundError:
        raise InputError("reading a repository's history needs git, which is not installed") from None
    if done.returncode:
        lines = done.stderr.decode(errors="replace").strip().splitlines()
        cause = next((line for line in lines if line.startswith("fatal: ")), "it failed").removeprefix(
            "fatal: "
        )
        raise InputError(f"git cannot read the history of {folder}: {cause}")
    return done.stdout


def commits(folder: Path) -> list[str]:
    """Those that lead to HEAD and are no merges, from the oldest on. None comes before its parent."""
    return _git(folder, "rev-list", "--no-merges", "--date-order", "--reverse", "HEAD", "--").decode().split()


def changed_files(folder: Path, ids: list[str]) -> Iterator[list[FileChange]]:
    """For each of these commits that has any, the files under `folder` that it changed, renamed or not."""
    options = ("--stdin", "-r", "-z", "--raw", "--no-abbrev", "--relative", "-M", "--diff-filter=MR")
    parts = iter(
        _git(folder, "diff-tree", *options, given="".join(f"{each}\n" for each in ids).encode()).split(b"\0")
    )

    def changes() -> Iterator[tuple[bytes, FileChange]]:
        commit = b""
        for part in parts:
            if not part.startswith(b":"):
                commit = part
                continue
            old_mode, new_mode, before, after, status = part[1:].split()
            path = [next(parts) for _ in range(1 + status.startswith(b"R"))][-1]
            if old_mode.startswith(_PLAIN_FILE) and new_mode.startswith(_PLAIN_FILE) and before != after:
                yield commit, FileChange(Path(os.fsdecode(path)), before.decode(), after.decode())

    return ([change for _, change in group] for _, group in groupby(changes(), lambda each: each[0]))


def contents(folder: Path, ids: list[str], limit: int) -> dict[str, bytes]:
    """The versions with these ids that have at most `limit` bytes."""
    sizes = _git(
        folder, "cat-file", "--batch-check", given="".join(f"{each}\n" for each in ids).encode()
    ).splitlines()
    if any(line.endswith(b"missing") for line in sizes):
        raise InputError(f"{folder} lacks earlier versions of its files; clone it without --filter")
    wanted = [line for line in sizes if int(line.split()[2]) <= limit]
    output, found, at = (
        _git(folder, "cat-file", "--batch", given=b"".join(line.split()[0] + b"\n" for line in wanted)),
        {},
        0,
    )
    for line in wanted:  # each version follows that same line, and ends with a line break
        name, _, size = line.split()
        at += len(line) + 1
        found[name.decode()] = output[at : at + int(size)]
        at += int(size) + 1
    return found
