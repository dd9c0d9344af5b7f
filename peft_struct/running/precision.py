"""bfloat16 autocast where it pays. Trainable weights always stay float32."""

import torch
from torch import nn


def resolve_precision(precision: str, device: torch.device) -> str:
    """Turn `auto` into bfloat16 only on hardware with instructions for it: emulated, it is far slower."""
    if precision != "auto":
        return precision
    if device.type == "cuda":
        native = torch.cuda.is_bf16_supported(including_emulation=False)
    else:
        capabilities = torch.cpu.get_capabilities() if device.type == "cpu" else {}
        native = any(capabilities.get(name, False) for name in ("avx512_bf16", "amx_bf16"))
    return "bfloat16" if native else "float32"


def autocast(precision: str, device: torch.device) -> torch.autocast:
    return torch.autocast(device.type, dtype=torch.bfloat16, enabled=precision == "bfloat16")


def place(model: nn.Module, precision: str, device: torch.device) -> None:
    """Move `model` to `device`, rounding its frozen linear weights once if autocast would do so anyway.

    Autocast remembers the cast only of weights that take gradients, and would convert these again for
    every step and every generated token. Each gets a new parameter, so a tied embedding stays float32.
    """
    if precision == "bfloat16":
        for module in model.modules():
            if isinstance(module, nn.Linear) and not module.weight.requires_grad:
                module.weight = nn.Parameter(module.weight.to(torch.bfloat16), requires_grad=False)
    model.to(device)
