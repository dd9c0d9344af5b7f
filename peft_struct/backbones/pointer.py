"""The task head that scores each pair of a use and another variable, against 0 for "no bug"."""

from typing import Any

import torch
from torch import Tensor, nn

from peft_struct.data.pair_features import NAME_FEATURES, PAIR_FEATURES

POINTER = "pointer"  # the head's name among the model's modules
_HIDDEN, _RANK = 128, 64
_FIRST_SCORE = -5.0  # a function has some hundred pairs, which together start level with "no bug"


class Pointer(nn.Module):
    def __init__(self, width: int, embedding_width: int) -> None:
        super().__init__()
        self.use = nn.Sequential(nn.Linear(width, _HIDDEN), nn.GELU(), nn.Linear(_HIDDEN, _RANK + 1))
        self.variable = nn.Linear(width, _RANK + 1)
        self.name = nn.Linear(embedding_width, _RANK + 1)
        self.pair = nn.Parameter(torch.zeros(PAIR_FEATURES))

    def forward(
        self, uses: Tensor, variables: Tensor, names: Tensor, offered: Tensor, features: Tensor
    ) -> Tensor:
        """Scores (batch, uses, variables) in float32, with minus infinity for a pair that is no choice.

        Args:
            uses: (batch, uses, width), the backbone's states.
            variables: (batch, variables, width), the same over all of each one's places, or zeros.
            names: (batch, variables, embedding width), the embeddings of their names.
            offered: (batch, uses, variables), whether a pair is a choice.
            features: (choices, `PAIR_FEATURES`), in the order of `offered`.
        """
        queries = self.use(_unit(uses)).float()
        keys = (self.variable(_unit(variables)) + self.name(_unit(names))).float()
        with torch.autocast(uses.device.type, enabled=False):
            matches = queries[..., 1:] @ keys[..., 1:].mT / _RANK**0.5
            # Times ten, so that weights which a head's rate moves slowly can matter within a short run.
            weighed = 10 * features[:, : len(self.pair)] @ self.pair + _FIRST_SCORE
            priors = torch.full_like(matches, -torch.inf).masked_scatter(offered, weighed)
            return matches + queries[..., :1] + keys[:, None, :, 0] + priors


def add_pointer(model: Any) -> None:
    """Give a model that was loaded for FEATURE_EXTRACTION this head, which every method then trains."""
    model.add_module(POINTER, Pointer(model.config.hidden_size, model.get_input_embeddings().weight.shape[1]))
    model.fresh_modules = (*getattr(model, "fresh_modules", ()), POINTER)


def narrow_pointer(model: Any) -> None:
    """Give the head the shape that a folder of format version 2 holds."""
    head = getattr(model, POINTER)
    head.pair = nn.Parameter(head.pair.new_zeros(NAME_FEATURES))


def _unit(states: Tensor) -> Tensor:
    return nn.functional.layer_norm(states.float(), states.shape[-1:])
