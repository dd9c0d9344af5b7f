"""A trained model made ready to do nothing but predict."""

from contextlib import nullcontext, suppress
from typing import Any

import numpy as np
import torch
from peft import PeftModel
from peft.tuners import lora
from torch import Tensor, nn

from peft_struct.backbones.families import ModelLayout
from peft_struct.errors import InputError
from peft_struct.methods.tuner import WrappingLayer
from peft_struct.methods.upstream import blocked_product, blocked_weight, has_blocked_products, wrap_forward
from peft_struct.speed.allocator import keep_few_kernels, keep_freed_memory
from peft_struct.speed.kernels import FEWEST_WEIGHTS, CpuKernels
from peft_struct.speed.sites import ROWS

_FEWEST_TOKENS = 16


class _BlockedLinear(nn.Module):
    """Its weight is stored as oneDNN's kernels read it, so that a product need not rearrange it first.

    For the few tokens of a decoding pass, that takes as long as the product.
    """

    def __init__(self, linear: nn.Linear, dtype: torch.dtype) -> None:
        super().__init__()
        self._blocks = blocked_weight(linear.weight.to(dtype).contiguous())
        self._bias = None if linear.bias is None else linear.bias.to(dtype)
        self.weight = linear.weight.new_empty(0, dtype=dtype)  # T5 asks for its dtype

    def forward(self, inputs: Tensor) -> Tensor:
        return blocked_product(inputs.to(self.weight.dtype), self._blocks, self._bias)


@torch.no_grad()
def freeze(model: Any, dtype: torch.dtype) -> None:
    """Merge LoRA, and on a CPU lay the weights out for products in `dtype`. It cannot be saved after."""
    backbone = model.get_base_model() if isinstance(model, PeftModel) else model
    for path, layer in list(model.eval().named_modules()):
        if isinstance(layer, lora.Linear) and _can_merge(layer):
            model.set_submodule(path, _merged(layer))
    if backbone.device.type == "cpu" and has_blocked_products(dtype):
        keep_few_kernels()
        keep_freed_memory()
        with suppress(InputError):  # an unknown architecture might compute with a weight itself
            _block(backbone, ModelLayout(backbone), dtype)


def _block(backbone: Any, layout: ModelLayout, dtype: torch.dtype) -> None:
    head = backbone.get_output_embeddings()
    for path in [
        *layout.linear_layers(),
        *(name for name, each in backbone.named_children() if each is head),
    ]:
        path += ".base_layer" * isinstance(backbone.get_submodule(path), WrappingLayer)
        linear = backbone.get_submodule(path)
        if isinstance(linear, nn.Linear) and linear.weight.numel() >= FEWEST_WEIGHTS:
            backbone.set_submodule(path, _BlockedLinear(linear, dtype))
    for path in layout.sites:
        wrap_forward(backbone.get_submodule(path), _run_site, training=False)


def _run_site(site: Any, forward: Any, *args: Any, **kwargs: Any) -> Any:
    """The encoder's attention, and that of beams. For a few tokens, torch's kernel has less overhead."""
    states = args[0] if args else kwargs["hidden_states"]
    with nullcontext() if ROWS in kwargs or states.shape[:2].numel() < _FEWEST_TOKENS else CpuKernels():
        return forward(*args, **kwargs)


def _can_merge(layer: Any) -> bool:
    """Of LoRA's variants only DoRA, since some act on certain tokens alone."""
    return type(layer.base_layer) is nn.Linear and all(
        not layer.lora_bias[name] and (layer.use_dora[name] or name not in layer.lora_variant)
        for name in layer.lora_A
    )


def _merged(layer: Any) -> nn.Linear:
    """An update below half a step of bfloat16 would always round away, so the rounding is stochastic."""
    linear, dtype = layer.base_layer, layer.base_layer.weight.dtype
    linear.weight = nn.Parameter(linear.weight.to(torch.float32, copy=True), requires_grad=False)
    layer.merge()
    if dtype == torch.bfloat16:
        bits = linear.weight.view(torch.int32)
        noise = np.random.RandomState(0).randint(2**16, size=bits.shape, dtype=np.uint16)
        bits.add_(torch.from_numpy(noise).to(bits)).bitwise_and_(-(2**16))
    linear.weight = nn.Parameter(linear.weight.to(dtype), requires_grad=False)
    return linear
