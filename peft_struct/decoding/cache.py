"""A key/value cache in which each row has a length of its own, and from which rows can leave."""

from typing import Any

import torch
from torch import Tensor
from transformers import Cache
from transformers.cache_utils import DynamicLayer


class Slots:
    """Where the tokens of the next pass go: `rows` and `places` are (tokens,), or None if it is padded."""

    rows: Tensor | None = None
    places: Tensor | None = None
    batch = 0
    width = 0  # how many places of each row attention is to see


class _Layer(DynamicLayer):
    """A rejected token's entries are overwritten by the next pass, so a token's place is its position."""

    keys: Tensor
    values: Tensor

    def __init__(self, slots: Slots) -> None:
        super().__init__()
        self._slots = slots

    def update(self, keys: Tensor, values: Tensor, *args: Any, **kwargs: Any) -> tuple[Tensor, Tensor]:
        """`keys` and `values` are (1, key heads, tokens, head size)."""
        slots = self._slots
        if slots.rows is None:
            return super().update(keys, values, *args, **kwargs)
        if not self.is_initialized:
            self.lazy_initialization(keys, values)
            self.keys, self.values = (
                each[:, :, :0].expand(slots.batch, -1, -1, -1) for each in (keys, values)
            )
        if (missing := slots.width - self.keys.shape[2]) > 0:
            self.keys, self.values = (
                torch.nn.functional.pad(each, (0, 0, 0, missing)) for each in (self.keys, self.values)
            )
        for stored, new in ((self.keys, keys), (self.values, values)):
            stored[slots.rows, :, slots.places] = new[0].transpose(0, 1).to(stored.dtype)
        return self.keys, self.values


def ragged_cache(slots: Slots, layers: int) -> Cache:
    return Cache(layers=[_Layer(slots) for _ in range(layers)])


def keep_rows(values: Tensor, holes: Tensor, movers: Tensor, count: int) -> Tensor:
    """The first `count` rows, after those at `movers` have filled `holes`. No other row is copied."""
    if len(holes):
        values[holes] = values[movers]
    return values[:count]
