"""Batches of raw code for `PassTuningConfig(graph="input")`."""

import sys
from collections.abc import Mapping, Sequence
from dataclasses import replace
from itertools import islice
from numbers import Real
from pathlib import Path
from typing import Any

import numpy as np
from transformers import BatchEncoding, PreTrainedTokenizerBase

from peft_struct.backbones.codec import Codec
from peft_struct.backbones.loading import TASK_TYPES
from peft_struct.data.cache import cache_folder
from peft_struct.errors import InputError
from peft_struct.tasks.collation import Collator, Row, encode_row
from peft_struct.tasks.graph_store import GraphStore
from peft_struct.tasks.records import Task


class GraphCollator:
    """Turns rows of raw code into a batch for Trainer, the model or `generate`.

    A row is a string, or a mapping with `source`, for a pair also `second`, and for training either
    `target` (text) or `label`: a class index, a score for regression, or a number for each of several labels.
    The graph is made from `source` and `second` alone.

    Args:
        tokenizer: The backbone's tokenizer.
        language: The language of the sources.
        model: As for `DataCollatorForSeq2Seq`: batches then have `decoder_input_ids`, which label smoothing
            needs. Its positions limit the lengths; without it, the tokenizer's `model_max_length` does.
        task_type: `"CAUSAL_LM"` for a decoder-only model, which writes its target after the source.
        chat_template: For such a model: the source is the user's message, and the target the answer.
        source_length, target_length: The most tokens, special ones included. Longer texts are cut.
        cache: The folder that keeps graphs, True for the default one, or False for none.
        scrambled: Connect random nodes in place of the true ones. This is a control for experiments.
    """

    def __init__(
        self,
        tokenizer: PreTrainedTokenizerBase,
        language: str,
        *,
        model: Any = None,
        task_type: str = "SEQ_2_SEQ_LM",
        chat_template: bool = False,
        source_length: int = 512,
        target_length: int = 256,
        cache: str | Path | bool = True,
        scrambled: bool = False,
    ) -> None:
        if task_type not in TASK_TYPES:
            raise InputError(f"task_type must be one of {', '.join(TASK_TYPES)}, not {task_type!r}.")
        if tokenizer.pad_token_id is None:
            raise InputError(
                "The tokenizer has no padding token. Set tokenizer.pad_token, or use load_backbone."
            )
        folder = (
            (cache_folder() / "graphs" if cache else None)
            if isinstance(cache, bool)
            else Path(cache).expanduser()
        )
        self.tokenizer = tokenizer  # Trainer saves it with each checkpoint
        self._codec = Codec(getattr(model, "config", None), tokenizer, task_type, chat_template)
        self._shift = getattr(model, "prepare_decoder_input_ids_from_labels", None)
        self._wants_scores = getattr(getattr(model, "config", None), "problem_type", None) == "regression"
        limit = self._codec.max_positions or sys.maxsize
        self._collate = Collator(
            tokenizer.pad_token_id,
            min(source_length, limit),
            min(target_length, limit),
            decoder_only=task_type == "CAUSAL_LM",
            scrambled=scrambled,
        )
        lengths = self._collate.source_length, self._collate.target_length
        self._task = Task("generation", "generation", language, None, (), *lengths)
        self._graphs = GraphStore(tokenizer, language, folder)

    def __call__(self, rows: Sequence[str | Mapping[str, Any]]) -> BatchEncoding:
        """`input_ids`, `attention_mask`, `code_graph` and, if the rows have answers, `labels`."""
        if isinstance(rows, str | Mapping) or not len(rows):
            raise InputError("GraphCollator takes a list of one or more rows.")
        encoded = self._encode([{"source": row} if isinstance(row, str) else row for row in rows])
        if len({_form(row.target) for row in encoded}) > 1:
            raise InputError(
                "The rows of a batch must all have a `target`, all a `label` of one length, or all neither."
            )
        collate, target = self._collate, encoded[0].target
        form = (
            collate.with_text
            if isinstance(target, np.ndarray)
            else collate.inputs
            if target is None
            else collate.with_labels
        )
        batch = form(encoded)
        if self._wants_scores and "labels" in batch:
            batch["labels"] = batch["labels"].float()
        if self._shift and "labels" in batch:
            batch["decoder_input_ids"] = self._shift(labels=batch["labels"])
        return BatchEncoding(batch)

    def _encode(self, rows: list[Mapping[str, Any]]) -> list[Row]:
        inputs = list(map(_inputs, rows))
        codes = [code for own in inputs for code in own]
        ids = self._codec.tokenize(codes)
        tokens, graphs, encoded = iter(ids), iter(self._graphs.tables(codes, ids)), []
        for row, own in zip(rows, inputs, strict=True):
            texts, tables = list(islice(tokens, len(own))), list(islice(graphs, len(own)))
            found, label = (
                encode_row(self._codec, self._task, texts, row.get("target"), tables),
                row.get("label"),
            )
            encoded.append(found if label is None else replace(found, target=_label(label)))
        return encoded


def _inputs(row: Mapping[str, Any]) -> list[str]:
    source, second, target, label = (row.get(name) for name in ("source", "second", "target", "label"))
    if not isinstance(source, str) or not isinstance(second, str | None):
        raise InputError(
            "A row needs its code as text under `source`, and a pair's other half under `second`. "
            f"This one has: {', '.join(map(str, row)) or 'nothing; Trainer drops other columns'}."
        )
    if not isinstance(target, str | None):
        raise InputError("A row's `target` must be text.")
    if target is not None and label is not None:
        raise InputError("A row has either a `target` or a `label`, not both.")
    return [source] if second is None else [source, second]


def _label(value: Any) -> int | float | tuple[float, ...]:
    value = value.tolist() if hasattr(value, "tolist") else value
    if isinstance(value, float):
        return value
    if isinstance(value, int):
        return int(value)
    if isinstance(value, list | tuple) and value and all(isinstance(each, Real) for each in value):
        return tuple(map(float, value))
    raise InputError(
        "A row's `label` must be a class index, a score, or a list with a number for each label."
    )


def _form(target: Any) -> object:
    """What the rows of a batch must share. Whole scores may stand beside fractional ones."""
    return len(target) if isinstance(target, tuple) else Real if isinstance(target, Real) else type(target)
