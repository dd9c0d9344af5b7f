"""A code graph and its alignment to subwords as one table of integers, which a batch can carry."""

from collections.abc import Sequence
from functools import cache
from typing import TYPE_CHECKING
from zlib import crc32

import numpy as np
from rapidfuzz.distance import Levenshtein

from peft_struct.errors import InputError
from peft_struct.graph.alignment import align
from peft_struct.graph.code_graph import EDGE_KINDS, CodeGraph, build_graph
from peft_struct.graph.variable_features import variable_features

if TYPE_CHECKING:
    from transformers import PreTrainedTokenizerBase

# A table is (entries, 4). An entry's first column says what the other three hold.
PADDING = 0
NODE = 1  # its kind, and the first subword that reaches it; nodes are numbered in the table's order
EDGE = 2  # source node, target node, place in EDGE_KINDS
LINK = 3  # a subword's position, a leaf that it covers, and the subword's id
FEATURE = 4  # a leaf that names a variable, a place in FEATURES, and that feature's word, hashed like a kind

KIND_BUCKETS = 512  # node kinds are hashed, so that one embedding serves every grammar


@cache
def kind_bucket(kind: str) -> int:
    """Saved adapters depend on this."""
    return crc32(kind.encode()) % KIND_BUCKETS


def tabulate(graph: CodeGraph, tokenizer: "PreTrainedTokenizerBase") -> np.ndarray:
    """The table of a whole text. Its links have no ids yet, so it does not spell the text."""
    tree = graph.tree
    links = [
        (LINK, position, leaf, 0)
        for position, leaves in enumerate(align(tree, tokenizer).leaves)
        for leaf in leaves
    ]
    first = [np.iinfo(np.int32).max] * len(tree)
    for _, position, leaf, _ in reversed(links):
        first[leaf] = position
    for node in range(len(tree) - 1, 0, -1):
        first[tree.parents[node]] = min(first[tree.parents[node]], first[node])
    first[0] = -1  # the root stays, even where there are no subwords
    nodes = [(NODE, kind_bucket(kind), start, 0) for kind, start in zip(tree.kinds, first, strict=True)]
    edges = [(EDGE, *pair, number) for number, kind in enumerate(EDGE_KINDS) for pair in graph.edges[kind]]
    features = [(FEATURE, leaf, place, kind_bucket(word)) for leaf, place, word in variable_features(graph)]
    return np.array(nodes + edges + features + links, dtype=np.int32)


def table_of(code: str, language: str, tokenizer: "PreTrainedTokenizerBase") -> np.ndarray:
    """Like the worst broken code, code past the parser's limits gets a root alone."""
    try:
        graph = build_graph(code, language)
    except InputError:
        graph = build_graph("", language)
    return tabulate(graph, tokenizer)


def cut(table: np.ndarray, subwords: int) -> np.ndarray:
    """The part of a text's table that its first `subwords` subwords reach."""
    nodes, edges, features, links = _sections(table)
    return _part(nodes, edges, features, links[links[:, 1] < subwords], nodes[:, 2] < subwords)


def fit(table: np.ndarray, text_ids: list[int], ids: list[int]) -> np.ndarray:
    """The table of a text whose subwords are `text_ids`, for `ids` that hold the text or its start.

    They may begin with a prompt, and split the text otherwise where it meets other text.
    """
    places = np.full(len(text_ids), -1)
    for _, start, stop, place, end in Levenshtein.opcodes(text_ids[: len(ids)], ids).as_list():
        count = min(stop - start, end - place)
        places[start : start + count] = range(place, place + count)
    table = cut(table, int(np.flatnonzero(places >= 0).max(initial=-1)) + 1)
    links = table[:, 0] == LINK
    table[links, 1] = places[table[links, 1]]
    return table[~links | (table[:, 1] >= 0)]


def window(table: np.ndarray, start: int, stop: int) -> np.ndarray:
    """These subwords, counted anew, with their leaves' ancestors and neighbours. `cut` keeps all of it."""
    nodes, edges, features, links = _sections(table)
    links = links[(start <= links[:, 1]) & (links[:, 1] < stop)]
    is_leaf, kept = np.zeros((2, len(nodes)), dtype=bool)
    is_leaf[links[:, 2]] = kept[links[:, 2]] = kept[0] = True
    kept[edges[is_leaf[edges[:, 1:3]].any(1), 1:3]] = True
    parents, children = edges[edges[:, 3] == EDGE_KINDS.index("child"), 1:3].T
    while (missing := kept[children] & ~kept[parents]).any():
        kept[parents[missing]] = True
    nodes[:, 2], links[:, 1] = -1, links[:, 1] - start
    return _part(nodes, edges, features, links, kept)


def _sections(table: np.ndarray) -> list[np.ndarray]:
    return [table[table[:, 0] == what] for what in (NODE, EDGE, FEATURE, LINK)]


def _part(
    nodes: np.ndarray, edges: np.ndarray, features: np.ndarray, links: np.ndarray, kept: np.ndarray
) -> np.ndarray:
    """The table of the nodes that are `kept`. It overwrites `links`."""
    numbers, edges = kept.cumsum() - 1, edges[kept[edges[:, 1:3]].all(1)]
    edges[:, 1:3], links[:, 2] = numbers[edges[:, 1:3]], numbers[links[:, 2]]
    features = features[kept[features[:, 1]]]
    features[:, 1] = numbers[features[:, 1]]
    return np.concatenate([nodes[kept], edges, features, links])


def scramble(table: np.ndarray) -> np.ndarray:
    """The control: the same nodes and as many edges of each kind, but between nodes drawn at random.

    It has no features, since they are read off the true edges.
    """
    table = table[table[:, 0] != FEATURE]
    # RandomState, unlike Generator, promises the same stream in every release.
    generator = np.random.RandomState(crc32(table.tobytes()))
    edges = table[:, 0] == EDGE
    table[edges, 1:3] = generator.randint(np.count_nonzero(table[:, 0] == NODE), size=(edges.sum(), 2))
    return table


def join(tables: Sequence[np.ndarray], starts: Sequence[int], ids: np.ndarray) -> np.ndarray:
    """One table for an input `ids`, in which the text of each of `tables` begins at one of `starts`."""
    parts, nodes = [], 0
    for table, start in zip(tables, starts, strict=True):
        part, links = table.copy(), table[:, 0] == LINK
        part[table[:, 0] == EDGE, 1:3] += nodes
        part[table[:, 0] == FEATURE, 1] += nodes
        part[links, 1:3] += (start, nodes)
        part[links, 3] = ids[part[links, 1]]
        parts.append(part)
        nodes += int(np.count_nonzero(table[:, 0] == NODE))
    return np.concatenate(parts)
