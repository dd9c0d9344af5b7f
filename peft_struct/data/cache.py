"""Prepared rows and graphs on disk, as memory-mapped data sets. The least recently used go first."""

import hashlib
import json
import os
import shutil
import tempfile
import zlib
from collections.abc import Callable, Iterable, Mapping
from contextlib import suppress
from functools import cache
from importlib.metadata import version
from itertools import islice
from pathlib import Path
from typing import Any, NamedTuple

from filelock import FileLock

from peft_struct.analysis import LANGUAGES
from peft_struct.errors import InputError
from peft_struct.storage import write_json, writing

CAP_VARIABLE = "PEFT_STRUCT_CACHE_GB"
DEFAULT_CAP_GB = 20
_MANIFEST = "entry.json"
_PARTS = ("rows", "graphs")

# Takes a table's name, its columns' Arrow types, and its rows as tuples.
Write = Callable[[str, Mapping[str, Any], Iterable[tuple[Any, ...]]], None]


class Entry(NamedTuple):
    """`tables` are memory-mapped Arrow tables, and `facts` is what the function that built them returned."""

    folder: Path
    tables: dict[str, Any]
    facts: dict[str, Any]


def cache_folder() -> Path:
    """Under the folder where Hugging Face keeps other libraries' files, which `HF_HOME` moves."""
    from huggingface_hub import constants

    return Path(constants.HF_ASSETS_CACHE, "peft-struct")


def cap_bytes() -> int:
    try:
        return max(0, int(float(os.environ.get(CAP_VARIABLE, DEFAULT_CAP_GB)) * 1e9))
    except (ValueError, OverflowError):
        raise InputError(f"{CAP_VARIABLE} must be a number of gigabytes") from None


@cache
def code_version() -> str:
    """A hash of the code that prepares rows and graphs. Unlike a number, it cannot be left unraised."""
    package = Path(__file__).parents[1]
    parsers = [
        version(f"tree-sitter{ending}") for ending in ("", *(f"-{language}" for language in LANGUAGES))
    ]
    digest = hashlib.sha256(str(parsers).encode())
    for part in ("analysis", "graph", "backbones", "data", "tasks"):
        for path in sorted((package / part).rglob("*.py")):
            digest.update(path.read_bytes())
    return digest.hexdigest()[:16]


def cached(part: str, key: object, build: Callable[[Write], dict[str, Any]]) -> Entry:
    """The entry for `key`, which `build` writes unless a whole and undamaged one is there."""
    name = hashlib.sha256(json.dumps([code_version(), key], sort_keys=True).encode()).hexdigest()[:24]
    folder = _writable(cache_folder() / part) / name
    with FileLock(folder.with_suffix(".lock")):
        with suppress(OSError, ValueError, KeyError, TypeError):
            return _open(folder)
        shutil.rmtree(folder, ignore_errors=True)
        folder.mkdir(mode=0o700)  # it may hold private code
        try:
            facts = json.dumps(build(lambda table, columns, rows: _write(folder / table, columns, rows)))
        except BaseException:
            shutil.rmtree(folder, ignore_errors=True)
            raise
        write_json(folder / _MANIFEST, {"facts": facts, "checksum": _checksum(folder, facts)})
        entry = _open(folder)
    prune(cap_bytes())
    return entry


def _writable(folder: Path) -> Path:
    with suppress(OSError):
        folder.mkdir(parents=True, exist_ok=True)
    return folder if os.access(folder, os.W_OK) and folder.is_dir() else Path(_scratch().name)


@cache
def _scratch() -> tempfile.TemporaryDirectory[str]:
    """For a home folder that is read-only. It goes when the process ends."""
    return tempfile.TemporaryDirectory(prefix="peft-struct-", ignore_cleanup_errors=True)


def _write(path: Path, columns: Mapping[str, Any], rows: Iterable[tuple[Any, ...]]) -> None:
    import pyarrow

    schema, remaining, path = pyarrow.schema(columns), iter(rows), path.with_suffix(".arrow")
    with pyarrow.ipc.new_stream(str(path), schema) as stream:
        while chunk := list(islice(remaining, 4096)):
            with writing(path):
                stream.write_batch(pyarrow.record_batch(list(map(list, zip(*chunk, strict=True))), schema))


def _checksum(folder: Path, facts: str) -> int:
    checksum = zlib.crc32(facts.encode())
    for path in sorted(folder.glob("*.arrow")):
        with path.open("rb") as file:
            while block := file.read(1 << 22):
                checksum = zlib.crc32(block, checksum)
    return checksum


def _open(folder: Path) -> Entry:
    from datasets import Dataset

    manifest = json.loads((folder / _MANIFEST).read_bytes())
    if manifest["checksum"] != _checksum(folder, manifest["facts"]):
        raise ValueError("damaged")
    os.utime(folder)
    tables = {path.stem: Dataset.from_file(str(path)).data for path in folder.glob("*.arrow")}
    return Entry(folder, tables, json.loads(manifest["facts"]))


def entry_sizes() -> dict[Path, int]:
    """The bytes of each entry, the most recently used first."""
    found = []
    for folder in (each for part in _PARTS for each in (cache_folder() / part).glob("*/")):
        with suppress(OSError):  # another process may be pruning
            size = sum(path.stat().st_size for path in folder.rglob("*") if path.is_file())
            found.append((folder.stat().st_mtime_ns, folder, size))
    return {folder: size for _, folder, size in sorted(found, reverse=True)}


def prune(keep_bytes: int = 0) -> None:
    """Remove the least recently used entries, until the rest have at most `keep_bytes`."""
    for folder, size in entry_sizes().items():
        keep_bytes -= size
        if keep_bytes < 0:
            discard(folder)


def discard(folder: Path) -> None:
    """Remove an entry, unless it is being built. A run that has it open keeps its mapping."""
    with suppress(OSError), FileLock(folder.with_suffix(".lock")).acquire(blocking=False):
        shutil.rmtree(folder)
