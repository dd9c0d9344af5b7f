"""peft's LoRA layer as a part of a Pass-Tuning adapter."""

from typing import Any

from peft import LoraConfig
from peft.tuners import lora
from torch import nn

from peft_struct.backbones.layout import linear_layers
from peft_struct.errors import InputError
from peft_struct.methods.lora import lora_config


class LowRankLinear(lora.Linear):
    """Keeps its factors under our prefix: transformers' `load_adapter` fills no others, and only warns."""

    def __init__(self, base_layer: nn.Module, name: str, config: LoraConfig) -> None:
        super().__init__(base_layer, name, config=config, r=config.r, lora_alpha=config.lora_alpha)
        for factor in ("lora_A", "lora_B"):
            self._modules[f"peft_struct_{factor}"] = self._modules.pop(factor)

    # While peft's constructor runs these find nothing, and nn.Module falls back on peft's own names.
    @property
    def lora_A(self) -> nn.Module:
        return self.peft_struct_lora_A

    @property
    def lora_B(self) -> nn.Module:
        return self.peft_struct_lora_B

    def merge(self, *args: Any, **kwargs: Any) -> None:
        if not self.weight.is_floating_point():
            raise InputError("LoRA cannot be merged into quantized weights. Load the backbone without them.")
        super().merge(*args, **kwargs)


def add_low_rank(model: nn.Module, name: str, rank: int) -> None:
    config = lora_config(model, None, rank)
    for path in linear_layers(model):
        layer = model.get_submodule(path)
        if isinstance(layer, LowRankLinear):
            layer.update_layer(name, rank, lora_alpha=config.lora_alpha, config=config)
        else:
            model.set_submodule(path, LowRankLinear(layer, name, config).train(layer.training))


def require_plain_layers(model: nn.Module) -> None:
    for path in linear_layers(model):
        layer = model.get_submodule(path)
        if hasattr(layer, "base_layer") and not isinstance(layer, LowRankLinear):
            raise InputError(f"lora_rank needs layers that no other method has wrapped, unlike {path}.")
