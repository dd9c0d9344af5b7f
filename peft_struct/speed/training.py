"""`speed_up`: every saving that fits a model, switched on for its training."""

from contextlib import suppress
from typing import Any, TypeVar

from peft.tuners import lora
from torch import nn
from transformers import GradientCheckpointingLayer, PreTrainedModel

from peft_struct.backbones.roberta_seq2seq import TiedHead
from peft_struct.errors import InputError
from peft_struct.methods.upstream import wrap_forward
from peft_struct.speed.activations import fused_relu, fused_tanh_gelu
from peft_struct.speed.allocator import keep_few_kernels, keep_freed_memory
from peft_struct.speed.logits import deferred_logits
from peft_struct.speed.lora import fused_lora
from peft_struct.speed.norm import fused_norm
from peft_struct.speed.sites import checked_layout
from peft_struct.speed.unpadded import leave_out_padding, run_layer

Model = TypeVar("Model", bound=nn.Module)

_RMS_NORMS = ("T5LayerNorm", "LlamaRMSNorm", "MistralRMSNorm", "Qwen2RMSNorm", "Qwen3RMSNorm")
# By the name of a class in transformers.
_FUSED: dict[str, Any] = {
    **dict.fromkeys(_RMS_NORMS, fused_norm),
    "T5DenseActDense": fused_relu,
    "NewGELUActivation": fused_tanh_gelu,
}


def speed_up(model: Model) -> Model:
    """Make a transformers or peft model faster to train, under any Trainer or loop.

    Loss and gradients stay the same but for rounding, and dropout keeps its rate. Nothing changes in
    evaluation mode, or in what the model saves. A saving that does not fit the model or a batch is left out.
    In training, the states and logits at padding and after a target's last label are not computed, and a
    loss that depends on them is an error. There are no second derivatives.

    Args:
        model: With its adapter, if it is to have one. It is changed in place.

    Returns:
        `model`.
    """
    for module in model.modules():
        if isinstance(module, lora.Linear) and type(module).forward is lora.Linear.forward:
            wrap_forward(module, fused_lora)
        elif isinstance(module, TiedHead):
            wrap_forward(module, deferred_logits)
        elif isinstance(module, GradientCheckpointingLayer):
            wrap_forward(module, run_layer)
            for part in module.modules():
                if type(part).__module__.startswith("transformers.") and type(part).__name__ in _FUSED:
                    wrap_forward(part, _FUSED[type(part).__name__])
    backbone: Any = next((each for each in model.modules() if isinstance(each, PreTrainedModel)), None)
    if backbone is not None:
        if type(backbone.get_output_embeddings()) is nn.Linear:
            wrap_forward(backbone.get_output_embeddings(), deferred_logits)
        with suppress(InputError):
            leave_out_padding(backbone, checked_layout(backbone))
    keep_few_kernels()
    trained = [each.nbytes for each in model.parameters() if each.requires_grad and each.is_cpu]
    keep_freed_memory(max(trained, default=0))
    return model
