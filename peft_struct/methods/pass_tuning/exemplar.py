"""A code graph as the tensors that an adapter stores."""

from collections import defaultdict
from collections.abc import Callable
from zlib import crc32

import torch
from torch import Tensor, nn

from peft_struct.graph import CodeGraph, build_graph
from peft_struct.graph.code_graph import EDGE_KINDS
from peft_struct.graph.table import kind_bucket
from peft_struct.methods.pass_tuning.config import PassTuningConfig

# Saved adapters depend on these numbers.
CONTEXT_NODES = 512
EDGES_PER_NODE = 16

_BUILT_IN = """\
def search(items, wanted):
    low, high = 0, len(items)
    while low < high:
        middle = (low + high) // 2
        if items[middle] < wanted:
            low = middle + 1
        else:
            high = middle
    return low if wanted in items[low : low + 1] else None
"""


class Exemplar(nn.Module):
    """The nodes that become the prefix, then the others, nearest first.

    The buffers have one size for all programs, so that any loader can fill a new adapter from a saved one.
    """

    features: Tensor  # (nodes, embedding width); zero for all but leaves
    kinds: Tensor  # (nodes,)
    edges: Tensor  # (3, edges): source, target and type

    def __init__(self, graph: CodeGraph, embed: Callable[[int], Tensor], config: PassTuningConfig) -> None:
        """`embed` gives a leaf's features, (embedding width,)."""
        super().__init__()
        tree = graph.tree
        chain = config.graph == "tokens"
        links = [
            link
            for number, kind in enumerate(EDGE_KINDS)
            if kind == "next_leaf" or not chain
            for source, target in graph.edges.get(kind, ())
            for link in ((source, target, 1 + 2 * number), (target, source, 2 + 2 * number))
        ]
        first = list(tree.leaves[: config.num_virtual_tokens])
        padding = range(-1, len(first) - config.num_virtual_tokens - 1, -1)
        # Nodes further off cannot change the prefix. The extra hop keeps the degrees that a GCN divides by.
        room = config.num_virtual_tokens + CONTEXT_NODES
        nodes = _within(config.gnn_layers + 1, [*first, *padding], links)[:room]
        place = {node: position for position, node in enumerate(nodes)}
        loops = [(position, position, 0) for position in place.values()]
        kept = [(place[a], place[b], number) for a, b, number in links if a in place and b in place]
        edges = (loops + sorted(kept, key=lambda edge: max(edge[:2])))[: room * EDGES_PER_NODE]

        leaves = set(tree.leaves)
        blank = torch.zeros_like(embed(first[0]))
        features = torch.stack([embed(node) if node in leaves else blank for node in nodes])
        names = ["<padding>" if node < 0 else "<token>" if chain else tree.kinds[node] for node in nodes]
        kinds = torch.tensor([kind_bucket(name) for name in names])
        self.register_buffer("features", _fill(features, room, 0))
        self.register_buffer("kinds", _fill(kinds, room, 0))
        self.register_buffer("edges", _fill(torch.tensor(edges), room * EDGES_PER_NODE, -1).T.contiguous())

    @classmethod
    def built_in(cls, width: int, config: PassTuningConfig) -> "Exemplar":
        """A small program of our own. With no tokenizer at hand, each token's text seeds its features."""
        graph = build_graph(_BUILT_IN, "python")

        def embed(leaf: int) -> Tensor:
            seed = crc32(graph.tree.text(leaf).encode())
            return torch.randn(width, generator=torch.Generator().manual_seed(seed), device="cpu")

        return cls(graph, embed, config)

    def forward(self) -> tuple[Tensor, Tensor, Tensor]:
        """`features`, `kinds` and `edges` without their unused room."""
        if not self.edges.is_cpu:
            return self.with_room()
        edges = self.edges[:, self.edges[2] >= 0]
        nodes = int((edges[2] == 0).sum())
        return self.features[:nodes], self.kinds[:nodes], edges

    def with_room(self) -> tuple[Tensor, Tensor, Tensor]:
        """The same without waiting for a GPU to count: the unused edges are loops on one further node."""
        room, (ends, types) = len(self.kinds), self.edges.split([2, 1])
        edges = torch.cat([ends.masked_fill(types < 0, room), types.clamp(min=0)])
        return _fill(self.features, room + 1, 0), _fill(self.kinds, room + 1, 0), edges


def _fill(rows: Tensor, length: int, value: int) -> Tensor:
    """(rows, ...) to (length, ...)."""
    return torch.cat([rows, rows.new_full((length - len(rows), *rows.shape[1:]), value)])


def _within(hops: int, starts: list[int], links: list[tuple[int, int, int]]) -> list[int]:
    """`starts`, followed by every other node at most `hops` links away, nearest first."""
    neighbours = defaultdict(list)
    for source, target, _ in links:
        neighbours[source].append(target)
    found = dict.fromkeys(starts)
    for _ in range(hops):
        found |= dict.fromkeys(other for node in found for other in neighbours[node])
    return list(found)
