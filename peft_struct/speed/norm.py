"""RMS norm as one operation. As T5 and Llama write it, it is eight, and keeps float32 copies of its input."""

from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor

from peft_struct.speed.backward import first_order
from peft_struct.speed.kernels import product_dtype


class _RmsNorm(torch.autograd.Function):
    """`states` is (tokens, width) and `weight` is (width,), in the same dtype."""

    @staticmethod
    def forward(context: Any, states: Tensor, weight: Tensor, epsilon: float) -> Tensor:
        size = torch.linalg.vector_norm(
            states, dim=-1, keepdim=True, dtype=torch.promote_types(states.dtype, torch.float32)
        )
        scales = (size.square_() / len(weight) + epsilon).rsqrt_().to(states.dtype)
        context.save_for_backward(states, weight, scales)
        return (states * scales).mul_(weight)

    @staticmethod
    @first_order
    def backward(context: Any, gradient: Tensor) -> tuple[Tensor | None, ...]:
        states, weight, scales = context.saved_tensors
        # Layer norm's fused kernel, at a mean of zero. The mean gradient that it takes out is added back.
        wanted = [True, context.needs_input_grad[1], False]
        of_states, of_weight, _ = torch.ops.aten.native_layer_norm_backward(
            gradient, states, weight.shape, torch.zeros_like(scales), scales, weight, None, wanted
        )
        return of_states.add_(scales * (gradient @ weight)[:, None] / len(weight)), of_weight, None


def fused_norm(norm: Any, forward: Callable[..., Tensor], states: Tensor) -> Tensor:
    """Around the `forward` of a norm inside a layer. Only products read its result, so it casts that."""
    dtype, weight, epsilon = product_dtype(states), norm.weight.to(states.dtype), norm.variance_epsilon
    if norm.weight.dtype != states.dtype == dtype:  # T5 in float16, whose norm casts for the next layer
        return forward(states)
    if not states.is_cpu:
        return torch.nn.functional.rms_norm(states, weight.shape, weight, epsilon).to(dtype)
    return _RmsNorm.apply(states.flatten(0, -2), weight, epsilon).view_as(states).to(dtype)
