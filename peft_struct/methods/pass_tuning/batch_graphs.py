"""Each row's graph from a batch's own ids, for `PassTuningConfig(graph="input", language=...)`."""

import re
import string
from bisect import bisect_right
from collections.abc import Iterator
from itertools import groupby
from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor

from peft_struct.analysis import has_errors, parse
from peft_struct.analysis.languages import grammar_of
from peft_struct.backbones.chat import user_messages
from peft_struct.backbones.codec import Codec
from peft_struct.errors import InputError
from peft_struct.graph import table

_ADVICE = "Leave `language` out of the config, and make batches with peft_struct.GraphCollator."
_SAMPLE = f"If x:\n    aB = {' '.join(string.punctuation)}\n\n\tc"
_UNKNOWN = "\U000f0000"  # a character that no vocabulary has, and so encodes as the unknown token again
_FENCED = re.compile(r"^(`{3,})[^`\n]*\n(.*?)(?:\n\1[ \t\r]*$|\Z)", re.DOTALL | re.MULTILINE)


class Code(NamedTuple):
    """A piece of code, which stands within the positions from `start` up to `stop` of a row."""

    text: str
    start: int
    stop: int


def row_table(codec: Codec, language: str, codes: list[Code], ids: np.ndarray) -> np.ndarray:
    """One table for all the code in a row of `ids`. Without any, it has a root alone."""
    codes = codes or [Code("", 0, 0)]
    parts = [
        table.fit(table.table_of(text, language, codec.tokenizer), own, ids[start:stop].tolist())
        for (text, start, stop), own in zip(codes, codec.tokenize([code.text for code in codes]), strict=True)
    ]
    return table.join(parts, [code.start for code in codes], ids)


def stacked(tables: list[np.ndarray]) -> Tensor:
    return torch.nn.utils.rnn.pad_sequence(list(map(torch.from_numpy, tables)), True, table.PADDING)


class BatchReader:
    """Finds the code in each row of ids. Raises `InputError` for a tokenizer that cannot give it back.

    `is_causal` says that the model writes its target in the row itself, after a prompt.
    """

    def __init__(self, tokenizer: Any, language: str, is_causal: bool) -> None:
        self.language, self._is_causal = language, is_causal
        self._codec = Codec(None, tokenizer, "FEATURE_EXTRACTION")
        written = self._codec.decode(self._codec.tokenize([_SAMPLE])[0]).strip()
        self._loses_lines = written != _SAMPLE
        if written.split() != _SAMPLE.split() or (self._loses_lines and grammar_of(language).needs_lines):
            lost = "white space" if written.split() == _SAMPLE.split() else "characters or their case"
            raise InputError(
                f"The tokenizer loses {lost}, so {language} cannot be read from its ids. {_ADVICE}"
            )
        added = tokenizer.added_tokens_decoder if tokenizer.is_fast else {}
        marks = {*tokenizer.all_special_ids, *(number for number, token in added.items() if token.special)}
        self._unknown = {tokenizer.unk_token_id} - {tokenizer.eos_token_id, tokenizer.pad_token_id}
        self._marks = marks - self._unknown
        self._messages = user_messages(tokenizer) if tokenizer.chat_template else None

    def __call__(self, ids: Tensor, mask: Tensor | None, labels: Tensor | None, is_prompt: bool) -> Tensor:
        """`code_graph` for `ids`. All are (batch, length), on the CPU. A prompt is followed by no target."""
        tables = []
        for number, row in enumerate(ids.numpy()):
            real = np.arange(len(row)) if mask is None else mask[number].numpy().nonzero()[0]
            start, stop = (int(real[0]), int(real[-1]) + 1) if len(real) else (0, 0)
            end: int | None = stop
            if self._is_causal and labels is not None:
                end = min([stop, *(labels[number, start:stop] != -100).nonzero()[:1, 0].add(start).tolist()])
            elif self._is_causal and not is_prompt:
                end = None
            codes = [
                code for text in self._texts(row.tolist(), start, stop, end) for code in self._code(text, row)
            ]
            tables.append(row_table(self._codec, self.language, codes, row))
        return stacked(tables)

    def _texts(self, row: list[int], start: int, stop: int, end: int | None) -> list[Code]:
        """The user's messages, or else the runs between special tokens, up to the prompt's `end`."""
        found = []
        if self._messages:
            whole = Code(self._decode(row[start:stop]), start, stop)
            found = [self._part(whole, each.span(1), row) for each in self._messages.finditer(whole.text)]
        if found and end is None:
            return found[:1]  # whatever follows it may be a target
        if end is None:
            raise InputError(
                "Without labels or a chat template, nothing shows where this batch's prompts end, and a "
                "graph must not see a target. Pass labels, call generate, or make batches with "
                "peft_struct.GraphCollator."
            )
        if start < stop and end <= (found[0].stop - 1 if found else start):
            raise InputError(
                "The graph covers the prompt, so the prompt's labels must be -100. "
                "With trl, use a data set of prompts and completions, or assistant_only_loss=True."
            )
        if found:
            return [each._replace(stop=min(each.stop, end)) for each in found if each.stop - 1 < end]
        runs = (
            list(run)
            for is_mark, run in groupby(range(start, end), lambda at: row[at] in self._marks)
            if not is_mark
        )
        return [
            Code(
                self._decode(row[run[0] : run[-1] + 1]).removesuffix("\n" * self._is_causal),
                run[0],
                run[-1] + 1,
            )
            for run in runs
        ]

    def _code(self, whole: Code, row: np.ndarray) -> Iterator[Code]:
        """A prompt that is not code itself may have its code in fenced blocks."""
        blocks = list(_FENCED.finditer(whole.text)) if self._is_causal else []
        if blocks and blocks[0].start() and self._is_valid(whole.text):
            blocks = []
        for code in [self._part(whole, each.span(2), row.tolist()) for each in blocks] or [whole]:
            if self._loses_lines and ("//" in code.text or "#" in code.text):
                self._require_one_line(code.text)
            yield code

    def _is_valid(self, text: str) -> bool:
        try:
            return not has_errors(text, self.language)
        except InputError:  # past the parser's limits
            return False

    def _require_one_line(self, text: str) -> None:
        tree = parse(text, self.language)
        starts = [start for start, _ in tree.comments]
        starts += [
            tree.starts[leaf]
            for leaf in tree.leaves
            if tree.kinds[leaf].startswith("#") and tree.kinds[leaf] != "#["
        ]
        if any(tree.source.startswith((b"//", b"#"), start) for start in starts):
            raise InputError(
                f"The tokenizer loses line breaks, and so the end of a comment or directive. {_ADVICE}"
            )

    def _part(self, whole: Code, span: tuple[int, int], row: list[int]) -> Code:
        """These characters of it, with each token that holds one of them."""

        def last_place(characters: int) -> tuple[int, bool]:
            def length(place: int) -> int:
                return len(self._decode(row[whole.start : place]))

            place = whole.start + bisect_right(range(whole.start, whole.stop + 1), characters, key=length) - 1
            return place, length(place) < characters

        return Code(whole.text[slice(*span)], last_place(span[0])[0], sum(last_place(span[1])))

    def _decode(self, ids: list[int]) -> str:
        tokenizer = self._codec.tokenizer
        text = tokenizer.decode(ids, clean_up_tokenization_spaces=False)
        return str(text if self._unknown.isdisjoint(ids) else text.replace(tokenizer.unk_token, _UNKNOWN))


def is_causal(model: Any) -> bool:
    return bool(model.can_generate() and not model.config.is_encoder_decoder)


class Readers:
    """A model's reader for each language. Its tokenizer is not loaded until one is needed."""

    def __init__(self, model: Any) -> None:
        self._tokenizer = getattr(model, "code_tokenizer", None)
        self._config, self._is_causal = model.config, is_causal(model)
        self._name = model.config.name_or_path
        self._readers: dict[str, BatchReader] = {}

    def of(self, language: str) -> BatchReader:
        if language not in self._readers:
            if self._tokenizer is None and not self._name:
                raise InputError(
                    "`language` needs the backbone's tokenizer, and this model came from no checkpoint. "
                    "Set model.code_tokenizer = tokenizer first."
                )
            if self._tokenizer is None:
                from peft_struct.backbones.loading import read_tokenizer  # it imports peft, and so this

                self._tokenizer = read_tokenizer(self._name, self._config)
            self._readers[language] = BatchReader(self._tokenizer, language, self._is_causal)
        return self._readers[language]
