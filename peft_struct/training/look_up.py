"""The training split as an index: each held-out row's neighbour, and the file that an adapter gets."""

import time
from collections.abc import Sequence
from functools import cached_property
from pathlib import Path

from peft_struct.errors import InputError
from peft_struct.retrieval.duplicates import have_near_duplicates
from peft_struct.retrieval.index import RetrievalIndex, read_facts
from peft_struct.retrieval.neighbours import Neighbours
from peft_struct.tasks import Example, TaskData
from peft_struct.tasks.prepared import StoredRows
from peft_struct.training.runtime import Runtime

SHARED_INDEX = "index.parquet"  # in a run folder, for all its adapters


def index_beside(folder: Path) -> Path:
    """Where `train` puts an adapter's index. It holds rows, and the adapter's folder may be published."""
    return folder.resolve().with_name(f"{folder.resolve().name}-index.parquet")


class LookUp:
    """Nothing is loaded or indexed until it is asked for, and then on the first rank alone."""

    def __init__(self, stored: StoredRows, runtime: Runtime) -> None:
        self._stored, self._data, self._ranks = stored, stored.data, runtime.ranks
        self._monitor = runtime.monitor
        self._found: dict[str, tuple[Neighbours, float]] = {}

    @cached_property
    def _searched(self) -> TaskData:
        """Where no neighbour can be drawn on, just the rows that a model is trained on."""
        writes_text = self._data.task.behaviour.writes_text
        return self._stored.whole() if writes_text else self._data

    @property
    def digest(self) -> str:
        """The hash of the rows that are searched."""
        return self._searched.hashes["train"]

    @cached_property
    def _index(self) -> RetrievalIndex:
        task, rows = self._data.task, ((row.source, row.target, row.origin) for row in self._searched.train)
        self._monitor.note(f"Indexing {len(self._searched.train):,} training rows.")
        index = RetrievalIndex(rows, task.source_language, task.target_language)
        index.made_from = self.digest
        return index

    def neighbours(self, split: str) -> tuple[Neighbours, float]:
        """Those of a held-out split's rows, and the seconds that finding them took."""
        if split not in self._found:
            self._found[split] = self.find(self._data.splits[split], self._data.splits[split])
        return self._found[split]

    def find(self, rows: Sequence[Example], originals: Sequence[Example]) -> tuple[Neighbours, float]:
        """The same for held-out rows that are `originals` or were made from them."""

        def search() -> tuple[Neighbours, float]:
            index, began = self._index, time.perf_counter()
            found = [
                index.nearest(row.source, original.origin, avoid=original.source)
                for row, original in zip(rows, originals, strict=True)
            ]
            return found, time.perf_counter() - began

        return self._ranks.first(search)

    def near_duplicates(self) -> list[int]:
        """The test rows of which each input has a near-duplicate in training. One rank calls this."""
        tested, known = (
            list(dict.fromkeys(text for row in rows for text in row.inputs))
            for rows in (self._data.test, self._searched.train)
        )
        is_known = dict(zip(tested, have_near_duplicates(tested, known), strict=True))
        return [number for number, row in enumerate(self._data.test) if all(map(is_known.get, row.inputs))]

    def require_own(self, path: Path) -> None:
        """Refuse an index that was made from other rows."""

        def check() -> None:
            if path.exists() and read_facts(path).get("made_from") != self.digest:
                raise InputError(f"{path} is the index of other data; move it, or use another --out")

        self._ranks.first(check)

    def save(self, path: Path) -> None:
        """Write the index, unless it is there: the user may have added or removed rows since."""
        self.require_own(path)
        self._ranks.first(lambda: None if path.exists() else self._index.save(path))
