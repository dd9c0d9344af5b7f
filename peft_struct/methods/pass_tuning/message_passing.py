"""The two sparse operations that a graph network needs, on DGL or on plain torch."""

import os
from functools import cache
from importlib import import_module

import torch
from torch import Tensor

from peft_struct.errors import InputError


class TorchEdges:
    """A graph's edges. `sources` and `targets` are (edges,)."""

    def __init__(self, sources: Tensor, targets: Tensor, nodes: int) -> None:
        self.sources = sources
        self.targets = targets
        self.nodes = nodes

    def softmax(self, scores: Tensor) -> Tensor:
        """Normalise (edges, heads) over the edges that share a target."""
        zeros = scores.new_zeros(self.nodes, scores.shape[1])
        index = self.targets[:, None].expand_as(scores)
        highest = zeros.scatter_reduce(0, index, scores.detach(), "amax", include_self=False)
        powers = (scores - highest[self.targets]).exp()
        return powers / zeros.index_add(0, self.targets, powers).index_select(0, self.targets)

    def aggregate(self, values: Tensor, weights: Tensor) -> Tensor:
        """Sum each node's sources' values (nodes, heads, size), weighted by (edges, heads)."""
        messages = values.index_select(0, self.sources) * weights[..., None]
        return torch.zeros_like(values).index_add(0, self.targets, messages)


class DglEdges(TorchEdges):
    """The same operations on DGL's kernels."""

    def __init__(self, sources: Tensor, targets: Tensor, nodes: int) -> None:
        super().__init__(sources, targets, nodes)
        os.environ.setdefault("DGLBACKEND", "pytorch")  # without it DGL writes to the home folder
        dgl = import_module("dgl")
        self.ops = dgl.ops
        self.graph = dgl.graph((sources, targets), num_nodes=nodes)

    def softmax(self, scores: Tensor) -> Tensor:
        return self.ops.edge_softmax(self.graph, scores)

    def aggregate(self, values: Tensor, weights: Tensor) -> Tensor:
        return self.ops.u_mul_e_sum(self.graph, values, weights[..., None])


@cache
def dgl_fault(device: torch.device) -> str | None:
    """Why DGL cannot serve `device`, or None if it can."""
    if device.type not in ("cpu", "cuda"):  # a trial would abort the process
        return "it runs on the CPU and on CUDA only"
    try:
        loop = torch.zeros(1, dtype=torch.long, device=device)
        DglEdges(loop, loop, 1).softmax(torch.zeros(1, 1, device=device))
    except Exception as error:  # a DGL built for another torch or device fails in many ways
        return f"{type(error).__name__}: {next(iter(str(error).splitlines()), '')}"
    return None


def edge_backend(backend: str, device: torch.device) -> type[TorchEdges]:
    """The class that the setting `graph_backend` stands for on `device`."""
    if backend == "torch":
        return TorchEdges
    fault = dgl_fault(device)
    if fault is None:
        return DglEdges
    if backend == "dgl":
        raise InputError(
            f"graph_backend='dgl', but DGL does not work on {device} ({fault}). Install peft-struct's "
            "[dgl] extra or a DGL build for this torch and device, or use graph_backend='auto'."
        )
    return TorchEdges
