"""peft's own LoRA, aimed at the right layers of each backbone."""

from peft import LoraConfig
from torch import nn
from transformers.pytorch_utils import Conv1D

from peft_struct.backbones.layout import head_modules, linear_layers, require_tunable

DEFAULT_RANK = 8


def lora_config(model: nn.Module, task_type: str | None, rank: int = DEFAULT_RANK) -> LoraConfig:
    """LoRA on every linear layer of `model`'s transformer layers, with the task head trained and saved.

    peft has no default targets for PLBART, and leaves T5's and BART's classification head untrained.
    """
    require_tunable(model)
    targets = linear_layers(model)
    layers = [getattr(each, "base_layer", each) for each in map(model.get_submodule, targets)]
    return LoraConfig(
        task_type=task_type,
        r=rank,
        lora_alpha=2 * rank,
        target_modules=targets,
        fan_in_fan_out=any(isinstance(each, Conv1D) for each in layers),
        modules_to_save=head_modules(model) or None,
    )
