"""The graphs that `GraphCollator` has built, in one SQLite file, for all its epochs and processes."""

import hashlib
import json
import os
import sqlite3
import zlib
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

    def table(self, code: str, ids: list[int]) -> np.ndarray:
        """The graph of `code`, whose tokens are `ids`."""
        key = hashlib.sha256(json.dumps([code, ids]).encode()).digest()
        for content, checksum in self._run("SELECT content, checksum FROM graphs WHERE key = ?", key):
            if isinstance(content, bytes) and zlib.crc32(key + content) == checksum:
                return np.frombuffer(content, np.int32).reshape(-1, 4)
        table = table_of(code, self._language, self._tokenizer)
        self._run(
            "REPLACE INTO graphs VALUES (?, ?, ?)", key, table.tobytes(), zlib.crc32(key + table.tobytes())
        )
        return table

    def _run(self, statement: str, *values: object) -> list[Any]:
        """A connection for each statement, since threads and forked loaders share this object."""
        if self._path is None:
            return []
        try:
            self._path.parent.mkdir(parents=True, exist_ok=True)
            os.utime(self._path.parent)
            with closing(sqlite3.connect(self._path, isolation_level=None)) as database:
                database.executescript(
                    f"PRAGMA synchronous = OFF; PRAGMA max_page_count = {cap_bytes() // _PAGE_BYTES + 1};"
                    "CREATE TABLE IF NOT EXISTS graphs (key PRIMARY KEY, content, checksum)"
                )
                return database.execute(statement, values).fetchall()
        except (OSError, sqlite3.OperationalError):  # full, busy or someone else's: that costs only time
            return []
        except (sqlite3.DatabaseError, UnicodeDecodeError):
            with suppress(OSError):
                self._path.unlink()
            return []
