"""What lies between a feed-forward block's products, as one operation. GELU and SiLU already are one."""

from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor, nn
from torch.nn import functional

from peft_struct.methods.upstream import is_watched
from peft_struct.speed.backward import first_order
from peft_struct.speed.dropout import Mask
from peft_struct.speed.kernels import product_dtype


class _ReluDropout(torch.autograd.Function):
    """It keeps no mask: its output, which the next layer may keep too, is zero wherever the gradient is."""

    @staticmethod
    def forward(context: Any, values: Tensor, rate: float) -> Tensor:
        if values.is_cpu:
            mask = Mask(values.shape, rate)
            kept, context.scale = mask.apply(values), mask.scale
        else:
            kept, context.scale = functional.dropout(values, rate), 1 / (1 - rate)
        context.save_for_backward(kept.relu_())
        return kept

    @staticmethod
    @first_order
    def backward(context: Any, gradient: Tensor) -> tuple[Tensor, None]:
        return torch.ops.aten.threshold_backward(gradient, *context.saved_tensors, 0).mul_(
            context.scale
        ), None


def fused_relu(block: Any, forward: Callable[..., Tensor], states: Tensor) -> Tensor:
    """Around the `forward` of T5's block without a gate."""
    dropout = block.dropout
    drops = type(dropout) is nn.Dropout and dropout.training and 0 < dropout.p < 1
    casts = product_dtype(states) != product_dtype(block.wo.weight)  # as T5 does in float16
    if type(block.act) is not nn.ReLU or not drops or casts or is_watched(block):
        return forward(states)
    return block.wo(_ReluDropout.apply(block.wi(states), dropout.p))


def fused_tanh_gelu(activation: Any, forward: Callable[..., Tensor], values: Tensor) -> Tensor:
    """Around the `forward` of `gelu_new`, which transformers spells in eight operations."""
    return functional.gelu(values, approximate="tanh")
