"""Text to ids and back, with each backbone's frame of special tokens and its length limit."""

import hashlib
from collections.abc import Iterable, Sequence
from typing import NamedTuple

from transformers import PreTrainedConfig, PreTrainedTokenizerBase

from peft_struct.analysis import SyntaxTree, grammar_of, parse, resolve_language
from peft_struct.backbones.chat import chat_frame, end_of_answer, template_ids
from peft_struct.errors import InputError

# RoBERTa and its kin number their positions from just past the padding id.
_OFFSET_POSITIONS = (
    "camembert",
    "data2vec-text",
    "longformer",
    "mpnet",
    "roberta",
    "roberta-prelayernorm",
    "xlm-roberta",
    "xlm-roberta-xl",
    "xmod",
)

Text = str | list[int]  # as it is written, or as `Codec.tokenize` gave it


class Span(NamedTuple):
    """Where a text stands among ids: its first `length` subwords, from the position `start` on."""

    text: Text
    start: int
    length: int


class Encoded(NamedTuple):
    """The ids of a text with its special tokens, and whether any of the text had to be left out."""

    ids: list[int]
    cut: bool
    spans: tuple[Span, ...]


def max_positions(config: PreTrainedConfig) -> int | None:
    """The most ids that one source or one target may have, or None where positions are relative."""
    positions = getattr(config, "max_position_embeddings", None)
    if positions is None or positions < 0:
        return None
    if config.model_type in _OFFSET_POSITIONS:
        positions -= config.pad_token_id + 1
    return positions // 2 if getattr(config, "target_follows_source", False) else positions


class Codec:
    """Encodes sources, pairs and targets for a model and tokenizer from `load_backbone`.

    Text that spells a special token stays text, and cutting never removes a special token, so all
    rows of a kind hold the same number of end tokens. A `max_length` counts the special tokens,
    and is lowered to `max_positions` where it is higher. Without a config, that is the tokenizer's limit.

    For CAUSAL_LM a source ends with a line break, and its target is meant to be appended to it.
    With `chat`, they are the user's message and the answer in the tokenizer's chat template.
    """

    def __init__(
        self,
        config: PreTrainedConfig | None,
        tokenizer: PreTrainedTokenizerBase,
        task_type: str,
        chat: bool = False,
    ) -> None:
        self.tokenizer = tokenizer
        self._shares_positions = task_type == "CAUSAL_LM"  # its source and target are one sequence
        self.max_positions = tokenizer.model_max_length if config is None else max_positions(config)

        before, after = self._frame(tokenizer("a")["input_ids"], "a")
        pair_before, between, pair_after = self._frame(tokenizer("a", "b")["input_ids"], "a", "b")
        end = [] if tokenizer.eos_token_id is None else [tokenizer.eos_token_id]
        if chat:
            if task_type != "CAUSAL_LM" or not tokenizer.chat_template:
                raise InputError("chat_template needs a decoder-only model, and a tokenizer that has one")
            before, after = (template_ids(tokenizer, text) for text in chat_frame(tokenizer)[:2])
            pair_before, pair_after = before, after
            self._target_frame: list[list[int]] = [[], [end_of_answer(tokenizer)]]
        elif task_type == "CAUSAL_LM":
            after = pair_after = self._text_ids("\n")
            self._target_frame = [[], end]
        else:
            self._target_frame = self._frame(tokenizer(text_target="a")["input_ids"], "a")
        self.source_frame = (before, after)
        self._pair_frame = [pair_before, between or end, pair_after]

    def lengths(self, source: int, target: int) -> tuple[int, int]:
        """These lengths, lowered to the model's positions."""
        if (room := self.max_positions) is None:
            return source, target
        target = min(target, max(room // 2, room - source) if self._shares_positions else room)
        return min(source, room - self._shares_positions * target), target

    def encode_source(
        self, text: Text, max_length: int, second: Text | None = None, *, side_length: int | None = None
    ) -> Encoded:
        """Encode one text or a pair. Each side of a pair gets half the room, and what the other leaves.

        Neither side gets more than `side_length`.
        """
        if second is None:
            return self._encode(text, max_length, *self.source_frame)
        before, between, after = self._pair_frame
        room = self._room(max_length, len(before) + len(between) + len(after), texts=2)
        whole = self._text_ids(text), self._text_ids(second)
        left, right = (ids[:side_length] for ids in whole)
        kept = left[: max((room + 1) // 2, room - len(right))]
        first, rest = before + kept + between, right[: room - len(kept)]
        spans = Span(text, len(before), len(kept)), Span(second, len(first), len(rest))
        return Encoded(first + rest + after, sum(map(len, whole)) > len(kept) + len(rest), spans)

    def encode_target(self, text: Text, max_length: int) -> Encoded:
        """Encode a target as the model's `labels`."""
        return self._encode(text, max_length, *self._target_frame)

    def tokenize(self, texts: Sequence[str]) -> list[list[int]]:
        """The ids of each text, without special tokens. A fast tokenizer does this on all cores."""
        options = {"add_special_tokens": False, "split_special_tokens": True, "return_attention_mask": False}
        if len(texts) < 2 or not self.tokenizer.is_fast:
            return self.tokenizer(list(texts), verbose=False, **options)["input_ids"]
        self.tokenizer("", **options)  # sets up the back end, which can then skip the offsets
        encodings = self.tokenizer.backend_tokenizer.encode_batch_fast(texts, add_special_tokens=False)
        return [encoding.ids for encoding in encodings]

    def fingerprint(self) -> str:
        """Equal for two codecs that give the same ids."""
        tokenizer = self.tokenizer
        self._text_ids("a")  # the back end's description includes the options of its last call
        model = (
            tokenizer.backend_tokenizer.to_str()
            if tokenizer.is_fast
            else sorted(tokenizer.get_vocab().items())
        )
        frames = self.source_frame, self._pair_frame, self._target_frame
        return hashlib.sha256(ascii([type(tokenizer).__name__, model, frames]).encode()).hexdigest()

    def decode(self, ids: Iterable[int]) -> str:
        """The text of one row of generated ids or labels, without special tokens or padding."""
        written = [int(token) for token in ids if token >= 0]
        return self.tokenizer.decode(written, skip_special_tokens=True, clean_up_tokenization_spaces=False)

    def can_write(self, text: str, language: str | None = None, ids: list[int] | None = None) -> bool:
        """Whether the model could generate this text, but for white space that means nothing in it.

        `language` is that of a text that is code. Without one, a text that is valid Python counts as that.
        `ids` are the text's tokens, if they are at hand.
        """
        written = self.decode(self._text_ids(ids or text))
        if written.strip() == text.strip():
            return True
        if written.split() != text.split():
            return False
        if language is None and "\n" not in text.strip():
            return True
        is_indented = language is not None and grammar_of(resolve_language(language)).is_indented
        try:
            before, after = (parse(each, language or "python") for each in (text, written))
        except InputError:  # past the parser's limits
            return not is_indented
        if before.partial:  # how a parser recovers depends on the layout, so the trees say nothing
            return not is_indented or written.strip().count("\n") == text.strip().count("\n")
        return _structure(before) == _structure(after)

    def _encode(self, text: Text, max_length: int, before: list[int], after: list[int]) -> Encoded:
        room = self._room(max_length, len(before) + len(after), texts=1)
        ids = self._text_ids(text)
        span = Span(text, len(before), min(len(ids), room))
        return Encoded(before + ids[:room] + after, len(ids) > room, (span,))

    def _room(self, max_length: int, special_tokens: int, texts: int) -> int:
        room = min(max_length, self.max_positions or max_length) - special_tokens
        if room < texts:
            raise InputError(
                f"a length of {max_length} leaves no room for text beside {special_tokens} special tokens"
            )
        return room

    def _text_ids(self, text: Text) -> list[int]:
        return self.tokenize([text])[0] if isinstance(text, str) else text

    def _frame(self, ids: list[int], *texts: str) -> list[list[int]]:
        """The ids before, between and after `texts` in their encoding `ids`."""
        parts = []
        for text in texts:
            inner = self._text_ids(text)
            start = next(at for at in range(len(ids)) if ids[at : at + len(inner)] == inner)
            parts.append(ids[:start])
            ids = ids[start + len(inner) :]
        return [*parts, ids]


def _structure(tree: SyntaxTree) -> tuple[bool, list[str], list[int]]:
    return tree.partial, tree.kinds, tree.parents
