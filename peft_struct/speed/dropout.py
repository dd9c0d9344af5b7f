"""Dropout for the CPU, where torch spends five nanoseconds on each element's random number."""

import math
from typing import Any

import numpy as np
import torch
from torch import Tensor

_LEVELS = 2**16


class Mask:
    """Which elements of a tensor stay: each by itself, with a chance of 1 - `rate`, to 16 bits.

    It follows torch's seed, as checkpointing and resuming need, and is kept as one bit an element.
    """

    def __init__(self, shape: torch.Size, rate: float) -> None:
        self._count, threshold = math.prod(shape), min(round(rate * _LEVELS), _LEVELS - 1)
        self.scale = _LEVELS / (_LEVELS - threshold)
        generator = np.random.SFC64(int(torch.randint(2**62, (), device="cpu")))
        draws = generator.random_raw(-(-self._count // 4)).view(np.uint16)[: self._count]
        self._bits = np.packbits(draws >= threshold)

    def factors(self, like: Tensor) -> Tensor:
        """Ones and zeros in the shape and dtype of `like`."""
        return torch.from_numpy(np.unpackbits(self._bits, count=self._count)).view(like.shape).to(like.dtype)

    def apply(self, values: Tensor) -> Tensor:
        return self.factors(values).mul_(values).mul_(self.scale)


class Dropout(torch.autograd.Function):
    @staticmethod
    def forward(context: Any, values: Tensor, rate: float) -> Tensor:
        context.mask = Mask(values.shape, rate)
        return context.mask.apply(values)

    @staticmethod
    def backward(context: Any, gradient: Tensor) -> tuple[Tensor, None]:
        return context.mask.apply(gradient), None
