"""A code graph as the tensors that an adapter stores."""

from collections import defaultdict
from collections.abc import Callable
from typing import Any
from zlib import crc32

import torch
from torch import Tensor, nn

from peft_struct.graph import CodeGraph, build_graph
from peft_struct.methods.pass_tuning.config import PassTuningConfig

# Saved adapters depend on these three. Node kinds are hashed, so that one table serves every grammar.
KIND_BUCKETS = 512
_EDGE_ORDER = ("child", "next_leaf", "same_name", "data_flow", "computed_from", "control")
EDGE_TYPES = 1 + 2 * len(_EDGE_ORDER)  # a node's loop, then each kind forwards and backwards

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
    """The first `num_virtual_tokens` nodes are those that become the prefix."""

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
            for number, kind in enumerate(_EDGE_ORDER)
            if kind == "next_leaf" or not chain
            for source, target in graph.edges.get(kind, ())
            for link in ((source, target, 1 + 2 * number), (target, source, 2 + 2 * number))
        ]
        first = list(tree.leaves[: config.num_virtual_tokens])
        padding = range(-1, len(first) - config.num_virtual_tokens - 1, -1)
        # Nodes further off cannot change the prefix. The extra hop keeps the degrees that a GCN divides by.
        nodes = _within(config.gnn_layers + 1, [*first, *padding], links)
        place = {node: position for position, node in enumerate(nodes)}
        edges = [(position, position, 0) for position in place.values()]
        edges += [(place[a], place[b], number) for a, b, number in links if a in place and b in place]

        leaves = set(tree.leaves)
        blank = torch.zeros_like(embed(first[0]))
        names = ["<padding>" if node < 0 else "<token>" if chain else tree.kinds[node] for node in nodes]
        self.register_buffer("features", torch.stack([embed(n) if n in leaves else blank for n in nodes]))
        self.register_buffer("kinds", torch.tensor([crc32(name.encode()) % KIND_BUCKETS for name in names]))
        self.register_buffer("edges", torch.tensor(edges).T.contiguous())

    @classmethod
    def built_in(cls, width: int, config: PassTuningConfig) -> "Exemplar":
        """A small program of our own. With no tokenizer at hand, each token's text seeds its features."""
        graph = build_graph(_BUILT_IN, "python")

        def embed(leaf: int) -> Tensor:
            seed = crc32(graph.tree.text(leaf).encode())
            return torch.randn(width, generator=torch.Generator().manual_seed(seed), device="cpu")

        return cls(graph, embed, config)

    def _load_from_state_dict(self, state_dict: dict[str, Any], prefix: str, *args: Any) -> None:
        # A saved exemplar has its own number of nodes and edges.
        for name, buffer in self.named_buffers():
            if prefix + name in state_dict:
                setattr(self, name, buffer.new_empty(state_dict[prefix + name].shape))
        super()._load_from_state_dict(state_dict, prefix, *args)


def _within(hops: int, starts: list[int], links: list[tuple[int, int, int]]) -> list[int]:
    """`starts`, followed by every other node at most `hops` links away."""
    neighbours = defaultdict(list)
    for source, target, _ in links:
        neighbours[source].append(target)
    found = dict.fromkeys(starts)
    for _ in range(hops):
        found |= dict.fromkeys(other for node in found for other in neighbours[node])
    return list(found)
