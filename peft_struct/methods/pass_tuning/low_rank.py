"""peft's LoRA layer as a part of a Pass-Tuning adapter."""

from peft import LoraConfig
from peft.tuners import lora
from torch import nn

from peft_struct.backbones.families import ModelLayout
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


def add_low_rank(model: nn.Module, name: str, rank: int) -> None:
    config = lora_config(model, None, rank)
    for path in ModelLayout(model).linear_layers():
        layer = model.get_submodule(path)
        if isinstance(layer, LowRankLinear):
            layer.update_layer(name, rank, lora_alpha=config.lora_alpha, config=config)
        else:
            model.set_submodule(path, LowRankLinear(layer, name, config).train(layer.training))


def require_plain_layers(model: nn.Module) -> None:
    for path in ModelLayout(model).linear_layers():
        layer = model.get_submodule(path)
        if type(layer) is not nn.Linear and not isinstance(layer, LowRankLinear):
            raise InputError(f"lora_rank needs plain linear layers, and {path} is a {type(layer).__name__}.")
