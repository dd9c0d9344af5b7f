"""What the frozen backbone makes of one snippet: its attention, keys, values and embeddings by code token."""

from collections import defaultdict
from typing import Any

import torch
from torch import Tensor

from peft_struct.backbones.codec import Codec
from peft_struct.backbones.layout import ModelLayout
from peft_struct.graph import CodeGraph
from peft_struct.graph.alignment import align
from peft_struct.methods.pass_tuning.input_layer import STATES
from peft_struct.methods.prefixing.attention import OBSERVER, PREFIXES
from peft_struct.speed.kernels import CpuKernels

MAX_SUBWORDS = 256  # of a longer snippet the backbone reads the start


class SnippetActivations:
    """One snippet as the input of a model that has a prefix layer. The prefix itself is left out."""

    def __init__(self, model: Any, tokenizer: Any, task_type: str, graph: CodeGraph) -> None:
        self.model = model
        self.layout = ModelLayout(model)
        self.embeddings = model.get_input_embeddings()
        codec = Codec(model.config, tokenizer, task_type)
        before, after = codec.source_frame
        room = min(MAX_SUBWORDS, codec.max_positions or MAX_SUBWORDS) - len(before) - len(after)

        alignment = align(graph.tree, tokenizer)
        self._ids = alignment.token_ids
        self._subwords: dict[int, list[int]] = defaultdict(list)
        for position, leaves in enumerate(alignment.leaves):
            for leaf in leaves:
                self._subwords[leaf].append(position)

        self.input_ids = self._tensor([*before, *self._ids[:room], *after])[None]
        self.leaves = [leaf for leaf in graph.tree.leaves if self._subwords.get(leaf, [room])[0] < room]
        """The code tokens that the backbone reads, in source order."""
        # (leaves, input length): each row averages over one code token's subwords.
        self._pooling = torch.zeros(len(self.leaves), self.input_ids.shape[1])
        for row, leaf in zip(self._pooling, self.leaves, strict=True):
            read = [len(before) + position for position in self._subwords[leaf] if position < room]
            row[read] = 1 / len(read)

    def embed(self, leaf: int) -> Tensor:
        """(embedding width,): the mean of the frozen embeddings of a code token's subwords."""
        ids = [self._ids[position] for position in self._subwords.get(leaf, ())]
        return self.embeddings(self._tensor(ids)).float().sum(0).cpu() / max(len(ids), 1)

    def attention(self) -> Tensor:
        """(leaves, leaves): the encoder's last layer, averaged over heads and then over subwords."""
        seen: list[Tensor] = []
        self._run(self._encoder(), lambda site, keys, values, weights: seen.append(weights))
        return self._pooling @ seen[-1][0].float().mean(0).cpu() @ self._pooling.T

    def keys_and_values(self) -> Tensor:
        """(sites, 2, leaves, width): the backbone's own keys and values. A decoder reads the snippet too."""
        seen: dict[int, Tensor] = {}

        def observe(site: int, keys: Tensor, values: Tensor, weights: Tensor) -> None:
            seen[site] = self._pooling @ torch.cat([keys, values]).transpose(1, 2).flatten(2).float().cpu()

        if len(self.layout.stacks) > 1:
            self._run(self.model.get_submodule(self.layout.trunk), observe, decoder_input_ids=self.input_ids)
        else:
            self._run(self._encoder(), observe)
        return torch.stack([seen[site] for site in range(len(self.layout.sites))])

    def _encoder(self) -> Any:
        return self.model.get_submodule(self.layout.stacks[0])

    def _run(self, module: Any, observer: Any, **inputs: Tensor) -> None:
        with CpuKernels():
            module(input_ids=self.input_ids, **inputs, **{PREFIXES: (), STATES: (), OBSERVER: observer})

    def _tensor(self, ids: list[int]) -> Tensor:
        return torch.tensor(ids, dtype=torch.long, device=self.embeddings.weight.device)
