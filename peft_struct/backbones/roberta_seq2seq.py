"""Generation with RoBERTa encoders, composed from stock modules.

Both models hold the pretrained `RobertaModel` as `roberta`, hand it any keyword argument they do
not know, and score the next token against its word embeddings.
"""

import copy
from dataclasses import dataclass
from typing import Any

import torch
from peft.import_utils import get_transformers_cache_name
from torch import Tensor, nn
from transformers import (
    Cache,
    DynamicCache,
    EncoderDecoderCache,
    GenerationMixin,
    RobertaConfig,
    RobertaModel,
    RobertaPreTrainedModel,
)
from transformers.modeling_outputs import Seq2SeqLMOutput
from transformers.models.roberta.modeling_roberta import RobertaEncoder
from transformers.utils import ModelOutput, can_return_tuple

from peft_struct.errors import InputError

FORMAT_VERSION = 1
_CACHE = get_transformers_cache_name()
_IGNORED_LABEL = -100
# The CodeBERT authors' decoder: six layers of torch.nn.TransformerDecoderLayer at its defaults.
_DECODER_LAYERS = 6
_DECODER_FEED_FORWARD = 2048


class TiedHead(nn.Module):
    def forward(self, states: Tensor, words: Tensor) -> Tensor:
        """(batch, new, hidden) and the embeddings (vocabulary, hidden) to logits."""
        return nn.functional.linear(states, words)


class RobertaSeq2Seq(RobertaPreTrainedModel, GenerationMixin):
    """What the two models share: labels, the loss and the cache. A subclass supplies `_decode`."""

    fresh_modules: tuple[str, ...] = ()
    _source_type: type[ModelOutput] = ModelOutput
    # These kernels take no four-dimensional mask.
    _supports_flash_attn = False
    _supports_flex_attn = False

    def __init__(self, config: RobertaConfig) -> None:
        version = getattr(config, "peft_struct_format_version", FORMAT_VERSION)
        if version > FORMAT_VERSION:
            raise InputError(
                f"{config.name_or_path} has format version {version}, and this peft-struct reads up to "
                f"{FORMAT_VERSION}: upgrade it"
            )
        config.peft_struct_format_version = FORMAT_VERSION
        config.is_encoder_decoder = True
        config.is_decoder = False
        super().__init__(config)
        self.roberta = RobertaModel(config, add_pooling_layer=False)
        self.tied_head = TiedHead()

    def get_encoder(self, modality: str | None = None) -> RobertaModel:
        return self.roberta

    def prepare_decoder_input_ids_from_labels(self, labels: Tensor) -> Tensor:
        """Shift `labels` (batch, target) one place to the right, behind the start token."""
        shifted = nn.functional.pad(labels[:, :-1], (1, 0), value=self.config.decoder_start_token_id)
        return shifted.masked_fill(shifted == _IGNORED_LABEL, self.config.pad_token_id)

    @can_return_tuple
    def forward(
        self,
        input_ids: Tensor | None = None,
        attention_mask: Tensor | None = None,
        decoder_input_ids: Tensor | None = None,
        decoder_attention_mask: Tensor | None = None,
        encoder_outputs: ModelOutput | None = None,
        labels: Tensor | None = None,
        inputs_embeds: Tensor | None = None,
        decoder_inputs_embeds: Tensor | None = None,
        use_cache: bool | None = None,
        **kwargs: Any,
    ) -> Seq2SeqLMOutput:
        """Score each next target token, with the arguments of transformers' encoder-decoder models.

        Ids, masks and labels are (batch, length); embeddings are (batch, length, hidden).
        """
        cache = kwargs.pop(_CACHE, None)
        if cache is not None and cache.is_compileable:
            raise InputError(
                f"{type(self).__name__} cannot use a static cache: leave cache_implementation unset"
            )
        label_count = kwargs.pop("num_items_in_batch", None)
        if use_cache and cache is None and not self.training:
            cache = EncoderDecoderCache(DynamicCache(), DynamicCache())
        if attention_mask is None and input_ids is not None:
            attention_mask = input_ids != self.config.pad_token_id

        words = self.get_input_embeddings()
        if decoder_inputs_embeds is None:
            if decoder_input_ids is None:
                if labels is None:
                    raise ValueError("pass labels, decoder_input_ids or decoder_inputs_embeds")
                decoder_input_ids = self.prepare_decoder_input_ids_from_labels(labels)
            decoder_inputs_embeds = words(decoder_input_ids)
        if encoder_outputs is None:
            encoder_outputs = self._read_source(input_ids, inputs_embeds, attention_mask, kwargs)
        elif not isinstance(encoder_outputs, self._source_type):
            raise ValueError(f"{type(self).__name__} cannot decode from a {type(encoder_outputs).__name__}")
        source = encoder_outputs[0]
        source_mask = source.new_ones(source.shape[:2]) if attention_mask is None else attention_mask

        states = self._decode(
            source, source_mask.bool(), decoder_inputs_embeds, decoder_attention_mask, cache, kwargs
        )
        logits = self.tied_head(states, words.weight)
        loss = None
        if labels is not None:
            # Trainer counts the labels of all accumulated batches, and expects a share of their mean.
            total = nn.functional.cross_entropy(
                logits.flatten(0, 1).float(), labels.flatten(), reduction="sum"
            )
            loss = total / ((labels != _IGNORED_LABEL).sum() if label_count is None else label_count)
        return Seq2SeqLMOutput(
            loss=loss,
            logits=logits,
            encoder_last_hidden_state=encoder_outputs.get("last_hidden_state"),
            encoder_hidden_states=encoder_outputs.get("hidden_states"),
            encoder_attentions=encoder_outputs.get("attentions"),
            **{_CACHE: cache},
        )

    def _read_source(
        self, ids: Tensor | None, embeddings: Tensor | None, mask: Tensor | None, kwargs: dict[str, Any]
    ) -> ModelOutput:
        """What `_decode` needs of the source, as the first field of an output."""
        raise NotImplementedError

    def _decode(
        self,
        source: Tensor,
        source_mask: Tensor,
        target: Tensor,
        target_mask: Tensor | None,
        cache: Cache | None,
        kwargs: dict[str, Any],
    ) -> Tensor:
        """The final states (batch, new, hidden) of the target tokens that are not in the cache.

        `source` is (batch, source, hidden) and `source_mask` (batch, source), boolean. `target` holds
        word embeddings (batch, new, hidden), and `target_mask` is (batch, cached + new).
        """
        raise NotImplementedError

    def _positions(self, mask: Tensor) -> Tensor:
        """RoBERTa's position ids for a boolean `mask` (batch, length), in which padding takes no place."""
        positions = mask.cumsum(1) * mask + self.config.pad_token_id
        if int(positions.max()) >= self.config.max_position_embeddings:
            limit = self.config.max_position_embeddings - self.config.pad_token_id - 1
            raise InputError(f"{int(mask.sum(1).max())} tokens do not fit this model's {limit} positions")
        return positions


class _FreshDecoder(nn.Module):
    def __init__(self, encoder_config: RobertaConfig) -> None:
        super().__init__()
        config = copy.deepcopy(encoder_config)
        config.is_decoder = config.add_cross_attention = True
        config.num_hidden_layers = config.decoder_layers
        config.intermediate_size = min(_DECODER_FEED_FORWARD, config.intermediate_size)
        config.hidden_act = "relu"
        self.stack = RobertaEncoder(config)
        self.projection = nn.Linear(config.hidden_size, config.hidden_size)

    def forward(self, target: Tensor, **kwargs: Any) -> Tensor:
        """`target` is (batch, new, hidden); the other arguments are the stack's."""
        return self.projection(self.stack(target, **kwargs).last_hidden_state).tanh()


class RobertaWithDecoder(RobertaSeq2Seq):
    """CodeBERT, GraphCodeBERT or any RoBERTa under a new decoder, which shares its embeddings."""

    fresh_modules = ("fresh_decoder",)

    def __init__(self, config: RobertaConfig) -> None:
        # generate() sizes the cache by this name.
        config.decoder_layers = getattr(config, "decoder_layers", _DECODER_LAYERS)
        super().__init__(config)
        self.fresh_decoder = _FreshDecoder(config)
        self.post_init()

    def _read_source(
        self, ids: Tensor | None, embeddings: Tensor | None, mask: Tensor | None, kwargs: dict[str, Any]
    ) -> ModelOutput:
        return self.roberta(input_ids=ids, inputs_embeds=embeddings, attention_mask=mask, **kwargs)

    def _decode(
        self,
        source: Tensor,
        source_mask: Tensor,
        target: Tensor,
        target_mask: Tensor | None,
        cache: Cache | None,
        kwargs: dict[str, Any],
    ) -> Tensor:
        new = target.shape[1]
        length = new + (0 if cache is None else cache.get_seq_length())
        mask = source_mask.new_ones(len(target), length) if target_mask is None else target_mask.bool()
        target = self.roberta.embeddings(inputs_embeds=target, position_ids=self._positions(mask)[:, -new:])
        return self.fresh_decoder(
            target,
            attention_mask=_attention_bias(mask, new, 0, target.dtype),
            encoder_hidden_states=source,
            encoder_attention_mask=_attention_bias(source_mask, new, source.shape[1], target.dtype),
            **{_CACHE: cache},
        )


@dataclass
class _SourceEmbeddings(ModelOutput):
    embeddings: Tensor | None = None


class UniXcoderSeq2Seq(RobertaSeq2Seq):
    """UniXcoder's encoder-decoder mode: one stack reads the source both ways, then the target causally.

    Source and target go through the stack as one sequence. Decoding from the source's cache, as the
    authors do, gives the same states but no gradient checkpointing.
    """

    _source_type = _SourceEmbeddings

    def __init__(self, config: RobertaConfig) -> None:
        config.target_follows_source = True
        super().__init__(config)
        self.post_init()

    def generate(self, inputs: Tensor | None = None, *args: Any, **kwargs: Any) -> Any:
        """As `GenerationMixin.generate`, less its encoder pass: the first step reads the source."""
        ids = kwargs.get("input_ids", inputs)
        if kwargs.get("attention_mask") is None and ids is not None:
            kwargs["attention_mask"] = (ids != self.config.pad_token_id).long()
        with torch.no_grad():
            source = self._read_source(ids, kwargs.get("inputs_embeds"), None, kwargs)
        return super().generate(inputs, *args, encoder_outputs=source, **kwargs)

    def _read_source(
        self, ids: Tensor | None, embeddings: Tensor | None, mask: Tensor | None, kwargs: dict[str, Any]
    ) -> ModelOutput:
        return _SourceEmbeddings(self.get_input_embeddings()(ids) if embeddings is None else embeddings)

    def _decode(
        self,
        source: Tensor,
        source_mask: Tensor,
        target: Tensor,
        target_mask: Tensor | None,
        cache: Cache | None,
        kwargs: dict[str, Any],
    ) -> Tensor:
        cached = 0 if cache is None else cache.get_seq_length()
        tokens = target if cached else torch.cat([source, target], dim=1)
        new = tokens.shape[1]
        if target_mask is None:
            target_mask = source_mask.new_ones(len(target), cached + new - source.shape[1])
        mask = torch.cat([source_mask, target_mask.bool()], dim=1)
        outputs = self.roberta(
            inputs_embeds=tokens,
            attention_mask=_attention_bias(mask, new, source.shape[1], tokens.dtype),
            position_ids=self._positions(mask)[:, -new:],
            **{**kwargs, _CACHE: cache},
        )
        return outputs.last_hidden_state[:, -target.shape[1] :]


def _attention_bias(mask: Tensor, queries: int, visible: int, dtype: torch.dtype) -> Tensor:
    """An additive mask (batch, 1, queries, keys) for the last `queries` places of `mask` (batch, keys).

    Every query sees the first `visible` keys, and of the rest those up to its own place. The mask is
    additive because eager attention misreads a boolean one.
    """
    keys = torch.arange(mask.shape[1], device=mask.device)
    places = torch.arange(len(keys) - queries, len(keys), device=mask.device)
    seen = mask[:, None, None, :] & ((keys < visible) | (keys <= places[:, None]))
    return torch.zeros_like(seen, dtype=dtype).masked_fill(~seen, torch.finfo(dtype).min)
