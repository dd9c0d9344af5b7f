"""A trained model made ready to do nothing but predict."""

from collections.abc import Callable
from contextlib import nullcontext, suppress
from functools import partial
from typing import Any

import numpy as np
import torch
from peft import PeftModel
from peft.tuners import lora
from torch import nn

from peft_struct.backbones.layout import ModelLayout, linear_layers
from peft_struct.decoding.encoder import in_groups
from peft_struct.decoding.linear import BlockedLinear, Int8Linear
from peft_struct.errors import InputError
from peft_struct.methods.tuner import WrappingLayer
from peft_struct.methods.upstream import has_blocked_products, has_int8_products, wrap_forward
from peft_struct.speed.allocator import keep_few_kernels, keep_freed_memory
from peft_struct.speed.kernels import FEWEST_WEIGHTS, CpuKernels
from peft_struct.speed.sites import ROWS, checked_layout

_FEWEST_TOKENS = 16


@torch.no_grad()
def freeze(model: Any, dtype: torch.dtype, int8: bool = False) -> None:
    """Merge LoRA, and on a CPU lay the weights out for products in `dtype`. It cannot be saved after."""
    backbone = model.get_base_model() if isinstance(model, PeftModel) else model
    for path, layer in list(model.eval().named_modules()):
        if isinstance(layer, lora.Linear) and _can_merge(layer):
            model.set_submodule(path, _merged(layer))
    is_blocked = backbone.device.type == "cpu" and has_blocked_products(dtype)
    if int8 and not (is_blocked and has_int8_products()):
        raise InputError("--int8 needs --device cpu, an x86 processor with VNNI, and float32 or bfloat16")
    if is_blocked:
        keep_few_kernels()
        keep_freed_memory()
        with nullcontext() if int8 else suppress(InputError):
            _block(
                backbone,
                checked_layout(backbone),
                partial(Int8Linear if int8 else BlockedLinear, dtype=dtype),
            )


def _block(backbone: Any, layout: ModelLayout, blocked: Callable[[nn.Linear], nn.Module]) -> None:
    head = backbone.get_output_embeddings()
    for path in [
        *linear_layers(backbone),
        *(name for name, each in backbone.named_children() if each is head),
    ]:
        path += ".base_layer" * isinstance(backbone.get_submodule(path), WrappingLayer)
        linear = backbone.get_submodule(path)
        if type(linear) is nn.Linear and linear.weight.numel() >= FEWEST_WEIGHTS:
            backbone.set_submodule(path, blocked(linear))
    for path in layout.sites:
        wrap_forward(backbone.get_submodule(path), _run_site, training=False)
    if backbone.config.is_encoder_decoder and backbone.can_generate():
        wrap_forward(backbone.get_submodule(layout.stacks[0]), in_groups, training=False)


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
