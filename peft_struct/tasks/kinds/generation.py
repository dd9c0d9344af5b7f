"""Text or code for each input."""

import math
from collections.abc import Sequence
from itertools import chain
from typing import TYPE_CHECKING, Any

import numpy as np

from peft_struct.data.functions import strip_documentation
from peft_struct.data.summaries import MIN_WORDS, count_words, hide_summary
from peft_struct.errors import InputError
from peft_struct.tasks.kinds.base import GUIDES, Description, Kind, Located, Output
from peft_struct.tasks.records import Example, Task

if TYPE_CHECKING:
    from torch import Tensor

    from peft_struct.backbones.codec import Codec
    from peft_struct.tasks.collation import Collator, Row

CODE_METRICS = ("bleu", "exact_match", "codebleu")
_OPENINGS, _CLOSINGS = ('"""', "'''", "/**"), ('"""', "'''", "*/")


def summarization(language: str) -> Task:
    return Task(
        f"summarize:{language}", "generation", language, None, ("smoothed_bleu",), 256, 128, summarizes=True
    )


class Generation(Kind):
    name = "generation"
    metrics = ("smoothed_bleu", "bleu", "exact_match")
    answer_part = "target"
    options = ("target_language",)
    paired = False
    prediction_factor = 4  # decoding is bound by reading the weights, and keeps no activations
    graph_rate_share = 1
    writes_text = True

    def new_task(
        self, given: Description, train: Sequence[Located], others: Sequence[Located], name: str
    ) -> Task:
        language = given.language
        if given.target_language:
            # A target that is code follows its source's indentation, so that must stay.
            return Task(self.name, self.name, language, given.target_language, CODE_METRICS, 320, 256)
        first_leak = None
        for where, row in chain(train, others):
            if _gives_away(row):
                if language and _is_in_documentation(row, language):
                    return summarization(language)
                first_leak = first_leak or where
        if first_leak and given.kind is None:
            raise InputError(
                f"{first_leak}: this source contains its target; pass "
                f"{'--task summarize' if language else '--language'} to have summaries, docstrings and "
                "comments removed from the sources, or --task generation to train on the rows as they are"
            )
        return Task(self.name, self.name, language, None, self.metrics, 320, 256, dedents=True)

    def parse(self, text: str, task: Task, where: str) -> Any:
        return text

    def metrics_for(self, target_language: str | None) -> tuple[str, ...]:
        return CODE_METRICS if target_language else self.metrics

    def decoding(self, target_length: int, beams: int) -> tuple[int, int]:
        return target_length, beams

    def default_rate(self, for_text: float, for_head: float | None) -> float:
        return for_text

    def task_type(self, config: Any) -> str:
        from transformers import MODEL_FOR_CAUSAL_LM_MAPPING, MODEL_FOR_MASKED_LM_MAPPING

        causal = (
            type(config) in MODEL_FOR_CAUSAL_LM_MAPPING and type(config) not in MODEL_FOR_MASKED_LM_MAPPING
        )
        return "CAUSAL_LM" if causal and not config.is_encoder_decoder else "SEQ_2_SEQ_LM"

    def head_options(self, task: Task) -> dict[str, Any]:
        return {}

    def encode(self, target: Any, codec: "Codec", task: Task) -> tuple[Any, bool]:
        encoded = codec.encode_target(target, task.target_length)
        return np.array(encoded.ids, dtype=np.int32), encoded.cut

    def collate(self, collator: "Collator", rows: Sequence["Row"]) -> dict[str, "Tensor"]:
        return collator.with_text(rows)

    def ruined_loss(self, codec: "Codec") -> float:
        return math.log(len(codec.tokenizer))  # that of guessing each token

    def decode(
        self, model: Any, batch: dict[str, Any], codec: "Codec", task: Task, beams: int
    ) -> list[Output]:
        from peft_struct.decoding.greedy import draft_decoding
        from peft_struct.decoding.steering import Steering

        start = 1 if model.config.is_encoder_decoder else batch["input_ids"].shape[1]
        search: dict[str, Any] = {
            "num_beams": beams,
            "custom_generate": draft_decoding if beams == 1 else None,
        }
        if guides := batch.pop(GUIDES, None):
            if beams == 1:
                search["drafts"] = [answer for answer, _ in guides]
            if any(bonus for _, bonus in guides):
                search["logits_processor"] = [Steering(guides, start)]
        ids = model.generate(
            **batch, **search, max_new_tokens=task.target_length, do_sample=False, use_cache=True
        )
        ends = set(np.atleast_1d(model.generation_config.eos_token_id).tolist())
        return [
            Output(codec.decode(row).strip(), unfinished=ends.isdisjoint(row))
            for row in ids[:, start:].tolist()
        ]

    def baseline(
        self, task: Task, train: Sequence[Example], rows: Sequence[Example]
    ) -> tuple[str, list[Any]]:
        return "copying the input", [row.source for row in rows]

    def cautions(self, validation: Sequence[Example]) -> list[str]:
        return []

    def failure(self, values: Sequence[Any], score: float, baseline: Any) -> str | None:
        return None  # on a repair, copying scores a higher BLEU than most useful models


def _gives_away(row: Example) -> bool:
    """Whether the target stands in its source beside other words. A fix of one operator has them all."""
    if count_words(row.target) < MIN_WORDS:  # so few words can be chance, unless they are all of a docstring
        before, found, after = row.source.partition(row.target) if row.target else ("", "", "")
        return bool(found) and before.rstrip().endswith(_OPENINGS) and after.lstrip().startswith(_CLOSINGS)
    hidden = hide_summary(row.source, row.target)
    return hidden != row.source and any(map(str.isalnum, hidden))


def _is_in_documentation(row: Example, language: str) -> bool:
    """Whether a target that its source gives away is a summary, and not code to be extracted or edited."""
    code = strip_documentation(row.source, language)
    return all(
        hide_summary(code, text) == code for text in (row.target, strip_documentation(row.target, language))
    )
