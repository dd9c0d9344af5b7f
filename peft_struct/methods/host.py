"""A batch's ids, masks and graphs on the CPU. Shapes are worked out there, so a GPU is waited for once."""

from functools import cached_property
from typing import Any

import torch
from torch import Tensor

HOST = "peft_struct_host"  # the keyword under which a forward pass shares its `HostCopies`


class HostCopies:
    """Copies all the integer tensors among a call's arguments together, when the first is asked for."""

    def __init__(self, arguments: dict[str, Any]) -> None:
        tensors = [each for each in arguments.values() if isinstance(each, Tensor) and not each.is_cpu]
        self._tensors = [each for each in tensors if not each.is_floating_point()]

    @classmethod
    def shared(cls, arguments: dict[str, Any]) -> "HostCopies":
        """Those that came with `arguments`, or else new ones, which are added to them."""
        return arguments.setdefault(HOST, cls(arguments))

    @cached_property
    def _copies(self) -> dict[int, Tensor]:
        joined = torch.cat([each.to(self._tensors[0].device, torch.long).flatten() for each in self._tensors])
        parts = joined.cpu().split([each.numel() for each in self._tensors])
        return {id(each): part.view(each.shape) for each, part in zip(self._tensors, parts, strict=True)}

    def of(self, tensor: Tensor) -> Tensor:
        return self._copies[id(tensor)] if any(tensor is each for each in self._tensors) else tensor.cpu()
