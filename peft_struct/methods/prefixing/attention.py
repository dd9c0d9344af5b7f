"""The attention function that prepends a site's prefix and then calls the model's own back end."""

from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor, nn
from transformers import AttentionInterface

from peft_struct.errors import InputError
from peft_struct.methods.upstream import SiteConfig, attention_function, attention_implementation

# The keywords that travel down a forward pass to the attention function.
PREFIXES = "peft_struct_prefixes"  # one (2, length, width) tensor a site, or () for no prefix
OBSERVER = "peft_struct_observer"  # an Observer, which is shown the attention without any prefix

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
    """transformers calls this after the cache update, so a prefix never enters the cache.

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
    attend = attention_function(module, implementation)
    if not prefixes and observer is None:
        return attend(module, query, key, value, attention_mask, **kwargs)

    causal = kwargs.pop("is_causal", None)
    causal = module.is_causal if causal is None else causal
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

    prefix_keys, prefix_values = prefixes[module.config.site]
    padding = (len(prefix_keys), 0)
    if attention_mask is not None:
        visible = attention_mask.dtype == torch.bool  # True in a boolean mask, 0 in an additive one
        attention_mask = nn.functional.pad(attention_mask, padding, value=visible)
    if kwargs.get("position_bias") is not None:
        kwargs["position_bias"] = nn.functional.pad(kwargs["position_bias"], padding)
    key, value = _prepend(prefix_keys, key), _prepend(prefix_values, value)
    return attend(module, query, key, value, attention_mask, is_causal=False, **kwargs)


def _prepend(prefix: Tensor, states: Tensor) -> Tensor:
    """(length, heads * head size) in front of each row of (batch, heads, keys, head size)."""
    batch, heads, _, size = states.shape
    prefix = prefix.to(states).view(-1, heads, size).transpose(0, 1)
    return torch.cat([prefix.expand(batch, -1, -1, -1), states], dim=2)


AttentionInterface.register(_FUNCTION, prefixed_attention)
