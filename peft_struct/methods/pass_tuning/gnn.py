"""Graph attention (Veličković et al., 2018) over typed edges, and its ablation, graph convolution."""

import torch
from torch import Tensor, nn

from peft_struct.graph.code_graph import EDGE_KINDS
from peft_struct.methods.pass_tuning.config import PassTuningConfig
from peft_struct.methods.pass_tuning.message_passing import TorchEdges

EDGE_TYPES = 1 + 2 * len(EDGE_KINDS)  # a node's loop, then each kind forwards and backwards


class GraphLayer(nn.Module):
    """One residual round of message passing. Subclasses say how much each edge weighs."""

    def __init__(self, width: int, heads: int) -> None:
        super().__init__()
        self.heads = heads
        self.norm = nn.LayerNorm(width)
        self.linear = nn.Linear(width, width)

    def weights(self, values: Tensor, edges: TorchEdges, types: Tensor) -> Tensor:
        """(nodes, heads, size) and each edge's type (edges,) to (edges, heads)."""
        raise NotImplementedError

    def forward(self, states: Tensor, edges: TorchEdges, types: Tensor) -> Tensor:
        """(nodes, width) to (nodes, width)."""
        # float32 whatever the model's dtype: DGL takes one dtype, and long sums drift in bfloat16.
        values = self.linear(self.norm(states)).unflatten(1, (self.heads, -1)).float()
        gathered = edges.aggregate(values, self.weights(values, edges, types))
        return states + nn.functional.elu(gathered.flatten(1)).to(states.dtype)


class GraphAttention(GraphLayer):
    def __init__(self, width: int, heads: int) -> None:
        super().__init__(width, heads)
        size = width // heads
        self.source = nn.Parameter(torch.randn(heads, size) / size**0.5)
        self.target = nn.Parameter(torch.randn(heads, size) / size**0.5)
        self.type_bias = nn.Parameter(torch.zeros(EDGE_TYPES, heads))

    def weights(self, values: Tensor, edges: TorchEdges, types: Tensor) -> Tensor:
        scores = (values * self.source).sum(-1).index_select(0, edges.sources)
        scores = scores + (values * self.target).sum(-1).index_select(0, edges.targets)
        return edges.softmax(nn.functional.leaky_relu(scores, 0.2) + self.type_bias.index_select(0, types))


class GraphConvolution(GraphLayer):
    def weights(self, values: Tensor, edges: TorchEdges, types: Tensor) -> Tensor:
        degrees = group_sizes(edges.targets, edges.nodes).float()
        return (degrees[edges.sources] * degrees[edges.targets]).rsqrt()[:, None].repeat(1, self.heads)


def graph_layers(config: PassTuningConfig) -> nn.ModuleList:
    kind = {"gat": GraphAttention, "gcn": GraphConvolution}[config.gnn]
    return nn.ModuleList(kind(config.gnn_width, config.gnn_heads) for _ in range(config.gnn_layers))


def group_sizes(groups: Tensor, count: int) -> Tensor:
    """(items,) to (count,). `torch.bincount` would wait for a GPU."""
    return groups.new_zeros(count).index_add_(0, groups, torch.ones_like(groups))


def normalise(states: Tensor) -> Tensor:
    """Bring each row of (nodes, width) to unit size."""
    return nn.functional.rms_norm(states, states.shape[-1:], eps=1e-6)
