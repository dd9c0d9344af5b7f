"""From a batch's graphs to one narrow state for each source token."""

import torch
from torch import Tensor, nn

from peft_struct.graph.table import EDGE, FEATURE, KIND_BUCKETS, LINK, NODE
from peft_struct.graph.variable_features import FEATURES
from peft_struct.methods.pass_tuning.config import PassTuningConfig
from peft_struct.methods.pass_tuning.gnn import EDGE_TYPES, graph_layers, group_sizes, normalise
from peft_struct.methods.pass_tuning.message_passing import edge_backend


def source_lengths(tables: Tensor) -> Tensor:
    """(batch, entries, 4) to (batch,): the position after each row's last subword of code."""
    return ((tables[..., 1] + 1) * (tables[..., 0] == LINK)).amax(1)


class BatchGraph:
    """The tables of a batch, (batch, entries, 4), as one graph whose parts do not touch."""

    def __init__(self, tables: Tensor) -> None:
        tables = tables.long()
        what = tables[..., 0]
        counts = (what == NODE).sum(1)
        before = counts.cumsum(0) - counts
        self.owners, entries = (what == NODE).nonzero(as_tuple=True)  # each node's row
        self.kinds = tables[self.owners, entries, 1]

        rows, entries = (what == EDGE).nonzero(as_tuple=True)
        _, sources, targets, numbers = tables[rows, entries].T
        sources, targets = sources + before[rows], targets + before[rows]
        loops = torch.arange(len(self.kinds), device=tables.device)
        self.sources = torch.cat([loops, sources, targets])
        self.targets = torch.cat([loops, targets, sources])
        self.types = torch.cat([torch.zeros_like(loops), 1 + 2 * numbers, 2 + 2 * numbers])

        rows, entries = (what == FEATURE).nonzero(as_tuple=True)
        _, mentions, self.features, self.words = tables[rows, entries].T
        self.mentions = mentions + before[rows]

        # One entry for each subword and each leaf that it covers.
        self.rows, entries = (what == LINK).nonzero(as_tuple=True)
        _, self.positions, leaves, self.ids = tables[self.rows, entries].T
        self.leaves = leaves + before[self.rows]
        self.lengths = source_lengths(tables)
        self.longest = int(self.lengths.max())

    def to(self, device: torch.device) -> "BatchGraph":
        for name, tensor in vars(self).items():
            if isinstance(tensor, Tensor):
                setattr(self, name, tensor.to(device, non_blocking=True))
        return self


class InputEncoder(nn.Module):
    """The paper's Section 3.2: the graph network runs on each input's own graph."""

    def __init__(self, config: PassTuningConfig, sites: int, width: int, embedding_width: int) -> None:
        super().__init__()
        self.config = config
        hidden, rank = config.gnn_width, config.projection_rank
        self.tokens = nn.Linear(embedding_width, hidden)
        self.kinds = nn.Embedding(KIND_BUCKETS, hidden)
        # Attention averages, so it cannot count: by itself it would hardly see that a variable has no use.
        self.degrees = nn.Linear(EDGE_TYPES, hidden, bias=False)
        nn.init.normal_(self.degrees.weight)
        self.layers = graph_layers(config)
        for name, parameter in self.layers.named_parameters():
            if name.endswith("type_bias"):  # each head starts out following a few kinds of edge
                nn.init.normal_(parameter, std=2)
        self.narrow = nn.Linear(hidden, rank)
        self.readout = nn.Linear(hidden, rank)
        self.projection = nn.Parameter(0.02 * torch.randn(sites, rank, width))
        if config.variable_features:  # a word shares the kinds' embedding, and its feature scales that
            self.features = nn.Parameter(torch.randn(len(FEATURES), hidden))

    def forward(self, graph: BatchGraph, embeddings: Tensor) -> Tensor:
        """The frozen embeddings of `graph.ids`, (links, width), to (batch, positions, rank).

        Each position of code gets the state of its own leaves, if any, plus that of the whole graph.
        """
        device, nodes, dtype = embeddings.device, len(graph.kinds), self.projection.dtype
        edges = edge_backend(self.config.graph_backend, device)(graph.sources, graph.targets, nodes)
        degrees = group_sizes(graph.targets * EDGE_TYPES + graph.types, nodes * EDGE_TYPES)
        with torch.autocast(device.type, enabled=False):
            states = _means(self.tokens(normalise(embeddings.to(dtype))), graph.leaves, nodes)
            states = states + self.kinds(graph.kinds)
            states = states + self.degrees(degrees.view(nodes, EDGE_TYPES).log1p().to(dtype))
            if self.config.variable_features:
                words = self.kinds(graph.words) * self.features.index_select(0, graph.features)
                states = states.index_add(0, graph.mentions, words)
            for layer in self.layers:
                states = layer(states, edges, graph.types)
            narrow = normalise(self.narrow(states.index_select(0, graph.leaves)))
            batch, length = len(graph.lengths), graph.longest
            own = _means(narrow, graph.rows * length + graph.positions, batch * length)
            own = own.unflatten(0, (batch, length))
            whole = normalise(self.readout(_highest(states, graph.owners, batch)))
            inside = torch.arange(length, device=device) < graph.lengths[:, None]
            return (own + whole[:, None] * inside[..., None]) / self.config.projection_rank**0.5


def _highest(values: Tensor, groups: Tensor, count: int) -> Tensor:
    """The maximum of `values` (items, width) in each of `count` groups. `groups` is (items,)."""
    index = groups[:, None].expand_as(values)
    return values.new_zeros(count, values.shape[1]).scatter_reduce(
        0, index, values, "amax", include_self=False
    )


def _means(values: Tensor, groups: Tensor, count: int) -> Tensor:
    """The mean of `values` (items, width) in each of `count` groups, or zeros. `groups` is (items,)."""
    sums = values.new_zeros(count, values.shape[1]).index_add(0, groups, values)
    return sums / group_sizes(groups, count).clamp(min=1)[:, None]
