"""The index of a task's rows, in memory and as one Parquet file."""

import hashlib
import json
import os
import re
from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from functools import cached_property
from itertools import islice
from pathlib import Path, PurePath
from typing import Any

import numpy as np
import pyarrow
from pyarrow import parquet
from scipy import sparse

from peft_struct.analysis import resolve_language
from peft_struct.data.file_kinds import code_kind
from peft_struct.data.splitting import squeeze
from peft_struct.errors import InputError
from peft_struct.retrieval.features import FEATURES, Search, as_matrix, feature_matrix, features_of, highest
from peft_struct.retrieval.neighbours import CANDIDATES, IndexRow, Neighbour, choose
from peft_struct.storage import replacing

FORMAT_VERSION = 1
_FACTS = b"peft_struct"
_TEXTS = dict.fromkeys(IndexRow._fields, pyarrow.large_string())
_ROWS = pyarrow.schema(_TEXTS | {"key": pyarrow.int64()})
_CHUNK = 4096
_SURROGATE = re.compile("[\ud800-\udfff]")


class RetrievalIndex:
    """Rows with their answers, in which any input can find its nearest.

    Args:
        rows: Each a source and its answer, and if you like a name, such as `src/a.py:12`.
        language, target_language: Those of the sources and of the answers, where they are code.

    Raises:
        InputError: A row is not two or three strings, or a language is unknown.
    """

    def __init__(
        self,
        rows: Iterable[Sequence[str]] = (),
        language: str | None = None,
        target_language: str | None = None,
    ) -> None:
        self.language, self.target_language = (
            resolve_language(side) if side else None for side in (language, target_language)
        )
        self.made_from: str | None = None  # for one that `train` or `bench` made, the hash of its data
        self._numbered = 0  # how many rows were given a number as their name
        self._replace(_ROWS.empty_table(), feature_matrix((), False))
        self.add(rows)

    def __len__(self) -> int:
        return self._rows.num_rows

    def __getitem__(self, number: int) -> IndexRow:
        return IndexRow(*(self._rows[column][number].as_py() for column in _TEXTS))

    def __iter__(self) -> Iterator[IndexRow]:
        for batch in self._rows.to_batches(_CHUNK):
            yield from map(IndexRow, *(batch[column].to_pylist() for column in _TEXTS))

    def add(self, rows: Iterable[Sequence[str]]) -> int:
        """Add rows. Of several with one source, the latest gives the answer. Returns how many they were."""
        remaining, tables, matrices = map(self._checked, rows), [self._rows], [self._matrix]
        while chunk := list(islice(remaining, _CHUNK)):
            columns = [*zip(*chunk, strict=True), [_key(row.source) for row in chunk]]
            tables.append(pyarrow.table(list(map(list, columns)), schema=_ROWS))
            matrices.append(feature_matrix(columns[0], bool(self.language)))
        self._replace(pyarrow.concat_tables(tables), sparse.vstack(matrices, "csr"))
        return len(self) - tables[0].num_rows

    def _checked(self, row: Sequence[str]) -> IndexRow:
        if not is_row(row):
            raise InputError(
                f"a row is a source, its answer and perhaps a name, none of them empty; not {ascii(row)[:80]}"
            )
        self._numbered += len(row) == 2
        return IndexRow(row[0], row[1], row[2] if len(row) == 3 else f"row {self._numbered}")

    def remove(self, names: Iterable[str]) -> int:
        """Remove the rows that have these names, or are from these files. Returns how many they were.

        Raises:
            InputError: One of `names` matches no row. Then none is removed.
        """
        own, kept = np.array(self._rows["name"].to_pylist(), object), np.ones(len(self), bool)
        for name in [names] if isinstance(names, str) else names:
            matches = [*np.flatnonzero(own == name), *self._files.get(PurePath(name).parts, ())]
            if not matches:
                raise InputError(f"the index has no row and no file named {name!r}")
            kept[matches] = False
        self._replace(self._rows.filter(kept), self._matrix[np.flatnonzero(kept)])
        return int((~kept).sum())

    def _replace(self, rows: Any, matrix: sparse.csr_array) -> None:
        self._rows, self._matrix, self._keys = rows, matrix, rows["key"].to_numpy()
        for derived in ("_search", "_files"):
            vars(self).pop(derived, None)

    @cached_property
    def _search(self) -> Search:
        return Search(self._matrix)

    @cached_property
    def _files(self) -> dict[tuple[str, ...], list[int]]:
        """The rows of each file, by the parts of its path."""
        files = defaultdict(list)
        for number, name in enumerate(self._rows["name"].to_pylist()):
            files[_file_of(name)].append(number)
        return {PurePath(file).parts: numbers for file, numbers in files.items() if file}

    def nearest(self, source: str, name: str = "", *, avoid: str | None = None) -> Neighbour | None:
        """The neighbour of an input, or None if no row has anything in common with it.

        Args:
            name: Where the input is from, as `FILE:LINE`. It then draws on no row of its own source file,
                and from a table not on its own row.
            avoid: It draws on no row with this input. For a row that is to be scored, pass its own.
        """
        cosines = self._search.cosines(features_of(source, bool(self.language)))
        file, same = _file_of(name), self._keys == _key(source)
        cosines[same] = 2  # first among the candidates, however many are alike
        if avoid is not None:
            cosines[self._keys == _key(avoid)] = 0
        for path in {Path(file).absolute(), Path(os.path.realpath(file))} if file else ():
            for start in range(len(path.parts)):
                own = np.array(self._files.get(path.parts[start:], ()), int)
                cosines[own if code_kind(path) else own[same[own]]] = 0
        if not (found := highest(cosines, CANDIDATES)):
            return None
        rows = [self[number] for number in found]
        return choose(source, rows, cosines[found].clip(max=1), self.language, self.target_language)

    def save(self, path: str | Path) -> None:
        """Write one file, whole or not at all. It holds the rows' text."""
        facts = {name: getattr(self, name) for name in ("language", "target_language", "made_from")}
        facts |= {"numbered": self._numbered, "format_version": FORMAT_VERSION}
        features = pyarrow.LargeListArray.from_arrays(self._matrix.indptr, self._matrix.indices)
        table = self._rows.append_column("features", features).replace_schema_metadata(
            {_FACTS: json.dumps(facts)}
        )
        with replacing(Path(path).expanduser()) as partial:
            options = {"compression": "zstd", "use_dictionary": False, "write_page_checksum": True}
            parquet.write_table(table, partial, row_group_size=4 * _CHUNK, **options)

    @classmethod
    def load(cls, path: str | Path) -> "RetrievalIndex":
        """Read what `save` wrote.

        Raises:
            InputError: The file is missing, damaged, no index, or from a later release.
        """
        facts = read_facts(path := Path(path).expanduser())
        try:
            index = cls((), facts["language"], facts["target_language"])
            index.made_from, index._numbered = facts["made_from"], facts["numbered"]
            tables, matrices = [index._rows], [index._matrix]
            with parquet.ParquetFile(path, page_checksum_verification=True) as file:
                for group in map(file.read_row_group, range(file.num_row_groups)):
                    features = group["features"].combine_chunks()
                    indices = features.values.to_numpy()
                    if len(indices) and not 0 <= indices.min() <= indices.max() < FEATURES:
                        raise ValueError("a feature is out of range")
                    tables.append(group.select(_ROWS.names).cast(_ROWS))
                    matrices.append(as_matrix(indices, features.offsets.to_numpy()))
            index._replace(pyarrow.concat_tables(tables), sparse.vstack(matrices, "csr"))
        except (OSError, KeyError, ValueError, pyarrow.ArrowException) as error:
            raise InputError(f"{path} is damaged: {error}") from None
        return index


def is_row(row: object) -> bool:
    """Whether it is two or three texts, none of them empty or with half of a surrogate pair."""
    return (
        isinstance(row, list | tuple)
        and len(row) in (2, 3)
        and all(
            isinstance(text, str) and text.strip() and (text.isascii() or not _SURROGATE.search(text))
            for text in row
        )
    )


def read_facts(path: Path) -> dict[str, Any]:
    """What an index's file says of itself."""
    if not path.is_file():
        raise InputError(f"{path}: no such file")
    try:
        facts = json.loads((parquet.read_schema(path).metadata or {})[_FACTS])
        is_later = facts["format_version"] > FORMAT_VERSION
    except (OSError, KeyError, TypeError, ValueError):
        raise InputError(f"{path} is damaged, or is no retrieval index") from None
    if is_later:
        raise InputError(
            f"{path} has format version {facts['format_version']}, and this release reads up to "
            f"{FORMAT_VERSION}; upgrade peft-struct"
        )
    return facts


def _file_of(name: str) -> str:
    file, _, line = name.rpartition(":")
    return file if line.isdigit() else ""


def _key(source: str) -> int:
    """Equal for inputs that differ only in white space."""
    digest = hashlib.blake2b(squeeze(source).encode(errors="replace"), digest_size=8).digest()
    return int.from_bytes(digest, signed=True)
