"""One pass of an unchanged model over each row's last token and its draft, all packed into one row."""

from collections.abc import Callable
from contextlib import nullcontext
from contextvars import ContextVar
from functools import partial
from typing import Any, NamedTuple

import torch
from peft.import_utils import get_transformers_cache_name
from torch import Tensor, nn
from transformers import DynamicCache, EncoderDecoderCache

from peft_struct.decoding.cache import Slots, keep_rows, ragged_cache
from peft_struct.methods.pass_tuning.input_layer import GRAPH
from peft_struct.speed.kernels import CpuKernels, additive, product_dtype
from peft_struct.speed.packing import Packing
from peft_struct.speed.sites import ROWS, route

CACHE = get_transformers_cache_name()
_FEWEST_ROWS = 4  # for fewer, torch's attention has less overhead than ours
_WIDTH_STEP = 32  # the cache grows by this many places, so that it is seldom copied and shapes repeat


class _Call(NamedTuple):
    """For the modules that take no keywords from the model."""

    positions: Tensor | None
    states: list[Tensor]


_CALL: ContextVar[_Call | None] = ContextVar("call", default=None)


class _Queries(NamedTuple):
    """The masks are additive: (batch, heads or 1, draft width, places) and (batch, 1, 1, source)."""

    packing: Packing
    own_mask: Tensor
    source_mask: Tensor | None

    def attend(
        self, attend: Callable[..., Tensor], site: Any, *tensors: Tensor, bias: Tensor | None
    ) -> Tensor:
        query, key, value = tensors
        mask = self.own_mask if site.is_causal else self.source_mask
        with CpuKernels() if query.is_cpu and len(key) >= _FEWEST_ROWS else nullcontext():
            output = attend(self.packing.pad_heads(query), key, value, mask)
        return self.packing.pack(output)


class Passes:
    """The model's state for the rows that are still being written. `kwargs` come from `generate`."""

    def __init__(self, model: Any, sites: list[Any], prompts: Tensor, kwargs: dict[str, Any]) -> None:
        self._model, self._device, self._slots = model, prompts.device, Slots()
        self._dtype = product_dtype(model.get_input_embeddings().weight)
        self._arguments = {name: kwargs[name] for name in ("encoder_outputs", GRAPH) if name in kwargs}
        self._caches = [ragged_cache(self._slots, sum(site.is_causal for site in sites))]
        self._relative = next((each for each in sites if each.is_causal and _has_bias(each)), None)
        self._bias = torch.empty(0, 0, 0)
        bias = getattr(model, "final_logits_bias", None)  # BART's, which is zero in most checkpoints
        self._logits_bias = bias if bias is not None and bias.any() else None
        self._seq2seq = model.config.is_encoder_decoder
        shape = kwargs["encoder_outputs"][0].shape[:2] if self._seq2seq else prompts.shape
        mask = kwargs.get("attention_mask")
        # Of the source, or for a decoder-only model of the prompt.
        self._real = prompts.new_ones(shape, dtype=torch.bool) if mask is None else mask != 0
        route(sites)
        _add_hooks(model, sites)
        if self._seq2seq:
            self._caches.append(DynamicCache())
        self._arguments[CACHE] = EncoderDecoderCache(*self._caches) if self._seq2seq else self._caches[0]

    @property
    def is_empty(self) -> bool:
        return not self._caches[0].get_seq_length()

    def read_prompts(self, prompts: Tensor) -> Tensor:
        """For a decoder-only model: the final states (batch, width) of each row's last token."""
        positions = (self._real.cumsum(1) - 1).clamp(min=0)
        return self._run(input_ids=prompts, attention_mask=self._real.long(), position_ids=positions)[:, -1]

    def check(self, pieces: list[list[int]], starts: list[int]) -> Tensor:
        """The final states (tokens, width) of the tokens in `pieces`, which begin at the places `starts`."""
        slots, lengths = self._slots, torch.tensor(list(map(len, pieces)))
        offsets = torch.arange(max(map(len, pieces)))
        real, places = offsets < lengths[:, None], torch.tensor(starts)[:, None] + offsets
        needed = int(places[real].max()) + 1
        slots.batch, slots.width = len(pieces), max(slots.width, needed + -needed % _WIDTH_STEP)
        slots.rows, slots.places = real.nonzero()[:, 0].to(self._device), places[real].to(self._device)
        places = places.clamp(max=needed - 1).to(self._device)
        ids = torch.tensor([[token for piece in pieces for token in piece]], device=self._device)
        unused = ids.new_zeros(1, 1, 1, 1)  # transformers hands on a mask of four dimensions as it is
        given = {ROWS: _Queries(Packing(real, self._device), *self._masks(places)), "attention_mask": unused}
        if self._seq2seq:
            return self._run(decoder_input_ids=ids, decoder_attention_mask=unused, **given)[0]
        positions = slots.places - (~self._real).sum(1)[slots.rows]
        return self._run(input_ids=ids, position_ids=positions[None], **given)[0]

    def _run(self, **inputs: Any) -> Tensor:
        """What the model gives its head, which is spared the work."""
        token = _CALL.set(call := _Call(self._slots.places, []))
        try:
            self._model(**inputs, use_cache=True, **self._arguments)
        finally:
            _CALL.reset(token)
        return call.states[0]

    def logits(self, states: Tensor) -> Tensor:
        """(tokens, width) to (tokens, vocabulary)."""
        logits = self._model.get_output_embeddings()(states)
        return logits if self._logits_bias is None else logits + self._logits_bias

    def _masks(self, places: Tensor) -> tuple[Tensor, Tensor | None]:
        """`places` is (batch, draft width)."""
        width = self._slots.width
        visible = (torch.arange(width, device=self._device) <= places[..., None])[:, None]
        if not self._seq2seq:
            real = nn.functional.pad(self._real, (0, width - self._real.shape[1]), value=True)
            return additive(visible & real[:, None, None], self._dtype), None
        mask = additive(visible, self._dtype)
        if self._relative is not None:
            if self._bias.shape[2] != width:
                self._bias = self._relative.compute_bias(width, width)[0].to(self._dtype).contiguous()
            mask = mask + self._bias[:, places].transpose(0, 1)
        return mask, additive(self._real[:, None, None], self._dtype)

    def keep(self, holes: list[int], movers: list[int], count: int) -> None:
        """Drop finished rows, as `keep_rows` does."""
        targets, sources = (self._real.new_tensor(each, dtype=torch.long) for each in (holes, movers))
        keep = partial(keep_rows, holes=targets, movers=sources, count=count)
        self._real = keep(self._real)
        for layer in (layer for cache in self._caches for layer in cache.layers):
            layer.keys, layer.values = keep(layer.keys), keep(layer.values)


def _has_bias(site: Any) -> bool:
    return hasattr(site, "relative_attention_bias")


def _add_hooks(model: Any, sites: list[Any]) -> None:
    """They act only within `Passes`, and on its own thread."""
    hooks = {model.get_output_embeddings(): _without_head}
    if any(map(_has_bias, sites)):  # T5's first layer makes the biases, and BART's decoder counts positions
        hooks |= dict.fromkeys([each for each in sites if each.is_decoder][:2], _without_bias)
    elif model.config.is_encoder_decoder:
        hooks[model.get_decoder().embed_positions] = _with_positions
    for module, hook in hooks.items():
        if "drafting_hook" not in vars(module):
            module.drafting_hook = module.register_forward_pre_hook(hook, with_kwargs=True).id


def _without_head(module: nn.Module, args: Any, kwargs: dict[str, Any]) -> Any:
    if (call := _CALL.get()) is None:
        return None
    call.states.append(args[0])
    return (args[0][:, :0],), kwargs


def _without_bias(module: nn.Module, args: Any, kwargs: dict[str, Any]) -> Any:
    return (args, kwargs | {"position_bias": torch.zeros(())}) if ROWS in kwargs else None


def _with_positions(module: nn.Module, args: Any, kwargs: dict[str, Any]) -> Any:
    return None if (call := _CALL.get()) is None else (args, kwargs | {"position_ids": call.positions})
