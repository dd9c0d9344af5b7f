"""Linear layers for prediction on an x86 CPU, with their weights stored as oneDNN's kernels read them.

For the few tokens of a decoding pass, rearranging a weight takes as long as the product.
"""

import torch
from torch import Tensor, nn

from peft_struct.methods.upstream import blocked_product, blocked_weight, int8_blocks, int8_product

_LARGEST = 127


class BlockedLinear(nn.Module):
    def __init__(self, linear: nn.Linear, dtype: torch.dtype) -> None:
        super().__init__()
        self._blocks = blocked_weight(linear.weight.to(dtype).contiguous())
        self._bias = None if linear.bias is None else linear.bias.to(dtype)
        self.weight = linear.weight.new_empty(0, dtype=dtype)  # T5 asks for its dtype

    def forward(self, inputs: Tensor) -> Tensor:
        return blocked_product(inputs.to(self.weight.dtype), self._blocks, self._bias)


class Int8Linear(nn.Module):
    """Each output's weights have a scale of their own, and so has each token: no row affects another."""

    def __init__(self, linear: nn.Linear, dtype: torch.dtype) -> None:
        super().__init__()
        weight, scales = _quantized(linear.weight.float())
        self._blocks = int8_blocks(weight, scales[:, 0])
        self._bias = None if linear.bias is None else linear.bias.to(dtype)
        self.weight = linear.weight.new_empty(0, dtype=dtype)

    def forward(self, inputs: Tensor) -> Tensor:
        if not inputs.numel():
            return self.weight.new_empty(*inputs.shape[:-1], len(self._blocks[1]))
        values, scales = _quantized(inputs.to(self.weight.dtype))
        outputs = int8_product(values, self._blocks, self.weight.dtype)
        return (
            outputs.mul_(scales)
            if self._bias is None
            else torch.addcmul(self._bias, outputs, scales, out=outputs)
        )


def _quantized(values: Tensor) -> tuple[Tensor, Tensor]:
    """int8 values, and the scales (..., 1) that restore them."""
    # Sizes are ordered as their bits are, and the greatest of integers is found three times as fast.
    bits = values.abs().view(torch.int16 if values.itemsize == 2 else torch.int32)
    # One step is left for the rounding of a scale in bfloat16.
    scales = bits.amax(-1, keepdim=True).view(values.dtype).div_(_LARGEST - 1).clamp_(min=1e-30)
    return (values / scales).round_().to(torch.int8, memory_format=torch.contiguous_format), scales
