"""The layer that computes all prefixes once and hands them down a forward pass."""

from typing import Any

import torch
from torch import Tensor, nn
from transformers import Cache

from peft_struct.backbones.layout import ModelLayout
from peft_struct.methods.hooked import HookedLayer
from peft_struct.methods.prefixing.attention import CROSS_CACHE, PREFIXES, redirect, restore
from peft_struct.methods.upstream import by_name, checkpoint_keyword


class PrefixLayer(HookedLayer):
    """Each adapter is a module that takes nothing and returns (sites, 2, length, width)."""

    attribute = "attention_prefix"

    def __init__(self, model: nn.Module) -> None:
        super().__init__(model)
        layout = ModelLayout(model)
        for path in dict.fromkeys([layout.trunk, *layout.stacks]):
            self.hook(model.get_submodule(path), self.supply)
        trunk = model.get_submodule(layout.trunk)
        if hasattr(trunk, "rotary_emb") or hasattr(trunk.config, "rotary_dim"):
            self.hook(trunk, _count_from_first_token)
        for site, path in enumerate(layout.sites):
            redirect(model.get_submodule(path), site)

    def detach(self, model: nn.Module) -> None:
        for path in ModelLayout(model).sites:
            restore(model.get_submodule(path))
        super().detach(model)

    def forward(self) -> tuple[Tensor, ...]:
        """One (2, length, width) tensor a site. The prefixes of several active adapters are joined."""
        prefixes = [adapter() for adapter in self.applied()]
        return torch.cat(prefixes, dim=2).unbind() if prefixes else ()

    def supply(self, module: nn.Module, args: Any, kwargs: dict[str, Any]) -> tuple[Any, dict[str, Any]]:
        """A forward pre-hook for the trunk and for each stack, since `generate` calls the encoder alone."""
        if torch.is_grad_enabled():
            checkpoint_keyword(module, PREFIXES)  # checkpointing may have been switched on at any time
        if PREFIXES in kwargs:
            return args, kwargs
        cache = next((value for value in kwargs.values() if isinstance(value, Cache)), None)
        prefixes = self() if cache is None or torch.is_grad_enabled() else self._once_for(cache)
        return args, {
            **kwargs,
            PREFIXES: prefixes,
            CROSS_CACHE: getattr(cache, "cross_attention_cache", None),
        }

    def _once_for(self, cache: Cache) -> tuple[Tensor, ...]:
        """The prefixes last as long as the cache's contents, which a change of weights outdates as well."""
        adapters = [id(adapter) for adapter in self.applied()]
        kept = getattr(cache, PREFIXES, None)
        if kept is None or kept[0] != adapters or cache.get_seq_length() == 0:
            kept = (adapters, self())
            setattr(cache, PREFIXES, kept)
        return kept[1]


def _count_from_first_token(
    module: nn.Module, args: Any, kwargs: dict[str, Any]
) -> tuple[Any, dict[str, Any]]:
    """Leave padding out of rotary positions, as `generate` does.

    Alone, the model sees only distances, so a shift changes nothing. A prefix stays where it is.
    """
    named = by_name(module, args, kwargs)
    mask: Any = named.get("attention_mask")
    if not kwargs[PREFIXES] or named.get("position_ids") is not None or getattr(mask, "ndim", 0) != 2:
        return args, kwargs
    inputs = named["inputs_embeds"] if named.get("input_ids") is None else named["input_ids"]
    positions = (mask.long().cumsum(1) - 1).clamp(min=0)
    return (), {**named, "position_ids": positions[:, -inputs.shape[1] :]}
