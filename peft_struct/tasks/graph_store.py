"""The graphs that `GraphCollator` has built, in one SQLite file, for all its epochs and processes."""

import hashlib
import json
import os
import sqlite3
import zlib
from collections.abc import Sequence
from contextlib import closing, suppress
from pathlib import Path
from typing import Any

import numpy as np

from peft_struct.analysis import resolve_language
from peft_struct.data.cache import cap_bytes, code_version
from peft_struct.graph.table import table_of

_PAGE_BYTES = 4096


class GraphStore:
    """The tables of one language. With no `folder`, each is built anew, as is any past the cache's cap."""

    def __init__(self, tokenizer: Any, language: str, folder: Path | None) -> None:
        self._tokenizer, self._language = tokenizer, resolve_language(language)
        self._path = folder and folder / f"{self._language}-{code_version()}" / "graphs.sqlite"

    def tables(self, codes: list[str], ids: list[list[int]]) -> list[np.ndarray]:
        """The graph of each of `codes`, whose tokens are `ids`."""
        keys = [hashlib.sha256(json.dumps(each).encode()).digest() for each in zip(codes, ids, strict=True)]
        stored = self._run(
            "SELECT key, content, checksum FROM graphs WHERE key = ?", [(key,) for key in keys]
        )
        found = {
            key: content
            for key, content, checksum in stored
            if isinstance(content, bytes) and zlib.crc32(key + content) == checksum
        }
        missing = {key: code for key, code in zip(keys, codes, strict=True) if key not in found}
        found |= {
            key: table_of(code, self._language, self._tokenizer).tobytes() for key, code in missing.items()
        }
        rows = [(key, found[key], zlib.crc32(key + found[key])) for key in missing]
        self._run("REPLACE INTO graphs VALUES (?, ?, ?)", rows)
        return [np.frombuffer(found[key], np.int32).reshape(-1, 4) for key in keys]

    def _run(self, statement: str, rows: Sequence[tuple[Any, ...]]) -> list[Any]:
        """A connection for each call, since threads and forked loaders share this object."""
        if self._path is None or not rows:
            return []
        try:
            self._path.parent.mkdir(parents=True, exist_ok=True)
            os.utime(self._path.parent)
            with closing(sqlite3.connect(self._path)) as database, database:
                database.executescript(
                    f"PRAGMA synchronous = OFF; PRAGMA max_page_count = {cap_bytes() // _PAGE_BYTES + 1};"
                    "CREATE TABLE IF NOT EXISTS graphs (key PRIMARY KEY, content, checksum)"
                )
                return [each for values in rows for each in database.execute(statement, values)]
        except (OSError, sqlite3.OperationalError):  # full, busy or someone else's: that costs only time
            return []
        except (sqlite3.DatabaseError, UnicodeDecodeError):
            with suppress(OSError):
                self._path.unlink()
            return []
