"""Frozen weights in four bits, by bitsandbytes."""

import importlib
import logging
import sys
from importlib.util import find_spec
from typing import Any

import torch
from torch import nn
from transformers import BitsAndBytesConfig
from transformers.pytorch_utils import Conv1D

from peft_struct.backbones.layout import linear_layers
from peft_struct.errors import InputError


def import_without_kernels() -> None:
    """Import bitsandbytes, if it is installed, so that it fetches no native code from the Hub.

    It would on a recent x86 CPU, as soon as peft imports it for any LoRA.
    """
    if "bitsandbytes" in sys.modules or find_spec("bitsandbytes") is None:
        return
    kernels, log = (
        importlib.import_module("kernels") if find_spec("kernels") else None,
        logging.getLogger("bitsandbytes"),
    )
    level = log.level
    sys.modules["kernels"] = None  # type: ignore[assignment]
    log.setLevel(logging.ERROR)
    try:
        importlib.import_module("bitsandbytes")
    finally:
        log.setLevel(level)
        del sys.modules["kernels"]
        if kernels:
            sys.modules["kernels"] = kernels


def four_bit_config(empty: nn.Module, dtype: torch.dtype) -> BitsAndBytesConfig:
    """QLoRA's settings, for the layers that LoRA adapts. `empty` is the model without its weights."""
    if find_spec("bitsandbytes") is None:
        raise InputError("4-bit weights need bitsandbytes: pip install bitsandbytes")
    linear = {path for path, module in empty.named_modules() if isinstance(module, nn.Linear | Conv1D)}
    return BitsAndBytesConfig(
        load_in_4bit=True,
        bnb_4bit_quant_type="nf4",
        bnb_4bit_use_double_quant=True,
        bnb_4bit_compute_dtype=dtype,
        llm_int8_skip_modules=sorted(linear - {*linear_layers(empty)}),
    )


def keep_trainable(model: Any) -> None:
    """On a CPU, bitsandbytes repacks a layer at its first evaluation, into a form that training misreads."""
    for module in model.modules():
        if hasattr(module, "support_avx512bf16_for_cpu"):
            module.support_avx512bf16_for_cpu = False
