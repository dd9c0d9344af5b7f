"""Load a checkpoint's tokenizer so that code goes in and comes out as the model needs it."""

import json
import re
from pathlib import Path
from typing import Any

from tokenizers import AddedToken, Regex, pre_tokenizers, processors
from transformers import AutoTokenizer, PreTrainedConfig, PreTrainedTokenizerBase, RobertaTokenizer
from transformers.utils import cached_file

from peft_struct.backbones.checkpoints import Checkpoint
from peft_struct.backbones.plbart import PLBartTokenizer, load_plbart_tokenizer

_UNIXCODER_MARKS = ("<encoder-only>", "<encoder-decoder>", "<mask0>")


class UniXcoderTokenizer(RobertaTokenizer):
    """Frames a source with the tokens that select UniXcoder's mode, and ends a target with `</s>`.

    `source_frame` is a template of the tokenizers library in which `{}` stands for the text.
    """

    def __init__(
        self,
        vocab: Any = None,
        merges: Any = None,
        source_frame: str = "<s> <encoder-only> </s> {} </s>",
        **kwargs: Any,
    ) -> None:
        super().__init__(vocab=vocab, merges=merges, source_frame=source_frame, **kwargs)
        self.source_frame = source_frame
        self.add_special_tokens({"extra_special_tokens": list(_UNIXCODER_MARKS)})
        self._switch_to_input_mode()

    def _switch_to_input_mode(self) -> None:
        self._use_frame(self.source_frame)

    def _switch_to_target_mode(self) -> None:
        self._use_frame("{} </s>")

    def _use_frame(self, frame: str) -> None:
        marks = ("<s>", "</s>", *_UNIXCODER_MARKS)
        self.backend_tokenizer.post_processor = processors.TemplateProcessing(
            single=frame.format("$A"),
            pair=frame.format("$A </s> $B:0"),
            special_tokens=[(mark, self.convert_tokens_to_ids(mark)) for mark in marks],
        )


def load_tokenizer(
    checkpoint: Checkpoint,
    config: PreTrainedConfig,
    task_type: str,
    source_language: str | None,
    target_language: str | None,
    language_codes: str | None = None,
) -> PreTrainedTokenizerBase:
    """The tokenizer for a task. With neither language given, a saved tokenizer keeps its own."""
    # The clean-up turns `a != b` into `a!= b`, and PLBART heeds this flag only when it is given here.
    options = {**checkpoint.options, "clean_up_tokenization_spaces": False}
    if config.model_type == "plbart":
        tokenizer = load_plbart_tokenizer(
            checkpoint.name, options, config, source_language, target_language, language_codes
        )
    else:
        tokenizer = _auto_tokenizer(checkpoint, options)
    if len(tokenizer) <= len(tokenizer.all_special_tokens) + 1:
        # Without vocabulary files, transformers builds a tokenizer that turns all text into nothing.
        raise FileNotFoundError("it has no tokenizer files")

    if config.model_type == "roberta" and set(_UNIXCODER_MARKS) <= tokenizer.get_vocab().keys():
        frame = _unixcoder_frame(tokenizer, task_type, source_language, target_language)
        tokenizer = UniXcoderTokenizer.from_pretrained(checkpoint.name, source_frame=frame, **options)
    if tokenizer.pad_token is None:
        tokenizer.pad_token = tokenizer.eos_token
    if task_type == "CAUSAL_LM":
        tokenizer.padding_side = "left"
    _keep_special_token_text(tokenizer)
    return tokenizer


def language_tokens(tokenizer: PreTrainedTokenizerBase, task_type: str) -> str | None:
    """The special tokens that the languages chose, which an adapter must meet again when it is loaded."""
    if isinstance(tokenizer, PLBartTokenizer):
        if tokenizer.src_lang is None:
            return "no language tokens"
        generates = task_type == "SEQ_2_SEQ_LM"
        return f"{tokenizer.src_lang} to {tokenizer.tgt_lang}" if generates else tokenizer.src_lang
    return tokenizer.source_frame if isinstance(tokenizer, UniXcoderTokenizer) else None


def _auto_tokenizer(checkpoint: Checkpoint, options: dict[str, Any]) -> PreTrainedTokenizerBase:
    try:
        return AutoTokenizer.from_pretrained(checkpoint.name, **options)
    except TypeError:
        # CodeT5 lists its sentinels as dicts, under a key where transformers 5 does not convert them.
        file = Path(cached_file(checkpoint.name, "special_tokens_map.json", **checkpoint.options))
        listed = json.loads(file.read_text(encoding="utf-8-sig")).get("additional_special_tokens", [])
        if not any(isinstance(token, dict) for token in listed):
            raise
    sentinels = [AddedToken(**{**token, "special": True}) for token in listed]
    return AutoTokenizer.from_pretrained(checkpoint.name, additional_special_tokens=sentinels, **options)


def _unixcoder_frame(
    saved: PreTrainedTokenizerBase, task_type: str, source_language: str | None, target_language: str | None
) -> str:
    if task_type != "SEQ_2_SEQ_LM":
        return "<s> <encoder-only> </s> {} </s>"
    saved_frame = saved.init_kwargs.get("source_frame", "")
    if not (source_language or target_language) and "<encoder-decoder>" in saved_frame:
        return saved_frame
    # The mask stands where the target would: a comment above its code, code below its description.
    if source_language and not target_language:
        return "<s> <encoder-decoder> </s> <mask0> {} </s>"
    return "<s> <encoder-decoder> </s> {} <mask0> </s>"


def _keep_special_token_text(tokenizer: PreTrainedTokenizerBase) -> None:
    """Make a `</s>` in someone's code ordinary text, not the end of the input."""
    # A chat template is written in special tokens, and would be split up with the rest.
    if tokenizer.chat_template is None:
        tokenizer.split_special_tokens = tokenizer.init_kwargs["split_special_tokens"] = True
    if not tokenizer.is_fast:
        return
    # A unigram vocabulary, such as T5's, holds the special tokens as pieces and finds them regardless.
    found = [
        token
        for token in tokenizer.all_special_tokens
        if token != tokenizer.unk_token
        and tokenizer.convert_tokens_to_ids(token)
        in tokenizer.encode(token, add_special_tokens=False, split_special_tokens=True)
    ]
    if found:
        backend = tokenizer.backend_tokenizer
        openings = "|".join(f"{re.escape(token[0])}(?={re.escape(token[1:])})" for token in found)
        steps = [backend.pre_tokenizer, pre_tokenizers.Split(Regex(openings), "merged_with_previous")]
        backend.pre_tokenizer = pre_tokenizers.Sequence([step for step in steps if step is not None])
