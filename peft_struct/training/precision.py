"""Half-precision autocast where it pays. Trainable weights always stay float32."""

from collections.abc import Iterator
from contextlib import contextmanager

import torch
from torch import nn
from torch.nn.attention import SDPBackend, sdpa_kernel

from peft_struct.backbones.loading import read_config
from peft_struct.decoding.frozen import freeze
from peft_struct.errors import InputError

_HALF = {"bfloat16": torch.bfloat16, "float16": torch.float16}
# cuDNN's attention plans anew for each shape, and nearly every batch has another.
_ATTENTION = [
    SDPBackend.FLASH_ATTENTION,
    SDPBackend.EFFICIENT_ATTENTION,
    SDPBackend.MATH,
    SDPBackend.OVERRIDEABLE,
]


def resolve_precision(precision: str, device: torch.device, backbone: str) -> str:
    """Turn `auto` into a half precision only on hardware with instructions for it: emulated, it is slower."""
    if precision == "float16" and _overflows(backbone):
        raise InputError(f"{backbone} can overflow in float16; use --precision float32 or bfloat16")
    if precision != "auto":
        return precision
    if device.type == "cuda":
        if torch.cuda.is_bf16_supported(including_emulation=False):
            return "bfloat16"
        has_tensor_cores = torch.cuda.get_device_capability(device) >= (7, 0)
        return "float16" if has_tensor_cores and not _overflows(backbone) else "float32"
    capabilities = torch.cpu.get_capabilities() if device.type == "cpu" else {}
    return "bfloat16" if any(map(capabilities.get, ("avx512_bf16", "amx_bf16"))) else "float32"


def _overflows(backbone: str) -> bool:
    """Nothing kept the activations of a model that was trained in bfloat16, as T5 was, in float16's range."""
    config = read_config(backbone)
    return "t5" in config.model_type or config.dtype == torch.bfloat16


@contextmanager
def autocast(precision: str, device: torch.device) -> Iterator[None]:
    """Around every forward pass of a run."""
    dtype = _HALF.get(precision)
    with torch.autocast(device.type, dtype=dtype, enabled=dtype is not None), sdpa_kernel(_ATTENTION):
        yield


def move_to_device(model: nn.Module, precision: str, device: torch.device) -> None:
    """Move `model` to `device`, rounding its frozen linear weights once if autocast would do so anyway.

    Autocast remembers the cast only of weights that take gradients, and would convert these again for
    every step and every generated token. An embedding that is tied to such a weight shares its bfloat16
    copy, and still gives float32. float16 has too little range for that.
    """
    if dtype := _HALF.get(precision):
        embeddings = [each for each in model.modules() if isinstance(each, nn.Embedding)]
        for module in model.modules():
            if (
                isinstance(module, nn.Linear)
                and not module.weight.requires_grad
                and module.weight.is_floating_point()
                and module.weight.dtype != dtype
            ):
                tied = [
                    each for each in embeddings if each.weight is module.weight and dtype == torch.bfloat16
                ]
                module.weight = nn.Parameter(module.weight.to(dtype), requires_grad=False)
                for embedding in tied:
                    embedding.weight = module.weight
                    embedding.register_forward_hook(_as_float32)
    for parameter in model.parameters():
        if parameter.requires_grad and parameter.dtype in _HALF.values():  # copied from a large backbone
            parameter.data = parameter.data.float()
    model.to(device)


def _as_float32(module: nn.Module, args: object, output: torch.Tensor) -> torch.Tensor:
    return output.float()


def prepare_to_predict(model: nn.Module, precision: str, device: torch.device, int8: bool = False) -> None:
    """`move_to_device`, for a model that will not be trained or saved again."""
    move_to_device(model, precision, device)
    freeze(model, _HALF.get(precision, torch.float32), int8)
