"""What the user asked for, the presets that fill in the rest, and the settings that result."""

import hashlib
import json
import math
import re
from collections.abc import Mapping, Sequence
from dataclasses import asdict, dataclass, field
from pathlib import Path
from typing import Any

from peft_struct.bench.methods import METHODS, resolve_methods
from peft_struct.errors import InputError
from peft_struct.tasks import Task

PRECISIONS = ("auto", "float32", "bfloat16", "float16")
DEVICES = ("auto", "cpu", "cuda", "mps")
MIN_TRAINING_ROWS = 1000  # however short the run, the retriever has this many to choose from


@dataclass(frozen=True)
class Preset:
    batch_size: int
    beams: int
    eval_limit: int | None = None
    min_steps: int = 1
    # By the task's name up to its colon, else by its kind. With neither, training takes `min_steps`.
    epochs: Mapping[str, int] = field(default_factory=dict)
    warmup_steps: int | None = None  # None: a tenth of the steps
    lengths: Mapping[str, tuple[int, int]] = field(default_factory=dict)  # where not the task's own
    learning_rates: Mapping[str, float] = field(default_factory=dict)  # where not the method's own


PRESETS = {
    "quick": Preset(batch_size=8, beams=1, eval_limit=100, min_steps=60, lengths={"summarize": (128, 32)}),
    "standard": Preset(
        batch_size=8, beams=4, min_steps=300, epochs={"generation": 5, "classification": 3, "pair": 2}
    ),
    "paper": Preset(
        batch_size=16,
        beams=10,
        epochs={"translate": 100, "refine": 50, "generation": 30, "classification": 2, "pair": 2},
        warmup_steps=1000,
        learning_rates={**dict.fromkeys(METHODS, 5e-4), "full": 2e-5},
    ),
}


@dataclass(frozen=True, kw_only=True)
class Options:
    """The options that `bench` and `train` share. None leaves the choice to the preset or the task."""

    backbone: str | Path
    task: str | None = None
    data: str | Path | None = None
    columns: Mapping[str, str] | str | None = None
    language: str | None = None
    target_language: str | None = None
    labels: Sequence[str] | str | None = None
    limit: int | None = None
    eval_limit: int | None = None  # 0: every row
    max_chars: int | None = None
    preset: str | None = None
    max_steps: int | None = None
    epochs: float | None = None
    learning_rate: float | Mapping[str, float] | None = None
    batch_size: int | None = None
    accumulation: int = 1
    source_length: int | None = None
    target_length: int | None = None
    beams: int | None = None
    num_virtual_tokens: int = 32
    precision: str = "auto"
    device: str = "auto"
    checkpoint_seconds: float = 120

    def __post_init__(self) -> None:
        if self.preset is not None and self.preset not in PRESETS:
            raise InputError(f"unknown preset {self.preset!r}; choose from {', '.join(PRESETS)}")
        if self.precision not in PRECISIONS:
            raise InputError(f"unknown precision {self.precision!r}; choose from {', '.join(PRECISIONS)}")
        if self.max_steps is not None and self.epochs is not None:
            raise InputError("give --max-steps or --epochs, not both")
        for name, value in vars(self).items():
            if isinstance(value, int | float) and (value or name not in ("eval_limit", "checkpoint_seconds")):
                _require_positive(name, value)


def _require_positive(option: str, value: float) -> None:
    if not 0 < value < math.inf:
        raise InputError(f"--{option.replace('_', '-')} must be a positive number, not {value}")


@dataclass(frozen=True, kw_only=True)
class Settings:
    """Everything that the runs of one folder have in common, as results.json records it."""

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

    def steps(self, training_rows: int) -> int:
        return max(self.min_steps, math.ceil((self.epochs or 0) * training_rows / self.batch_size))

    def warmup(self, steps: int) -> int:
        return steps // 10 if self.warmup_steps is None else min(self.warmup_steps, steps // 2)


def row_limits(options: Options, preset_name: str) -> tuple[int | None, int | None]:
    """The most training rows, and the most validation and test rows, to load. None is all."""
    preset = PRESETS[preset_name]
    eval_limit = (options.limit or preset.eval_limit) if options.eval_limit is None else options.eval_limit
    steps = options.max_steps or (None if options.epochs or preset.epochs else preset.min_steps)
    # Rows that training would never reach need not be prepared, audited and tokenized.
    reached = steps and max(steps * (options.batch_size or preset.batch_size), MIN_TRAINING_ROWS)
    return options.limit or reached, eval_limit or None


def resolve_settings(options: Options, preset_name: str, task: Task, precision: str) -> Settings:
    from peft_struct.backbones.checkpoints import expand_name

    preset = PRESETS[preset_name]
    source_length, target_length = _for_task(preset.lengths, task) or (task.source_length, task.target_length)
    if options.max_steps or options.epochs:
        min_steps, epochs = options.max_steps or 1, options.epochs
    else:
        min_steps, epochs = preset.min_steps, _for_task(preset.epochs, task)
    limit, eval_limit = row_limits(options, preset_name)
    return Settings(
        backbone=expand_name(options.backbone),
        task=task.name,
        data=None if options.data is None else str(Path(options.data).expanduser().resolve()),
        columns=options.columns,
        source_language=task.source_language,
        target_language=task.target_language,
        labels=task.labels,
        limit=limit,
        eval_limit=eval_limit,
        max_chars=options.max_chars,
        preset=preset_name,
        min_steps=min_steps,
        epochs=epochs,
        warmup_steps=preset.warmup_steps,
        batch_size=options.batch_size or preset.batch_size,
        accumulation=options.accumulation,
        source_length=options.source_length or source_length,
        target_length=(options.target_length or target_length) if task.kind == "generation" else 0,
        beams=(options.beams or preset.beams) if task.kind == "generation" else 1,
        num_virtual_tokens=options.num_virtual_tokens,
        precision=precision,
    )


def _for_task(table: Mapping[str, Any], task: Task) -> Any:
    return table.get(task.name.partition(":")[0], table.get(task.kind))


def resolve_learning_rates(options: Options, settings: Settings, methods: list[str]) -> dict[str, float]:
    """Each method's rate: the user's, else the preset's, else its own."""
    rates = {}
    for name in methods:
        own = (METHODS[name].classifier_rate if settings.labels else None) or METHODS[name].learning_rate
        rates[name] = PRESETS[settings.preset].learning_rates.get(name, own)
    if isinstance(options.learning_rate, Mapping):
        for spelling, rate in options.learning_rate.items():
            [name] = resolve_methods([spelling])
            _require_positive("learning_rate", rate)
            if name in rates:
                rates[name] = rate
    elif options.learning_rate is not None:
        rates = dict.fromkeys(methods, options.learning_rate)
    return rates


def default_folder(settings: Settings, learning_rate: object, ending: str) -> Path:
    """A folder under runs/ that is the same for the same command, and another for other settings."""
    alike = asdict(settings) | {"accumulation": 1}  # so that a run that lacked memory goes on in its folder
    digest = hashlib.sha256(json.dumps([alike, learning_rate], sort_keys=True).encode()).hexdigest()
    name = f"{settings.task}-{Path(settings.backbone).name}-{ending}-{digest[:8]}"
    return Path("runs", re.sub(r"[^\w.]+", "-", name))
