"""`draft_decoding`: what it takes from `generate`, and when it leaves the work to it."""

import copy
from collections.abc import Sequence
from contextlib import suppress
from typing import Any

import torch
import transformers
from torch import Tensor

from peft_struct.backbones.codec import max_positions
from peft_struct.backbones.roberta_seq2seq import RobertaSeq2Seq
from peft_struct.decoding.batch import Batch, Row
from peft_struct.decoding.drafts import Drafter, Odds
from peft_struct.decoding.passes import CACHE, Passes
from peft_struct.decoding.steering import Steering
from peft_struct.errors import InputError
from peft_struct.methods.pass_tuning.input_layer import GRAPH
from peft_struct.methods.upstream import is_callers, peft_reads_rows, plain_greedy
from peft_struct.speed.sites import has_plain_masks, sites_of

# The tokens that take as long as an empty pass, which reads all the weights. The second is an estimate.
_CPU_OVERHEAD, _ACCELERATOR_OVERHEAD = 24, 1000
_KNOWN_ARGUMENTS = {
    "attention_mask",
    "encoder_outputs",
    "position_ids",
    "logits_to_keep",
    "use_cache",
    CACHE,
    GRAPH,
}
_KNOWN_CRITERIA = (transformers.MaxLengthCriteria, transformers.EosTokenCriteria)
# These keep no state, so they can be shown one row at a time.
_KNOWN_PROCESSORS = tuple(
    getattr(transformers, f"{name}LogitsProcessor")
    for name in (
        *(
            "ForcedBOSToken",
            "ForcedEOSToken",
            "MinLength",
            "MinNewTokensLength",
            "NoBadWords",
            "NoRepeatNGram",
        ),
        *("RepetitionPenalty", "SequenceBias", "SuppressTokens", "SuppressTokensAtBegin"),
    )
)


def draft_decoding(
    model: Any,
    input_ids: Tensor,
    logits_processor: Any,
    stopping_criteria: Any,
    generation_config: Any,
    inputs_tensor: Tensor | None = None,
    drafts: Sequence[Any] | None = None,
    **model_kwargs: Any,
) -> Any:
    """Greedy decoding's output in fewer passes: `model.generate(..., custom_generate=draft_decoding)`.

    Each pass checks, for all unfinished rows, what would follow if they went on copying their input, their
    own output or a draft of yours. A model or an option that this does not fit is decoded as usual.

    Args:
        drafts: Given to `generate`: for each row, the ids of a likely answer, or a list of several such.
            `generate` supplies the other arguments.

    Returns:
        What `generate` would. In float32 the tokens are the same, unless two are tied to within rounding.

    Raises:
        InputError: Beams or sampling were asked for, or `drafts` does not fit the batch.
    """
    config = generation_config
    if config.do_sample or (config.num_beams or 1) > 1:
        raise InputError("draft_decoding is greedy: pass num_beams=1 and do_sample=False")
    texts = _read_drafts(drafts, len(input_ids), model.get_input_embeddings().weight.shape[0])
    sites = _sites(model, input_ids, logits_processor, stopping_criteria, config, model_kwargs)
    if not sites:
        return plain_greedy(model, input_ids, logits_processor, stopping_criteria, config, **model_kwargs)
    if inputs_tensor is not None and not inputs_tensor.is_floating_point():
        mask = model_kwargs.get("attention_mask")
        sources = inputs_tensor if mask is None else inputs_tensor.masked_fill(mask == 0, -1)
        for own, source in zip(texts, sources.tolist(), strict=True):
            own.append([token for token in source if token >= 0])
    odds = Odds(_CPU_OVERHEAD if input_ids.is_cpu else _ACCELERATOR_OVERHEAD)
    rows = [
        Row(prompt, Drafter(texts[number] or [[]], odds), _for_row(logits_processor, number))
        for number, prompt in enumerate(input_ids.tolist())
    ]
    ends = [int(end) for each in stopping_criteria for end in getattr(each, "eos_token_id", ())]
    limit, passes = stopping_criteria.max_length, Passes(model, sites, input_ids, model_kwargs)
    batch = Batch(list(rows), passes, odds, ends, limit, min(limit, max_positions(model.config) or limit))
    if not model.config.is_encoder_decoder:
        batch.accept(passes.read_prompts(input_ids), list(range(len(rows))))
    batch.finish()
    width = max(len(row.tokens) for row in rows)
    padding = ends[:1] if config.pad_token_id is None else [config.pad_token_id]
    return input_ids.new_tensor([row.tokens + padding * (width - len(row.tokens)) for row in rows])


def _for_row(processors: Any, number: int) -> Any:
    own = list(map(copy.copy, processors))
    for each in own:
        if isinstance(lengths := getattr(each, "prompt_ignore_length", None), Tensor):
            each.prompt_ignore_length = lengths[number, None]
        if isinstance(each, Steering):
            each.guides = each.guides[number : number + 1]
    return transformers.LogitsProcessorList(
        each for each in own if not isinstance(each, Steering) or each.guides[0][1]
    )


def _read_drafts(drafts: Sequence[Any] | None, rows: int, vocabulary: int) -> list[list[list[int]]]:
    """Each row's texts. The -100 with which labels are padded is left out."""
    if drafts is None:
        return [[] for _ in range(rows)]
    if len(drafts) != rows:
        raise InputError(f"drafts has {len(drafts)} entries for a batch of {rows} rows")
    with suppress(TypeError, ValueError, RuntimeError):
        listed = (own if len(own) and torch.as_tensor(own[0]).ndim else [own] for own in drafts)
        texts = [[torch.as_tensor(text).tolist() for text in own] for own in listed]
        if all(type(token) is int and token < vocabulary for own in texts for text in own for token in text):
            return [[[token for token in text if token >= 0] for text in own] for own in texts]
    raise InputError("drafts must have, for each row, a list of this model's token ids or several such lists")


def _sites(
    model: Any, prompts: Tensor, processors: Any, criteria: Any, config: Any, kwargs: dict[str, Any]
) -> list[Any]:
    """The model's attention modules, or none if it has to decode as usual."""
    cache, mask, positions = (kwargs.get(name) for name in (CACHE, "attention_mask", "position_ids"))
    counted = (torch.ones_like(prompts) if mask is None else mask).long().cumsum(1) - 1
    rotation = (getattr(model.config, "rope_parameters", None) or {}).get("rope_type")
    fits = (
        all(name in _KNOWN_ARGUMENTS or value is None for name, value in kwargs.items())
        and all(type(each) in (*_KNOWN_PROCESSORS, Steering) for each in processors)
        and all(type(each) in _KNOWN_CRITERIA for each in criteria)
        and not (config.return_dict_in_generate or config.cache_implementation or peft_reads_rows(model))
        and (cache is None or not (is_callers(cache) or cache.get_seq_length()))
        and (positions is None or bool(((positions == counted) | (counted < 0)).all()))
        and rotation not in ("dynamic", "longrope")  # they depend on the longest position of a pass
        and len({*getattr(model, "hf_device_map", {}).values()}) < 2
        and not (model.training or isinstance(model, RobertaSeq2Seq))
        and (model.config.is_encoder_decoder or hasattr(model.base_model, "rotary_emb"))
    )
    with suppress(InputError):  # an architecture that was not checked
        if fits and has_plain_masks((sites := sites_of(model))[0], criteria.max_length):
            return sites
    return []
