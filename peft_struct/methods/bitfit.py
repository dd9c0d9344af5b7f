"""BitFit (Ben Zaken et al., 2022): train the biases alone."""

from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor, nn

from peft_struct.backbones.layout import ModelLayout, features, linear_layers
from peft_struct.errors import InputError
from peft_struct.methods.config import MethodConfig, MethodType
from peft_struct.methods.tuner import Tuner, WrappingLayer


@dataclass
class BitFitConfig(MethodConfig):
    """Trains a bias on each linear layer and norm, also where the backbone has none, as in T5."""

    method = MethodType.BITFIT


class Shift(nn.Module):
    """The change to a bias. Keeping it apart from the backbone's own lets the adapter be switched off."""

    def __init__(self, width: int) -> None:
        super().__init__()
        self.shift = nn.Parameter(torch.zeros(width))

    def forward(self, output: Tensor) -> Tensor:
        """(..., width) to (width,)."""
        return self.shift


class BitFitModel(Tuner):
    tuner_layer_cls = WrappingLayer

    def targets(self, layout: ModelLayout) -> list[str]:
        # A key bias adds the same number to all of a query's scores, which the softmax takes out again.
        return [*{*linear_layers(self.model)} - layout.key_projections(), *layout.norms()]

    def adapt(self, config: BitFitConfig, name: str, path: str) -> None:
        layer = self.wrap(path)
        base = layer.get_base_layer()
        layer.add(name, Shift(len(base.weight) if base.weight.ndim == 1 else features(base)[1]))


def merge_biases(model: Any) -> nn.Module:
    """The backbone of a BitFit model, with each shift added to its bias. It is changed in place."""
    layers: list[Any] = [each for each in model.modules() if isinstance(each, WrappingLayer)]
    if any(getattr(layer.base_layer, "bias", None) is None for layer in layers):
        raise InputError("it adds biases where this architecture has none")
    for layer in layers:
        layer.base_layer.bias.data += sum(adapter.shift for adapter in layer.applied())
    return model.unload()
