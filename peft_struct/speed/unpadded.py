"""Runs an unchanged model's layers on real tokens alone. Only attention sees them as padded rows.

The model's `forward` hands a `Packings` down as a keyword. The first layer of each stack packs its input, and
the last one pads its output, so embeddings, positions and heads are as they were.
"""

from collections.abc import Callable
from contextlib import nullcontext
from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor, nn
from transformers import Cache

from peft_struct.backbones.layout import ModelLayout
from peft_struct.methods.host import HostCopies
from peft_struct.methods.pass_tuning.input_layer import STATES
from peft_struct.methods.upstream import (
    attention_implementation,
    by_name,
    is_watched,
    wrap_forward,
)
from peft_struct.speed.kernels import CpuKernels, product_dtype
from peft_struct.speed.logits import SCORED
from peft_struct.speed.packing import Packing
from peft_struct.speed.sites import ROWS, has_plain_masks, route, sites_of

# With any of these, a call or a model needs its padded states, or masks more than padding and the future.
_PADDED_CALLS = {"output_hidden_states", "output_attentions", "use_cache", "encoder_hidden_states"}
_PADDED_CALLS |= {"shift_labels", "logits_to_keep"}
_PADDED_MODELS = {"output_hidden_states", "output_attentions", "chunk_size_feed_forward"}
_PADDED_MODELS |= {"encoder_layerdrop", "decoder_layerdrop", "target_follows_source"}

Forward = Callable[..., Any]


class Packings(NamedTuple):
    source: Packing
    own: Packing  # of the stack or layer that is given this; from the model, that of its last stack

    def attend(self, attend: Forward, site: Any, *tensors: Tensor, bias: Tensor | None) -> Tensor:
        keys = self.source if site.attends_to_source else self.own
        query, key, value = map(Packing.pad_heads, (self.own, keys, keys), tensors)
        mask = bias if bias is not None and bias.ndim else None
        if mask is None and (
            keys.needs_mask(site.is_causal) or attention_implementation(site.config) == "eager"
        ):
            mask = keys.mask(site.is_causal, value.dtype, value.device)
        return self.own.pack(attend(query, key, value, mask))


class _Place(NamedTuple):
    """Where a layer stands in its stack."""

    is_first: bool
    is_last: bool


def leave_out_padding(model: Any, layout: ModelLayout) -> None:
    if not type(model).forward.__module__.startswith(("transformers.", "peft_struct.")):
        return  # a user's own `forward` may read any position, and take no further keywords
    model.packed_sites = len(layout.sites)
    wrap_forward(model, _run_model)
    for stack in layout.stacks:
        model.get_submodule(stack).reads_source = stack == layout.stacks[0]
        wrap_forward(model.get_submodule(stack), _run_stack)
        layers = layout.layers(stack)
        for path in layers:
            model.get_submodule(path).place = _Place(path == layers[0], path == layers[-1])
    for site in sites_of(model):
        wrap_forward(site, _run_site)


def _run_model(model: Any, forward: Forward, *args: Any, **kwargs: Any) -> Any:
    named = by_name(model, args, kwargs)
    sites = sites_of(model)
    if len(sites) != model.packed_sites or not _can_pack(model, named, sites[0]):
        return forward(*args, **kwargs)
    packings, scored = _read_batch(model, named, sites[0].is_causal)
    if packings is not None:
        named |= {ROWS: packings, "use_cache": False}
        route(sites)
    token = SCORED.set(scored)
    try:
        return forward(**named)
    finally:
        SCORED.reset(token)


def _can_pack(model: Any, named: dict[str, Any], site: Any) -> bool:
    config, mask = model.config, named.get("attention_mask", np.empty(0))
    return (
        getattr(mask, "ndim", 0) == 2
        # Without labels, a loss from outside might read the states of padding.
        and (named.get("labels") is not None or _is_classifier(model))
        and "is_causal" not in named
        and not any(isinstance(named.get(name), Tensor) or named.get(name) for name in _PADDED_CALLS)
        and not any(isinstance(value, Cache) for value in named.values())
        and not any(getattr(config, name, None) for name in _PADDED_MODELS)
        and has_plain_masks(site, mask.shape[1])
        and all(each.training for each in model.modules() if hasattr(each, "forward_wrappers"))
        and not any(is_watched(each) for each in model.modules() if hasattr(each, "place"))
        and not hasattr(model, "hf_device_map")  # accelerate calls such layers past their class
    )


def _read_batch(model: Any, named: dict[str, Any], causal: bool) -> tuple[Packings | None, int | None]:
    """The packings, unless the loss reads padding, and the count of labels."""
    host, mask, seq2seq = HostCopies.shared(named), named["attention_mask"], model.config.is_encoder_decoder
    real, given = host.of(mask) != 0, named.get("decoder_attention_mask")
    scored = real[:, :0] if _is_classifier(model) else host.of(named["labels"]) != -100
    visible = torch.ones_like(scored) if given is None else host.of(given) != 0
    fits: Any = scored.ndim == 2 and len(scored) == len(real) and visible.shape == scored.shape
    if not (fits and (seq2seq or scored.shape[1] in (0, real.shape[1]))):
        return None, None
    target, count = None, int(scored.sum()) if scored.numel() else None
    if count is not None and seq2seq:
        target = scored.flip(1).cumsum(1).flip(1) > 0  # up to each row's last label
        fits = count and visible[target].all()
    elif count is not None:
        fits = (real[:, :-1][scored[:, 1:]] if causal else real[scored]).all()
    elif not seq2seq:
        fits = real[range(len(real)), _pooled(model, named, host) if causal else 0].all()
    if not (fits and real.any(1).all()):
        return None, count
    source = Packing(real, mask.device)
    return Packings(source, source if target is None else Packing(target, mask.device)), count


def _pooled(model: Any, named: dict[str, Any], host: HostCopies) -> Tensor | int:
    """The position in each row that a decoder-only classifier reads."""
    ids, padding = named.get("input_ids"), model.config.pad_token_id
    if ids is None or padding is None:
        return -1
    return (torch.arange(ids.shape[1]) * (host.of(ids) != padding)).argmax(1)


def _is_classifier(model: Any) -> bool:
    return type(model).__name__.endswith("ForSequenceClassification")


def _run_stack(stack: Any, forward: Forward, *args: Any, **kwargs: Any) -> Any:
    if ROWS not in kwargs:
        return forward(*args, **kwargs)
    named, (source, own) = by_name(stack, args, kwargs), kwargs[ROWS]
    tokens = named["inputs_embeds"] if named.get("input_ids") is None else named["input_ids"]
    if stack.reads_source:
        own = source
    elif own is source:  # a classifier's decoder, whose head may read any position
        own = Packing(torch.ones(tokens.shape[:2], dtype=torch.bool), tokens.device)
    # transformers hands on a mask of four dimensions as it is. To build one it would wait for a GPU.
    for name in ("attention_mask", *([] if stack.reads_source else ["encoder_attention_mask"])):
        named[name] = tokens.new_zeros(1, 1, 1, 1)
    return forward(**named | {ROWS: Packings(source, own)})


def run_layer(layer: Any, forward: Forward, *args: Any, **kwargs: Any) -> Any:
    """Around the `forward` of any transformer layer, and so inside its checkpoint if it has one."""
    states = args[0] if args else kwargs.get("hidden_states")
    with CpuKernels() if getattr(states, "is_cpu", False) else nullcontext():
        if ROWS not in kwargs:
            return forward(*args, **kwargs)
        packings = kwargs[ROWS]
        output = forward(**_packed_arguments(layer, by_name(layer, args, kwargs), packings))
    if not layer.place.is_last:
        return output
    pad = packings.own.pad_output
    return (pad(output[0]), *output[1:]) if isinstance(output, tuple) else pad(output)


def _packed_arguments(layer: Any, named: dict[str, Any], packings: Packings) -> dict[str, Any]:
    (source, own), states = packings, named["hidden_states"]
    dtype = product_dtype(states)
    if layer.place.is_first:
        named["hidden_states"] = own.pack(states)
        # T5 makes its biases in its first layer, for as many positions as it sees.
        if site := next((each for each in layer.modules() if hasattr(each, "relative_attention_bias")), None):
            bias = site.compute_bias(own.shape[1], own.shape[1]).to(dtype).contiguous()
            named["position_bias"] = bias + own.mask(site.is_causal, dtype, bias.device)
            named["encoder_decoder_position_bias"] = bias.new_zeros(())
    if (encoded := named.get("encoder_hidden_states")) is not None:
        named["encoder_hidden_states"] = source.pack(encoded.to(product_dtype(encoded)))
    if named.get("position_embeddings") is not None:
        named["position_embeddings"] = tuple(
            own.pack(each.to(dtype)) for each in named["position_embeddings"]
        )
    if named.get(STATES):
        graph, *projections = named[STATES]
        widened = nn.functional.pad(graph, (0, 0, 0, source.shape[1] - graph.shape[1]))
        named[STATES] = source.pack(widened), *projections
    return named


def _run_site(site: Any, forward: Forward, *args: Any, **kwargs: Any) -> Any:
    """Casts once what the projections of queries, keys and values would each cast and keep."""
    named = by_name(site, args, kwargs)
    return forward(
        **named | {"hidden_states": named["hidden_states"].to(product_dtype(named["hidden_states"]))}
    )
