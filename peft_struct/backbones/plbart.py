"""PLBART's tokenizer, and the language tokens that each of its checkpoints expects."""

import re
from pathlib import Path
from typing import Any

import transformers
from transformers import PreTrainedConfig
from transformers.models.auto.tokenization_auto import get_tokenizer_config

from peft_struct.errors import InputError
from peft_struct.graph.alignment import split_at_added_tokens

LANGUAGE_CODES = ("base", "multi", "none")
# For a language that a checkpoint has no token for. Any not listed here borrows Java's.
_NEAREST = {"ruby": "__python__"}
# Their authors tuned these with the task `translation_without_lang_token`, which no config records.
_WITHOUT_LANGUAGES = re.compile(r"plbart-(java-cs|cs-java|refine-java-\w+|(go|javascript|php|ruby)-en_XX)")
# Beyond the pieces of SentencePiece, a multilingual checkpoint has `<pad>` and seven languages.
_MULTILINGUAL_EXTRAS = 8
_UNMARKED = "without_language_tokens"


class PLBartTokenizer(transformers.PLBartTokenizer):
    """Puts `</s>` between the two sides of a pair, and keeps added tokens whole where special ones are text.

    It keeps the stock name, so that a saved folder opens without this package.
    """

    def add_tokens(self, new_tokens: Any, special_tokens: bool = False) -> int:
        # The stock method gives a piece that the vocabulary already has the id of its neighbour.
        tokens = new_tokens if isinstance(new_tokens, list | tuple) else [new_tokens]
        new = [token for token in tokens if special_tokens or not self.sp_model.piece_to_id(str(token))]
        return super().add_tokens(new, special_tokens)

    def tokenize(self, text: str, **kwargs: Any) -> list[str]:
        if not kwargs.get("split_special_tokens", self.split_special_tokens):
            return super().tokenize(text, **kwargs)
        tokens: list[str] = []
        for number, part in enumerate(split_at_added_tokens(self, text)):
            tokens += [part] if number % 2 else super().tokenize(part, **kwargs)
        return tokens

    def build_inputs_with_special_tokens(
        self, token_ids_0: list[int], token_ids_1: list[int] | None = None
    ) -> list[int]:
        second = [] if token_ids_1 is None else [self.eos_token_id, *token_ids_1]
        return super().build_inputs_with_special_tokens(token_ids_0 + second)

    def get_special_tokens_mask(
        self,
        token_ids_0: list[int],
        token_ids_1: list[int] | None = None,
        already_has_special_tokens: bool = False,
    ) -> list[int]:
        mask = super().get_special_tokens_mask(token_ids_0, token_ids_1, already_has_special_tokens)
        if token_ids_1 is not None:
            mask.insert(len(token_ids_0), 1)
        return mask

    def create_token_type_ids_from_sequences(
        self, token_ids_0: list[int], token_ids_1: list[int] | None = None
    ) -> list[int]:
        return [0] * len(self.build_inputs_with_special_tokens(token_ids_0, token_ids_1))


def load_plbart_tokenizer(
    name: str,
    options: dict[str, Any],
    config: PreTrainedConfig,
    source_language: str | None,
    target_language: str | None,
    language_codes: str | None,
) -> PLBartTokenizer:
    """Without `language_codes`, they are those that the tokenizer was saved with, or the checkpoint's."""
    if language_codes not in (None, *LANGUAGE_CODES):
        raise InputError(f"language_codes must be one of {', '.join(LANGUAGE_CODES)}, not {language_codes!r}")
    saved = get_tokenizer_config(name, **options)
    unmarked = saved.get(_UNMARKED, _WITHOUT_LANGUAGES.fullmatch(Path(name).name) is not None)
    codes = language_codes or ("none" if unmarked else saved.get("language_codes"))
    tokenizer = PLBartTokenizer.from_pretrained(
        name, **options, language_codes="multi" if codes == "multi" else "base"
    )
    if codes is None and config.vocab_size == len(tokenizer.sp_model) + _MULTILINGUAL_EXTRAS:
        tokenizer = PLBartTokenizer.from_pretrained(name, **options, language_codes="multi")
    tokenizer.init_kwargs[_UNMARKED] = codes == "none"
    languages: tuple[str | None, str | None]
    if codes == "none":
        languages = None, None
    elif source_language or target_language:
        languages = _token(tokenizer, source_language), _token(tokenizer, target_language)
    else:
        saved_start = tokenizer.id_to_lang_code.get(getattr(config, "decoder_start_token_id", None))
        languages = saved.get("src_lang") or "__java__", tokenizer.tgt_lang or saved_start or "__java__"
    tokenizer.src_lang, tokenizer.tgt_lang = languages
    return tokenizer


def language_codes(tokenizer: Any) -> str | None:
    """The `language_codes` that give this tokenizer, or None if it is not PLBART's."""
    if not isinstance(tokenizer, PLBartTokenizer):
        return None
    return "none" if tokenizer.src_lang is None else tokenizer.language_codes


def _token(tokenizer: PLBartTokenizer, language: str | None) -> str:
    if language is None:
        return "__en_XX__"
    own = f"__{language}__"
    return own if own in tokenizer.lang_code_to_id else _NEAREST.get(language, "__java__")
