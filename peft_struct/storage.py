"""Output folders that survive kill -9, a full disk and a second process."""

import json
import os
import shutil
from collections.abc import Iterator, Mapping
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any

from filelock import FileLock, Timeout
from safetensors import SafetensorError

from peft_struct.errors import InputError

LOCK = ".lock"
PARTIAL = ".partial"


@contextmanager
def writing(path: Path) -> Iterator[None]:
    """Name `path` in a failure to write it."""
    try:
        yield
    except (OSError, SafetensorError) as error:
        raise OSError(f"cannot write {path}: {getattr(error, 'strerror', None) or error}") from error


@contextmanager
def replacing(path: Path) -> Iterator[Path]:
    """Yield a file to write, which then takes the place of `path` whole or not at all."""
    partial = path.with_name(path.name + PARTIAL)
    try:
        with writing(path):
            partial.touch()
            mode = partial.stat().st_mode
            yield partial
            with suppress(OSError):  # safetensors puts a file of mode 0600 in its place
                partial.chmod(mode)
            with partial.open("r+b") as file:
                os.fsync(file.fileno())
            partial.replace(path)
    finally:
        partial.unlink(missing_ok=True)


@contextmanager
def staging(folder: Path, scratch: Path) -> Iterator[Path]:
    """Yield the new folder `scratch`, whose files then move into `folder`, each whole."""
    with writing(folder):
        shutil.rmtree(scratch, ignore_errors=True)
        scratch.mkdir(parents=True)
        yield scratch
        # A folder counts as a model once it has its config, so that goes last.
        for file in sorted(
            scratch.iterdir(), key=lambda file: file.name in ("config.json", "adapter_config.json")
        ):
            file.replace(folder / file.name)


def share_mode(file: Path) -> None:
    """Give the weights beside `file` its mode, which is the umask's. safetensors writes them as 0600."""
    for weights in file.parent.glob("*.safetensors"):
        with suppress(OSError):  # a network or FAT file system may have no modes
            shutil.copymode(file, weights)


def write_json(path: Path, record: Mapping[str, Any]) -> None:
    with replacing(path) as partial:
        partial.write_text(json.dumps(record, indent=1, allow_nan=False) + "\n", encoding="utf-8")


def read_json(path: Path, version: int, keys: tuple[str, ...]) -> dict[str, Any]:
    """Read one of our records, of format `version` or older, that must hold `keys`."""
    try:
        record = json.loads(path.read_text(encoding="utf-8-sig"))
    except ValueError as error:
        raise InputError(f"{path} is damaged: {error}") from error
    if not isinstance(record, dict) or not isinstance(record.get("format_version"), int):
        raise InputError(f"{path} was not written by peft-struct: it has no format_version")
    if record["format_version"] > version:
        raise InputError(
            f"{path} has format version {record['format_version']}, and this release reads up to {version}; "
            "upgrade peft-struct"
        )
    if missing := [key for key in keys if key not in record]:
        raise InputError(f"{path} is damaged: it has no {missing[0]!r}")
    return record


def require_ours(folder: Path, record: str) -> None:
    """Refuse `folder` unless it is new, empty, or holds the file `record` that marks it as ours."""
    if not folder.exists() or (folder / record).exists():
        return
    if not folder.is_dir():
        raise InputError(f"{folder} is a file; --out takes a folder")
    if {entry.name for entry in folder.iterdir()} - {LOCK, record + PARTIAL}:
        raise InputError(f"{folder} is not empty and has no {record}; give --out a new or empty folder")


@contextmanager
def claim(folder: Path, record: str) -> Iterator[None]:
    """Hold `folder` for this process. The system drops the lock when the process dies."""
    require_ours(folder, record)
    folder.mkdir(parents=True, exist_ok=True)
    try:
        held = FileLock(folder / LOCK).acquire(blocking=False)
    except Timeout:
        raise InputError(
            f"another process is writing to {folder}; wait for it, or use another --out"
        ) from None
    with held:
        yield


def require_same(folder: Path, stored: Mapping[str, Any], wanted: Mapping[str, Any]) -> None:
    """Refuse to mix work made with `wanted` settings into a folder made with `stored` ones.

    A setting that the folder's format version did not have yet is no difference, unless it is switched on.
    """
    stored = {"load_in_4bit": False, **stored}
    changes = [
        f"{name} was {stored[name]}, now {value}"
        for name, value in json.loads(json.dumps(wanted)).items()
        # The rows' hashes speak for the first two, so data may move or be renamed.
        # `require_same_template` does for the last.
        if stored.get(name, value) != value
        and name not in ("data", "columns", "accumulation", "chat_template")
    ]
    if changes:
        raise InputError(f"{folder} was made with other settings ({'; '.join(changes)}); use another --out")


def require_same_template(folder: Path, stored: bool, wanted: bool) -> None:
    """Each says whether a chat template is in use."""
    if stored != wanted:
        how, remedy = ("with", "leave out") if stored else ("without", "pass")
        raise InputError(
            f"{folder} was made {how} a chat template; {remedy} --no-chat-template, or use another --out"
        )


def require_same_inputs(
    folder: Path, hashes: tuple[Mapping[str, str], ...], fingerprints: tuple[str, str]
) -> None:
    """The same for rows and pretrained weights. Each argument is a pair: stored, then wanted."""
    if changed := [split for split, digest in hashes[1].items() if hashes[0].get(split) != digest]:
        raise InputError(f"{folder} was made with other data (in: {', '.join(changed)}); use another --out")
    if fingerprints[0] != fingerprints[1]:
        raise InputError(f"{folder} was made when the backbone had other weights; use another --out")
