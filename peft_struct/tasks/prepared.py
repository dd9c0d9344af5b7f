"""A task's rows in the cache: first as text, then as a backbone's ids, then with their graphs.

Each distinct text is worked on once, since BigCloneBench has 1.7 million pairs of 9,000 functions.
"""

import json
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import asdict, dataclass, replace
from functools import cache, partial
from typing import Any

import numpy as np
import pyarrow

from peft_struct.backbones.codec import Codec
from peft_struct.data.cache import Write, cached, discard
from peft_struct.data.workers import map_items
from peft_struct.errors import DivergedError, InputError
from peft_struct.graph import table
from peft_struct.progress import Monitor
from peft_struct.tasks.collation import Row, encode_row
from peft_struct.tasks.inspection import audit
from peft_struct.tasks.loading import DataRequest
from peft_struct.tasks.records import Example, Lazy, Task, TaskData

SPLITS = ("train", "validation", "test")
_NUMBER, _NUMBERS = pyarrow.int32(), pyarrow.large_list(pyarrow.int32())
# The first three are places in the table of texts, or -1. An answer that is no text is `value`, as JSON.
_ROW_COLUMNS = {"source": _NUMBER, "second": _NUMBER, "target": _NUMBER, "value": pyarrow.string()}
_ROW_COLUMNS |= {"origin": pyarrow.string(), "fields": pyarrow.large_string()}
_TOKENIZED_AT_ONCE = 1000


class StoredRows:
    """What `request` loads, read from the cache if that has it. `audit` is that of the rows."""

    def __init__(self, request: DataRequest, monitor: Monitor) -> None:
        entry = cached("rows", request.key(), partial(_store, request, monitor))
        self._request = request
        facts, self._tables, self._monitor = entry.facts, entry.tables, monitor
        self._folders = [entry.folder]
        self._places = {
            split: np.stack(
                [entry.tables[split][name].to_numpy() for name in ("source", "second", "target")], 1
            )
            for split in SPLITS
        }
        column = entry.tables["texts"]["text"]
        self._texts = Lazy(len(column), lambda place: column[place].as_py())
        self._input_texts: int = facts["input_texts"]
        self.audit: dict[str, Any] = facts["audit"]
        splits = (Lazy(len(self._places[split]), partial(self._example, split)) for split in SPLITS)
        self.data = TaskData(Task.from_dict(facts["task"]), *splits, *facts["details"])  # type: ignore[arg-type]

    def whole(self) -> TaskData:
        """With the training rows that were not loaded because a budget in steps would never reach them."""
        request = self._request
        if not request.is_budgeted or len(self.data.train) < (request.limit or 0):
            return self.data
        whole = StoredRows(replace(request, limit=None, eval_limit=1, is_searched=True), self._monitor)
        self._folders += whole._folders
        return whole.data

    def _parts(self, split: str, texts: Sequence[Any], number: int) -> tuple[list[int], Any]:
        """The places of a row's inputs, and its answer. One that is text is taken from `texts`."""
        *inputs, target = self._places[split][number].tolist()
        answer = texts[target] if target >= 0 else json.loads(self._tables[split]["value"][number].as_py())
        if target < 0 and isinstance(answer, list):
            answer = tuple(answer)
        return [place for place in inputs if place >= 0], answer

    def _example(self, split: str, number: int) -> Example:
        inputs, answer = self._parts(split, self._texts, number)
        second = self._texts[inputs[1]] if inputs[1:] else None
        details = (self._tables[split][name][number].as_py() for name in ("origin", "fields"))
        return Example(self._texts[inputs[0]], answer, second, *details)

    def encode(self, codec: Codec, task: Task) -> "EncodedRows":
        if task.behaviour.locates:
            lengths, none = np.array([len(row.source) for row in self.data.train]), dict.fromkeys(SPLITS, 0)
            return EncodedRows(
                partial(self._whole_rows, codec, task), lengths, {"cut": none, "unwritable_targets": none}
            )
        key = ["ids", self.data.hashes, codec.fingerprint(), asdict(task)]
        entry = cached("rows", key, partial(self._tokenize, codec, task))
        self._folders.append(entry.folder)
        column = entry.tables["ids"]["ids"]
        ids = Lazy(len(column), lambda place: column[place].values.to_numpy().tolist())
        lengths = entry.tables["lengths"]["length"].to_numpy()
        graphs = cache(partial(self._graphs, codec, task))

        def rows(split: str, reads_graphs: bool, draw: str = "") -> Lazy:
            return self._rows(codec, task, ids, split, graphs() if reads_graphs else ())

        return EncodedRows(rows, lengths, entry.facts)

    def _whole_rows(self, codec: Codec, task: Task, split: str, reads_graphs: bool, draw: str = "") -> Lazy:
        """Nothing of these is kept, since a bug that is drawn anew changes the ids and the graph."""
        kind, examples = task.behaviour, self.data.splits[split]

        def row(number: int) -> Row:
            example = kind.redrawn(task, examples, number, draw) if draw else examples[number]
            return kind.encode_whole(example, example.target, codec, task, reads_graphs)

        return Lazy(len(examples), row)

    def _rows(self, codec: Codec, task: Task, ids: Lazy, split: str, graphs: Sequence[Any] = ()) -> Lazy:
        def row(number: int) -> Row:
            places, answer = self._parts(split, ids, number)
            tables = [graphs[place] for place in places] if graphs else []
            return encode_row(codec, task, [ids[place] for place in places], answer, tables)

        return Lazy(len(self._places[split]), row)

    def _tokenize(self, codec: Codec, task: Task, write: Write) -> dict[str, Any]:
        longest = max(task.source_length, task.target_length) + 1  # one more shows that a text is cut
        targets = {int(place) for places in self._places.values() for place in places[:, 2]}
        ids: list[np.ndarray] = []
        unwritable = set()
        with self._monitor.bar("tokenizing", len(self._texts)) as update:
            for start in range(0, len(self._texts), _TOKENIZED_AT_ONCE):
                texts = self._texts[start : start + _TOKENIZED_AT_ONCE]
                for place, (text, tokens) in enumerate(zip(texts, codec.tokenize(texts), strict=True), start):
                    ids.append(np.array(tokens[:longest], dtype=np.int32))
                    if place in targets and not codec.can_write(text, task.target_language, tokens):
                        unwritable.add(place)
                update(len(ids), "")
        write("ids", {"ids": _NUMBERS}, zip(ids))
        rows = partial(self._rows, codec, task, Lazy(len(ids), lambda place: ids[place].tolist()))
        sizes = {
            split: [(len(row.source) + row.num_target_tokens, row.cut) for row in rows(split)]
            for split in SPLITS
        }
        write("lengths", {"length": _NUMBER}, (size[:1] for size in sizes["train"]))
        return {
            "cut": {split: sum(cut for _, cut in sizes[split]) for split in SPLITS},
            "unwritable_targets": {
                split: int(np.isin(self._places[split][:, 2], list(unwritable)).sum()) for split in SPLITS
            },
        }

    def _graphs(self, codec: Codec, task: Task) -> Sequence[np.ndarray]:
        """The graph of each text that is an input. It holds no text and no token ids."""

        def build(write: Write) -> dict[str, Any]:
            work = partial(_flat_graph, str(task.source_language), codec.tokenizer, task.source_length)
            inputs = Lazy(self._input_texts, self._texts.__getitem__)
            write(
                "graphs", {"table": _NUMBERS}, zip(map_items(work, inputs, self._monitor, "building graphs"))
            )
            return {}

        key = [self.data.hashes, codec.fingerprint(), task.source_language, task.source_length]
        column = cached("graphs", key, build).tables["graphs"]["table"]
        return Lazy(len(column), lambda place: column[place].values.to_numpy().reshape(-1, 4))

    @contextmanager
    def until_done(self, private: bool) -> Iterator[None]:
        """Remove `private` texts and ids from the cache after a command, unless it is one to be resumed."""
        done = False
        try:
            yield
            done = True
        except (InputError, DivergedError):
            done = True
            raise
        finally:
            for folder in self._folders if done and private else ():
                discard(folder)


@dataclass(frozen=True)
class EncodedRows:
    """`lengths` has each training row's tokens, and `counts` the rows that are cut or cannot be written."""

    # From a split, whether they are to have graphs, and in training a name for the step. The first call for
    # graphs builds them all.
    rows: Callable[..., Sequence[Row]]
    lengths: np.ndarray
    counts: dict[str, Any]


def _flat_graph(language: str, tokenizer: Any, subwords: int, code: str) -> np.ndarray:
    return table.cut(table.table_of(code, language, tokenizer), subwords).ravel()


def _store(request: DataRequest, monitor: Monitor, write: Write) -> dict[str, Any]:
    data = request.load(monitor)
    inputs = dict.fromkeys(text for rows in data.splits.values() for row in rows for text in row.inputs)
    texts = inputs | dict.fromkeys(row.texts[-1] for rows in data.splits.values() for row in rows)
    place: dict[Any, int] = {None: -1} | {text: number for number, text in enumerate(texts)}

    def rows(split: str) -> Iterator[tuple[Any, ...]]:
        for row in data.splits[split]:
            answer = (place[row.target], "") if isinstance(row.target, str) else (-1, json.dumps(row.target))
            yield place[row.source], place[row.second], *answer, row.origin, row.fields

    write("texts", {"text": pyarrow.large_string()}, zip(texts))
    for split in SPLITS:
        write(split, _ROW_COLUMNS, rows(split))
    details = [data.notes, data.hashes, data.official_test]
    return {
        "task": asdict(data.task),
        "details": details,
        "input_texts": len(inputs),
        "audit": {} if request.is_searched else audit(data, monitor),
    }
