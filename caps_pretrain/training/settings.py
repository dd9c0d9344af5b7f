"""What the user asked for, and the presets that fill in the rest."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any

from caps_pretrain.targets import OBJECTIVES, TARGETS, resolve_objective
from peft_struct.errors import InputError
from peft_struct.training.settings import PRECISIONS

DEFAULT_BACKBONE = "codet5-small"
DENOISING = "denoising"
TRAINABLE = (*TARGETS, DENOISING)
SCHEDULES = ("summed", "sequential")
SWITCH_UNITS = ("steps", "examples")


@dataclass(frozen=True, kw_only=True)
class PretrainSettings:
    """Everything that decides the weights, beside the backbone and the corpus. docs/caps.md explains each."""

    objectives: tuple[str, ...] = OBJECTIVES
    schedule: str = "summed"
    switch_every: int | None = None
    switch_unit: str = "steps"
    steps: int = 1000
    batch_size: int = 8
    accumulation: int = 1
    learning_rate: float = 5e-5
    warmup_steps: int | None = None
    max_length: int = 512
    eval_rows: int = 64
    eval_every: int = 1000
    precision: str = "auto"
    seed: int = 0

    def __post_init__(self) -> None:
        for name, choices in (
            ("schedule", SCHEDULES),
            ("switch_unit", SWITCH_UNITS),
            ("precision", PRECISIONS),
        ):
            if getattr(self, name) not in choices:
                raise InputError(
                    f"unknown {_flag(name)} {getattr(self, name)!r}; choose from {', '.join(choices)}"
                )
        for name, value in vars(self).items():
            may_be_zero = name in ("warmup_steps", "eval_rows", "seed")
            if isinstance(value, int | float) and not (0 < value < math.inf or (may_be_zero and value == 0)):
                raise InputError(f"{_flag(name)} must be a positive number, not {value}")
        if not self.objectives:
            raise InputError(f"--objectives needs at least one of {', '.join(TRAINABLE)}")
        if self.switch_every and self.schedule != "sequential":
            raise InputError("--switch-every belongs to --schedule sequential")
        if self.warmup_steps and self.warmup_steps >= self.steps:
            raise InputError(f"--warmup-steps must be fewer than the {self.steps} steps")

    def evaluates_after(self, step: int) -> bool:
        """Before training, at its end, and every `eval_every` steps."""
        return self.eval_rows > 0 and (step == self.steps or step % self.eval_every == 0)


PRESETS = {
    "standard": PretrainSettings(),
    "paper": PretrainSettings(
        schedule="sequential", steps=30_000, batch_size=32, learning_rate=5e-5, max_length=1024
    ),
}


def resolve_settings(
    preset: str, objectives: str | Sequence[str] | None = None, **changes: Any
) -> PretrainSettings:
    """The preset, with those `changes` that are not None."""
    if preset not in PRESETS:
        raise InputError(f"unknown preset {preset!r}; choose from {', '.join(PRESETS)}")
    if objectives is not None:
        names = objectives.split(",") if isinstance(objectives, str) else objectives
        changes["objectives"] = tuple(dict.fromkeys(resolve_objective(name, TRAINABLE) for name in names))
    return replace(PRESETS[preset], **{name: value for name, value in changes.items() if value is not None})


def _flag(name: str) -> str:
    return f"--{name.replace('_', '-')}"
