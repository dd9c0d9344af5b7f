"""Bottleneck adapters (Houlsby et al., 2019)."""

from dataclasses import dataclass

from torch import Tensor, nn

from peft_struct.backbones.layout import ModelLayout, features
from peft_struct.methods.config import MethodConfig, MethodType
from peft_struct.methods.tuner import Tuner, WrappingLayer


@dataclass
class BottleneckConfig(MethodConfig):
    """A small residual network after each attention and feed-forward sublayer.

    Args:
        bottleneck_size: The width of its hidden layer.
    """

    method = MethodType.BOTTLENECK

    bottleneck_size: int = 32

    def __post_init__(self) -> None:
        super().__post_init__()
        self._require_positive("bottleneck_size")


class Bottleneck(nn.Module):
    def __init__(self, width: int, size: int) -> None:
        super().__init__()
        self.down = nn.Linear(width, size)
        self.up = nn.Linear(size, width)
        for linear in (self.down, self.up):  # close to the identity, as in the paper
            nn.init.normal_(linear.weight, std=0.01)
            nn.init.zeros_(linear.bias)

    def forward(self, output: Tensor) -> Tensor:
        """(..., width) to (..., width)."""
        return self.up(nn.functional.gelu(self.down(output.to(self.down.weight.dtype))))


class BottleneckModel(Tuner):
    tuner_layer_cls = WrappingLayer

    def targets(self, layout: ModelLayout) -> list[str]:
        if not (outputs := layout.sublayer_outputs()):
            raise layout.unfit("the layers that end its sublayers have unknown names")
        return outputs

    def adapt(self, config: BottleneckConfig, name: str, path: str) -> None:
        layer = self.wrap(path)
        layer.add(name, Bottleneck(features(layer)[1], config.bottleneck_size))
