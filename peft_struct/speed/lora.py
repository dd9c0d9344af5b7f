"""A frozen linear layer and its LoRA update as one operation, which adds in place and keeps one input."""

from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor, nn

from peft_struct.speed.backward import first_order
from peft_struct.speed.kernels import product_dtype


class _LowRankLinear(torch.autograd.Function):
    """`inputs` (tokens, in), `weight` (out, in), `down` (rank, in) and `up` (out, rank) have one dtype."""

    @staticmethod
    def forward(
        context: Any,
        inputs: Tensor,
        weight: Tensor,
        bias: Tensor | None,
        down: Tensor,
        up: Tensor,
        scale: float,
    ) -> Tensor:
        narrow = (down @ inputs.T).mul_(scale)
        context.save_for_backward(inputs, weight, down, up, narrow)
        context.scale = scale
        if bias is not None:  # as one more rank, it costs no pass of its own
            narrow, up = nn.functional.pad(narrow, (0, 0, 0, 1), value=1), torch.cat([up, bias[:, None]], 1)
        return (inputs @ weight.T).addmm_(narrow.T, up.T)

    @staticmethod
    @first_order
    def backward(context: Any, gradient: Tensor) -> tuple[Tensor | None, ...]:
        inputs, weight, down, up, narrow = context.saved_tensors
        of_narrow = (gradient @ up).mul_(context.scale)
        of_inputs = (gradient @ weight).addmm_(of_narrow, down) if context.needs_input_grad[0] else None
        return of_inputs, None, None, of_narrow.T @ inputs, (narrow @ gradient).T, None


def fused_lora(
    layer: Any, forward: Callable[..., Tensor], inputs: Tensor, *args: Any, **kwargs: Any
) -> Tensor:
    """Around the `forward` of peft's `lora.Linear`, which still serves DoRA and the like."""
    names = [name for name in layer.active_adapters if name in layer.lora_A]
    if args or kwargs or len(names) != 1 or not _is_plain(layer, names[0]):
        return forward(inputs, *args, **kwargs)
    base, name, dtype = layer.base_layer, names[0], product_dtype(inputs)
    tensors = (
        inputs.flatten(0, -2),
        base.weight,
        base.bias,
        layer.lora_A[name].weight,
        layer.lora_B[name].weight,
    )
    cast = (None if each is None else each.to(dtype) for each in tensors)
    return _LowRankLinear.apply(*cast, layer.scaling[name]).unflatten(0, inputs.shape[:-1])


def _is_plain(layer: Any, name: str) -> bool:
    base = layer.base_layer
    return (
        not (layer.disable_adapters or layer.merged or layer.lora_bias[name] or name in layer.lora_variant)
        and type(base) is nn.Linear
        and type(base.weight) is nn.Parameter
        and not any(parameter.requires_grad for parameter in base.parameters())
        and isinstance(layer.lora_dropout[name], nn.Identity)
    )
