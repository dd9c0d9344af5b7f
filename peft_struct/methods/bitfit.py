"""BitFit (Ben Zaken et al., 2022): train the biases alone."""

from dataclasses import dataclass

import torch
from torch import Tensor, nn

from peft_struct.backbones.families import ModelLayout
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
        linear = [path for path in layout.linear_layers() if not path.endswith(f".{layout.family.key}")]
        return linear + layout.norms()

    def adapt(self, config: BitFitConfig, name: str, path: str) -> None:
        layer = self.wrap(path)
        base = layer.get_base_layer()
        layer.add(name, Shift(getattr(base, "out_features", len(base.weight))))
