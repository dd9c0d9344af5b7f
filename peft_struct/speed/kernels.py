"""Puts faster dropout, attention and products in place of torch's, on the CPU, for any model's code."""

from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor
from torch.nn import functional
from torch.overrides import TorchFunctionMode

from peft_struct.methods.upstream import blocked_product, has_blocked_products
from peft_struct.speed.attention import Attention
from peft_struct.speed.dropout import Dropout

FEWEST_WEIGHTS = 2**16  # a smaller product is not worth a call of oneDNN
_MOST_SCORES = 2**26  # of one row. Past this, torch's kernel needs far less memory.


def product_dtype(values: Tensor) -> torch.dtype:
    """The dtype in which a matrix product with `values` runs."""
    device = values.device.type
    casts = torch.is_autocast_enabled(device) and values.dtype != torch.float64
    return torch.get_autocast_dtype(device) if casts else values.dtype


def additive(visible: Tensor, dtype: torch.dtype) -> Tensor:
    """A boolean mask as one to add to scores. It leaves room to add a bias without overflow."""
    return torch.zeros_like(visible, dtype=dtype).masked_fill_(~visible, torch.finfo(dtype).min / 2)


def _dropout(input: Tensor, p: float = 0.5, training: bool = True, inplace: bool = False) -> Tensor | None:
    return Dropout.apply(input, p) if training and 0 < p < 1 and not inplace and input.is_cpu else None


def _attention(
    query: Tensor,
    key: Tensor,
    value: Tensor,
    attn_mask: Tensor | None = None,
    dropout_p: float = 0.0,
    is_causal: bool = False,
    scale: float | None = None,
    enable_gqa: bool = False,
) -> Tensor | None:
    dtype = product_dtype(query)
    if not (query.is_cpu and query.ndim == 4 and getattr(attn_mask, "ndim", 4) == 4 and dropout_p < 1):
        return None
    if not dropout_p and (dtype != torch.bfloat16 or query[0, ..., 0].numel() * key.shape[2] > _MOST_SCORES):
        return None
    if is_causal:
        attn_mask = query.new_ones(1, 1, query.shape[2], key.shape[2], dtype=torch.bool).tril()
    sees_any = None
    if attn_mask is not None and attn_mask.dtype == torch.bool:
        sees_any, attn_mask = attn_mask.any(-1, keepdim=True), additive(attn_mask, dtype)
    elif attn_mask is not None and attn_mask.dtype != dtype:  # float32's lowest would round to infinity
        attn_mask = attn_mask.clamp(min=torch.finfo(dtype).min).to(dtype)
    scale = query.shape[-1] ** -0.5 if scale is None else scale
    output = Attention.apply(query.to(dtype), key.to(dtype), value.to(dtype), attn_mask, scale, dropout_p)
    return output if sees_any is None or sees_any.all() else output * sees_any  # zeros, as torch gives


def _linear(input: Tensor, weight: Tensor, bias: Tensor | None = None) -> Tensor | None:
    """torch gives float32 to MKL, which on AMD's processors takes twice as long as oneDNN."""
    is_plain = input.is_cpu and type(weight) is torch.nn.Parameter and weight.numel() >= FEWEST_WEIGHTS
    if torch.is_grad_enabled() or not is_plain or {weight.dtype, product_dtype(input)} != {torch.float32}:
        return None
    return blocked_product(input, weight, bias) if has_blocked_products(torch.float32) else None


# Each returns None for a call that it leaves to torch.
_REPLACEMENTS: dict[Any, Callable[..., Tensor | None]] = {
    functional.dropout: _dropout,
    functional.linear: _linear,
    functional.scaled_dot_product_attention: _attention,
}


class CpuKernels(TorchFunctionMode):
    """A context manager, which acts on its own thread alone."""

    def __torch_function__(self, function: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        replacement, kwargs = _REPLACEMENTS.get(function), kwargs or {}
        result = replacement(*args, **kwargs) if replacement else None
        return function(*args, **kwargs) if result is None else result
