"""The settings of a run, once the user's options and a preset have settled each of them."""

import math
from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any

PRECISIONS = ("auto", "float32", "bfloat16", "float16")
DEVICES = ("auto", "cpu", "cuda", "mps")
# Raised when the same settings come to mean another run. Under 1, the last step's weights were kept.
PROTOCOL = 3
FEWEST_STEPS_BETWEEN_VALIDATIONS = 50


def changed_in_protocol_3(method: str, kind: str) -> bool:
    """The head that locates gained features, and so did the graph network under a classifier's head."""
    return kind == "locating" or (kind != "generation" and method.startswith("pass-tuning-plus"))


@dataclass(frozen=True, kw_only=True)
class Settings:
    """Everything that the runs of one folder have in common, as results.json records it.

    The fields are those of `Options`. Any with a default may be absent from format version 1.
    """

    backbone: str
    task: str
    data: str | None
    columns: Mapping[str, str] | str | None
    source_language: str | None
    target_language: str | None
    labels: tuple[str, ...]
    limit: int | None
    eval_limit: int | None
    max_chars: int | None
    preset: str
    min_steps: int
    epochs: float | None
    warmup_steps: int | None
    batch_size: int
    accumulation: int
    source_length: int
    target_length: int
    beams: int
    num_virtual_tokens: int
    precision: str
    optimizer: str = "AdamW"
    schedule: str = "linear"
    weight_decay: float = 0.0
    max_grad_norm: float = 1.0
    eval_every: int | None = None
    patience: int = 0
    validation_rows: int | None = None  # the most that a validation during training scores
    side_length: int | None = None
    collapses: bool = False
    chat_template: bool = True
    load_in_4bit: bool = False
    sizes: Mapping[str, Mapping[str, Any]] = field(default_factory=dict)  # by method: fields of its config

    def steps(self, training_rows: int) -> int:
        return max(self.min_steps, math.ceil((self.epochs or 0) * training_rows / self.batch_size))

    def warmup(self, steps: int) -> int:
        return steps // 10 if self.warmup_steps is None else min(self.warmup_steps, steps // 2)

    def validation_interval(self, training_rows: int) -> int:
        """By default each epoch or each tenth of the run, whichever is sooner."""
        sooner = min(self.steps(training_rows) / 10, training_rows / self.batch_size)
        return self.eval_every or max(FEWEST_STEPS_BETWEEN_VALIDATIONS, math.ceil(sooner))
