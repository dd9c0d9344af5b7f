"""A batch's real tokens as one row, and the way back to its padded form."""

from typing import Any

import torch
from torch import Tensor

from peft_struct.methods.upstream import require_later
from peft_struct.speed.kernels import additive

_READS_PADDING = (
    "The loss depends on states or logits at padding, which speed_up does not compute. "
    "Mask them, or call the model with output_hidden_states=True to have them."
)


class _Move(torch.autograd.Function):
    """Between (batch * width, ...) and (tokens, ...). Each direction is the other's backward pass."""

    @staticmethod
    def forward(context: Any, values: Tensor, packing: "Packing", packs: bool) -> Tensor:
        context.packing, context.packs = packing, packs
        places, sources, padding = (each.to(values.device) for each in packing.indices)
        if packs:
            return values.index_select(0, places)
        return values.index_select(0, sources).index_fill_(0, padding, 0)

    @staticmethod
    def backward(context: Any, gradient: Tensor) -> tuple[Tensor, None, None]:
        return _Move.apply(gradient, context.packing, not context.packs), None, None


class Packing:
    """`real` is boolean, (batch, width), and on the CPU, so that nothing here waits for `device`."""

    def __init__(self, real: Tensor, device: torch.device) -> None:
        flat = real.flatten()
        indices = flat.nonzero()[:, 0], (flat.cumsum(0) - 1).clamp(min=0), (~flat).nonzero()[:, 0]
        self.indices = [each.to(device, non_blocking=True) for each in indices]
        self.shape, self._real = real.shape, real.to(device, non_blocking=True)
        self._is_full = not len(indices[2])
        self._pads_last = bool((real[:, :-1] >= real[:, 1:]).all())
        self._masks: dict[Any, Tensor] = {}

    def pack(self, values: Tensor) -> Tensor:
        """(batch or 1, width, ...) to (1, tokens, ...)."""
        flat = values.expand(*self.shape, *values.shape[2:]).flatten(0, 1)
        return (flat if self._is_full else _Move.apply(flat, self, True))[None]

    def pad(self, values: Tensor) -> Tensor:
        """(1, tokens, ...) to (batch, width, ...), with zeros for padding."""
        flat = values.squeeze(0)
        return (flat if self._is_full else _Move.apply(flat, self, False)).unflatten(0, self.shape)

    def pad_output(self, values: Tensor) -> Tensor:
        """`pad` for states that leave a stack. A loss that depends on their padding is an error."""
        padded = self.pad(values)
        if padded.requires_grad and not self._is_full:
            padded.register_hook(self._require_unread)
        return padded

    def _require_unread(self, gradient: Tensor) -> None:
        stray = gradient.flatten(0, 1).index_select(0, self.indices[2].to(gradient.device))
        # NaN passes: it is an overflow, which loss scaling deals with.
        require_later(~(stray.abs().sum() > 0), _READS_PADDING)

    def pad_heads(self, values: Tensor) -> Tensor:
        """(1, heads, tokens, head size) to (batch, heads, width, head size)."""
        return self.pad(values.transpose(1, 2)).transpose(1, 2)

    def needs_mask(self, causal: bool) -> bool:
        """Whether a real token could otherwise see padding."""
        return not (self._pads_last if causal else self._is_full)

    def mask(self, causal: bool, dtype: torch.dtype, device: torch.device) -> Tensor:
        """To add to scores for these tokens as keys: (batch or 1, 1, width or 1, width)."""
        if (causal, dtype, device) not in self._masks:
            real, width = self._real.to(device), self.shape[1]
            visible = real[:, None, None] if self.needs_mask(causal) else real.new_ones(1, 1, 1, width)
            visible = visible.expand(-1, -1, width, -1).tril() if causal else visible
            self._masks[causal, dtype, device] = additive(visible, dtype)
        return self._masks[causal, dtype, device]
