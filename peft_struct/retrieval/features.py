"""Texts as rows of a sparse matrix, and the search for the rows that are nearest to another text.

Stored indexes hold these features, so a change to them needs a new format version.
"""

import re
import zlib
from collections.abc import Iterable
from functools import lru_cache
from itertools import chain, islice

import numpy as np
from scipy import sparse

from peft_struct.retrieval.words import MOST_CHARACTERS, parts_of, tokens_of

FEATURES = 2**21
_NAME_COPIES = 5
_FUNCTION = re.compile(r"(?<![@\w.])(?:def (?:self\.)?(\w+)|(?!func\b|function\b)(\w++) ?\()")
_MOST_POSTINGS = 300_000  # a search reads its rarest features' rows, up to this many
_CHUNK = 2000


@lru_cache(2**17)
def _hashes(token: str) -> tuple[int, ...]:
    return tuple(zlib.crc32(part.encode(errors="replace")) for part in parts_of(token))


def features_of(text: str, is_code: bool) -> np.ndarray:
    """The sorted hashes of the text's subwords, of each two in a row, and of its function's name."""
    parts = np.fromiter(chain.from_iterable(map(_hashes, tokens_of(text))), np.int64)
    found = [parts, parts[:-1] * 1_000_003 + parts[1:] + 1]
    if is_code and (match := _FUNCTION.search(text, 0, MOST_CHARACTERS)):
        name = match[1] or match[2]
        own = np.array([*_hashes(name), zlib.crc32(f"{name}(".encode(errors="replace"))])
        found.append((own + np.arange(1, _NAME_COPIES + 1)[:, None] * 400_009).ravel())
    hashes = np.sort((np.concatenate(found) % FEATURES).astype(np.int32))
    return hashes[np.diff(hashes, prepend=-1) != 0]


def feature_matrix(texts: Iterable[str], is_code: bool) -> sparse.csr_array:
    """(texts, `FEATURES`), true where a text has a feature."""
    remaining, chunks, lengths = iter(texts), [np.empty(0, np.int32)], [0]
    while rows := [features_of(text, is_code) for text in islice(remaining, _CHUNK)]:
        chunks.append(np.concatenate(rows))
        lengths += map(len, rows)
    indices = np.concatenate(chunks)
    del chunks
    return as_matrix(indices, np.cumsum(lengths))


def as_matrix(indices: np.ndarray, offsets: np.ndarray) -> sparse.csr_array:
    places = offsets.astype(np.int32 if len(indices) < 2**31 else np.int64)
    return sparse.csr_array((np.ones(len(indices), bool), indices, places), (len(offsets) - 1, FEATURES))


class Search:
    """Cosine similarity, with each feature weighted by its rarity."""

    def __init__(self, matrix: sparse.csr_array) -> None:
        self._postings = matrix.T.tocsr()
        self._counts = np.diff(self._postings.indptr)
        self._weights = (np.log((1 + matrix.shape[0]) / (1 + self._counts), dtype=np.float32) + 1) ** 2
        starts = range(0, max(1, matrix.shape[0]), _CHUNK)  # a product converts all its values at once
        squares = np.concatenate([matrix[start : start + _CHUNK] @ self._weights for start in starts])
        self._norms = np.sqrt(squares.clip(min=1))

    def cosines(self, features: np.ndarray) -> np.ndarray:
        """Of a text with these features and each row. In a large index, common features are left out."""
        rarest = features[self._counts[features].argsort(kind="stable")]
        read = rarest[: max(1, (self._counts[rarest].cumsum() <= _MOST_POSTINGS).sum())]
        norm = np.sqrt(self._weights[features].sum().clip(min=1))
        return (self._weights[read] / norm) @ self._postings[read] / self._norms


def highest(scores: np.ndarray, count: int) -> list[int]:
    """The places of the `count` highest scores above 0, the highest first. Of equal ones, the latest wins."""
    floor = np.partition(scores, -count)[-count] if len(scores) > count else 0
    places = np.flatnonzero((scores >= floor) & (scores > 0))[::-1]
    return places[np.argsort(-scores[places], kind="stable")[:count]].tolist()
