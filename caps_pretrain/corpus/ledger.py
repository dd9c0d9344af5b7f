"""The state of a build, in SQLite: memory does not grow with the corpus, and a kill loses one job."""

import sqlite3
from collections.abc import Iterable, Iterator
from contextlib import closing, contextmanager
from pathlib import Path

from caps_pretrain.corpus.extraction import AnnotatedFunction
from caps_pretrain.corpus.inputs import Skip
from peft_struct.data.splitting import fill_part, held_out_rows, shuffle_key

_SCHEMA = """
PRAGMA journal_mode = WAL;
PRAGMA synchronous = NORMAL;
CREATE TABLE IF NOT EXISTS seen (key BLOB PRIMARY KEY, excluded) WITHOUT ROWID;
CREATE TABLE IF NOT EXISTS places (id INTEGER PRIMARY KEY, language, repository, file, cut);
CREATE TABLE IF NOT EXISTS texts (id INTEGER PRIMARY KEY, origin, code, token_types, sememes, dependencies);
CREATE TABLE IF NOT EXISTS skips (reason, name);
CREATE TABLE IF NOT EXISTS jobs (number INTEGER PRIMARY KEY);
CREATE TEMP TABLE held (id INTEGER PRIMARY KEY);
"""


class Ledger:
    def __init__(self, database: sqlite3.Connection) -> None:
        self._db = database
        database.executescript(_SCHEMA)
        database.create_function("shuffled", 1, shuffle_key)

    @property
    def jobs_done(self) -> int:
        return self._db.execute("SELECT count(*) FROM jobs").fetchone()[0]

    def exclude(self, keys: Iterable[bytes]) -> None:
        with self._db:
            self._db.executemany("INSERT OR IGNORE INTO seen VALUES (?, 1)", ((key,) for key in keys))

    def add_job(self, results: Iterable[AnnotatedFunction | Skip]) -> None:
        """Store all the results of the next job, or none."""
        with self._db:
            for result in results:
                if skip := result if isinstance(result, Skip) else self._add(result):
                    name = skip.name.encode(errors="replace").decode()
                    self._db.execute("INSERT INTO skips VALUES (?, ?)", (skip.reason, name))
            self._db.execute("INSERT INTO jobs DEFAULT VALUES")

    def _add(self, row: AnnotatedFunction) -> Skip | None:
        seen = [
            old
            for key in row.keys
            for old in self._db.execute("SELECT excluded FROM seen WHERE key = ?", (key,))
        ]
        if seen:
            return Skip("excluded" if (1,) in seen else "duplicate", row.origin)
        self._db.executemany("INSERT INTO seen VALUES (?, 0)", ((key,) for key in row.keys))
        place = (row.language, row.repository, row.file, row.cut)
        texts = (row.origin, row.code, row.token_types, row.sememes, row.dependencies)
        self._db.execute("INSERT INTO places VALUES (NULL, ?, ?, ?, ?)", place)
        self._db.execute("INSERT INTO texts VALUES (NULL, ?, ?, ?, ?, ?)", texts)
        return None

    def counts(self) -> dict[str, tuple[int, int]]:
        """For each language, its functions and how many of them were cut."""
        query = "SELECT language, count(*), sum(cut) FROM places GROUP BY language"
        return {language: (count, cut) for language, count, cut in self._db.execute(query)}

    def skips(self) -> Iterator[Skip]:
        return (Skip(*row) for row in self._db.execute("SELECT reason, name FROM skips ORDER BY rowid"))

    def hold_out(self, language: str, functions: int, share: float) -> tuple[str | None, int]:
        """Set aside whole repositories or, where none is small enough, whole files.

        Returns which of the two, and the number of functions.
        """
        wanted = held_out_rows(functions, share)
        # The last resort is one file of any size that leaves at least half for training.
        for unit, most in (("repository", 1.5 * wanted), ("file", 1.5 * wanted), ("file", functions / 2)):
            groups = self._db.execute(
                f"SELECT group_concat(id), count(*) FROM places WHERE language = ? AND {unit} != '' "
                f"GROUP BY {unit} HAVING count(*) <= ? ORDER BY shuffled({unit})",
                (language, most),
            )
            taken = [
                each for ids in fill_part(groups, wanted, min(most, functions - 1)) for each in ids.split(",")
            ]
            if taken:
                self._db.executemany("INSERT INTO held VALUES (?)", ((int(each),) for each in taken))
                return unit, len(taken)
        return None, 0

    def rows(self, language: str, held_out: bool) -> sqlite3.Cursor:
        """In the order of `shards.COLUMNS`."""
        return self._db.execute(
            "SELECT language, origin, repository, length(code), code, token_types, sememes, dependencies "
            "FROM places JOIN texts USING (id) WHERE language = ? AND (id IN held) = ? ORDER BY id",
            (language, held_out),
        )


@contextmanager
def open_ledger(path: Path) -> Iterator[Ledger]:
    try:
        with closing(sqlite3.connect(path)) as database:
            yield Ledger(database)
    except sqlite3.DatabaseError as error:
        raise OSError(f"cannot write {path}: {error}") from error
