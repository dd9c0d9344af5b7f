"""The attention function that prepends a site's prefix and then calls the model's own back end."""

from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor, nn
from transformers import AttentionInterface, Cache
from transformers.cache_utils import DynamicLayer

from peft_struct.errors import InputError
from peft_struct.methods.upstream import SiteConfig, attention_function, attention_implementation

# The keywords that travel down a forward pass to the attention function.
PREFIXES = "peft_struct_prefixes"  # one (2, length, width) tensor a site, or () for no prefix
OBSERVER = "peft_struct_observer"  # an Observer, which is shown the attention without any prefix
CROSS_CACHE = "peft_struct_cross_cache"  # the cache of cross-attention, if there is one

# Site, keys and values (batch, key heads, keys, head size), and weights (batch, heads, queries, keys).
Observer = Callable[[int, Tensor, Tensor, Tensor], None]

_FUNCTION = "peft_struct_prefixed"


def require_support(module: nn.Module) -> str:
    """The module's attention implementation, if a prefix can be masked correctly under it."""
    implementation = attention_implementation(module.config)
    if implementation not in ("sdpa", "eager"):
        raise InputError(
            f"A prefix cannot be added under the attention implementation {implementation!r}. "
            "Load the model with attn_implementation='sdpa' or 'eager'."
        )
    return implementation


def redirect(module: Any, site: int) -> None:
    """Send one attention module's calls through `prefixed_attention`."""
    module.config = SiteConfig(module.config, _FUNCTION, site)


def restore(module: Any) -> None:
    """Undo `redirect`."""
    module.config = module.config.original


def prefixed_attention(
    module: Any, query: Tensor, key: Tensor, value: Tensor, attention_mask: Tensor | None, **kwargs: Any
) -> tuple[Tensor, Tensor | None]:
    """transformers calls this after the cache update, so a prefix takes up none of the model's positions.

    Args:
        query: (batch, heads, queries, head size).
        key, value: (batch, key heads, keys, head size).
        attention_mask: (batch, 1, queries, keys), boolean or additive.
    """
    implementation = require_support(module)
    if PREFIXES not in kwargs:
        raise InputError(
            f"{type(module).__name__} was called without its prefix. "
            "Call the model, its encoder or its decoder, and not a single layer or a forward() method."
        )
    prefixes, observer = kwargs.pop(PREFIXES), kwargs.pop(OBSERVER, None)
    cached = _cached_layer(kwargs.pop(CROSS_CACHE, None), module, key)
    attend = attention_function(module, implementation)
    if not prefixes and observer is None:
        return attend(module, query, key, value, attention_mask, **kwargs)

    causal = kwargs.pop("is_causal", None)
    causal = getattr(module, "is_causal", True) if causal is None else causal
    if implementation == "sdpa" and attention_mask is None and causal and query.shape[2] > 1:
        # SDPA's own causal mask would line up with the start of the prefix, not with the first token.
        attention_mask = query.new_ones(1, 1, query.shape[2], key.shape[2], dtype=torch.bool).tril()

    if observer is not None:
        if attention_mask is not None and attention_mask.dtype == torch.bool:
            attention_mask = torch.where(attention_mask, 0, torch.finfo(query.dtype).min).to(query.dtype)
        output, weights = attention_function(module, "eager")(
            module, query, key, value, attention_mask, **kwargs
        )
        observer(module.config.site, key, value, weights)
        return output, weights

    prefix = prefixes[module.config.site]
    padding = (prefix.shape[1], 0)
    if attention_mask is not None:
        visible = attention_mask.dtype == torch.bool  # True in a boolean mask, 0 in an additive one
        attention_mask = nn.functional.pad(attention_mask, padding, value=visible)
    if getattr(cached, "length_with_prefix", None) != key.shape[2]:
        if kwargs.get("position_bias") is not None:
            kwargs["position_bias"] = nn.functional.pad(kwargs["position_bias"], padding)
        prefix_keys, prefix_values = _for_each_row(prefix, key)
        key, value = torch.cat([prefix_keys, key], dim=2), torch.cat([prefix_values, value], dim=2)
        if cached is not None:
            # The source's keys never grow, so the prefix can stay with them, and save a copy at every token.
            cached.keys, cached.values, cached.length_with_prefix = key, value, key.shape[2]
    return attend(module, query, key, value, attention_mask, is_causal=False, **kwargs)


def _cached_layer(cache: Cache | None, module: Any, key: Tensor) -> Any:
    """The layer of the cross-attention cache that `key` came from, unless its size is fixed."""
    if cache is None or module.layer_idx is None or module.layer_idx >= len(cache.layers):
        return None
    layer = cache.layers[module.layer_idx]
    return layer if type(layer) is DynamicLayer and layer.keys is key else None


def _for_each_row(prefix: Tensor, like: Tensor) -> Tensor:
    """(2, length, heads * head size) to (2, batch, heads, length, head size), to go in front of `like`."""
    batch, heads, _, size = like.shape
    return prefix.to(like).view(2, 1, -1, heads, size).transpose(2, 3).expand(-1, batch, -1, -1, -1)


AttentionInterface.register(_FUNCTION, prefixed_attention)
