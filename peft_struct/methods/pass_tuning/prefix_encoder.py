"""From the exemplar's graph to every site's keys and values."""

import torch
from torch import Tensor, nn

from peft_struct.graph.table import KIND_BUCKETS
from peft_struct.methods.pass_tuning.config import PassTuningConfig
from peft_struct.methods.pass_tuning.exemplar import Exemplar
from peft_struct.methods.pass_tuning.gnn import graph_layers, normalise
from peft_struct.methods.pass_tuning.message_passing import edge_backend


class GraphPrefix(nn.Module):
    """The paper's Structure Knowledge Injector: one graph network, and a narrow projection for each site."""

    offset: Tensor  # (sites, 2, length, width): the fixed part of the prefix
    scale: Tensor  # (sites, 2, 1, 1): how large the backbone's own keys and values are

    def __init__(self, config: PassTuningConfig, sites: int, width: int, embedding_width: int) -> None:
        super().__init__()
        self.config = config
        length, hidden, rank = config.num_virtual_tokens, config.gnn_width, config.projection_rank
        self.exemplar = Exemplar.built_in(embedding_width, config)
        self.tokens = nn.Linear(embedding_width, hidden)
        self.kinds = nn.Embedding(KIND_BUCKETS, hidden)
        # Without these, equal tokens in equal surroundings, and all padding, would stay equal for good.
        self.positions = nn.Parameter(torch.randn(length, hidden))
        self.layers = graph_layers(config)
        self.narrow = nn.Linear(hidden, rank)
        self.projection = nn.Parameter(0.02 * torch.randn(sites, 2, rank, width))
        self.register_buffer("offset", torch.zeros(sites, 2, length, width))
        self.register_buffer("scale", torch.ones(sites, 2, 1, 1))

    def forward(self) -> Tensor:
        """(sites, 2, length, width): each site's keys, then its values."""
        features, kinds, (sources, targets, types) = self.exemplar()
        device = features.device
        edges = edge_backend(self.config.graph_backend, device)(sources, targets, len(kinds))
        length = len(self.positions)
        with torch.autocast(device.type, enabled=False):
            states = self.tokens(normalise(features)) + self.kinds(kinds)
            states = torch.cat([states[:length] + self.positions, states[length:]])
            for layer in self.layers:
                states = layer(states, edges, types)
            return self.offset + self.scale * (normalise(self.narrow(states[:length])) @ self.projection)

    @torch.no_grad()
    def start_from(self, exemplar: Exemplar, prefix: Tensor) -> None:
        """Take a new exemplar, and shift the output to equal `prefix`, (sites, 2, length, width)."""
        self.exemplar = exemplar.to(self.offset.device, self.offset.dtype)
        prefix = prefix.to(self.offset)
        # T5's values grow a hundredfold from the first layer to the last; an optimiser's steps do not.
        self.scale.copy_(prefix.square().mean((2, 3), keepdim=True).sqrt().clamp(min=1))
        self.offset.zero_()
        self.offset.copy_(prefix - self())
