"""From a row of the corpus to ids, for an input and a target that describe the same code."""

from collections.abc import Mapping
from typing import Any

import numpy as np

from caps_pretrain.corpus.cutting import cut_to_fit
from caps_pretrain.masking import mask_id
from caps_pretrain.targets import DEPENDENCY_LISTS, annotate, dependency_lists
from caps_pretrain.training.settings import DENOISING
from peft_struct.analysis import parse
from peft_struct.backbones.codec import Codec
from peft_struct.tasks.collation import Row

# BART's text infilling.
MASKED_SHARE = 0.3
MEAN_SPAN = 3


def prompt(objective: str, code: str) -> str:
    """The model's input. One function has three targets, so the input must say which is wanted."""
    return code if objective == DENOISING else f"{objective}: {code}"


def target_of(function: Mapping[str, Any], objective: str) -> str:
    if objective == DEPENDENCY_LISTS:
        return dependency_lists(function["dependencies"])
    return function["code" if objective == DENOISING else objective.replace("-", "_")]


def can_write(codec: Codec, function: Mapping[str, Any], objective: str) -> bool:
    """Only denoising writes a program. In the other targets, white space merely parts the words."""
    target = target_of(function, objective)
    if objective == DENOISING:
        return codec.can_write(target, function["language"])
    return codec.can_write(" ".join(target.split()))


class Encoder:
    """`codecs` has one for each language, since PLBART marks the language with a token."""

    def __init__(self, codecs: Mapping[str, Codec], max_length: int, abstract_names: bool) -> None:
        self.codecs = codecs
        self._max_length, self._abstract_names = max_length, abstract_names

    def encode(self, function: Mapping[str, Any], objective: str, noise: np.random.Generator) -> Row | None:
        """None if the tokenizer cannot write the target, or if even the first statement is too long."""
        language, code, target = function["language"], function["code"], target_of(function, objective)
        codec = self.codecs[language]
        if not can_write(codec, function, objective):
            return None

        def whole(code: str, target: str) -> tuple[list[int], list[int]] | None:
            source = codec.encode_source(prompt(objective, code), self._max_length)
            labels = codec.encode_target(target, self._max_length)
            return None if source.cut or labels.cut else (source.ids, labels.ids)

        def annotated(code: str) -> tuple[list[int], list[int]] | None:
            if objective == DENOISING:
                return whole(code, code)
            return whole(code, annotate(code, language, objective, abstract_names=self._abstract_names))

        ids = whole(code, target)
        cut = ids is None
        if cut and (tree := cut_to_fit(parse(code, language), lambda code: annotated(code) is not None)):
            ids = annotated(tree.source.decode())
        if ids is None:
            return None
        source = _infill(ids[0], codec, noise) if objective == DENOISING else ids[0]
        return Row(np.array(source, dtype=np.int32), np.array(ids[1], dtype=np.int32), cut)


def _infill(ids: list[int], codec: Codec, noise: np.random.Generator) -> list[int]:
    """`ids` with random spans of its text each replaced by one mask."""
    first, last = len(codec.source_frame[0]), len(ids) - len(codec.source_frame[1])
    hidden: set[int] = set()
    while len(hidden) < MASKED_SHARE * (last - first):
        start = int(noise.integers(first, last))
        hidden.update(range(start, min(start + max(1, int(noise.poisson(MEAN_SPAN))), last)))
    mask = mask_id(codec.tokenizer)
    return [mask if at in hidden else token for at, token in enumerate(ids) if not {at - 1, at} <= hidden]
