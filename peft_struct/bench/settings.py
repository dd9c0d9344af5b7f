"""What the user asks for, and how a preset turns that into settings."""

import hashlib
import json
import math
import re
from collections.abc import Mapping, Sequence
from dataclasses import asdict, dataclass
from pathlib import Path
from typing import TYPE_CHECKING

from peft_struct.bench.presets import PRESETS, Preset
from peft_struct.errors import InputError
from peft_struct.tasks import Task
from peft_struct.training.methods import METHODS, RETRIEVAL, Method, spelling
from peft_struct.training.settings import DEVICES, PRECISIONS, Settings

if TYPE_CHECKING:
    from peft_struct.training.runtime import Runtime

MIN_TRAINING_ROWS = 1000  # however short the run, the retriever has this many to choose from
PREFIX_LENGTH = 32


@dataclass(frozen=True, kw_only=True)
class Options:
    """The options that `bench` and `train` share. None leaves the choice to the preset or the task.

    Attributes:
        backbone: An alias, a Hub id or a folder.
        task, data, columns, language, target_language, labels, max_chars, fixes: As for `load_task`.
        limit: The most rows in each split.
        eval_limit: The same for validation and test; 0 is every row.
        preset: `quick`, `standard`, `paper` or `caps`.
        max_steps, epochs: The budget, in one unit or the other.
        learning_rate: One for all methods, or some by their names.
        batch_size: Rows in a step, over all ranks together.
        accumulation: The passes into which a batch is split, to save memory.
        source_length, target_length: The most tokens.
        beams: For generation; 1 is greedy.
        num_virtual_tokens: The length of each prefix.
        eval_every: Steps between validations.
        patience: Stop after this many validations without a gain; 0 never stops early.
        precision: `auto`, `float32`, `bfloat16` or `float16`.
        load_in_4bit: Store the frozen backbone's linear weights in four bits, with bitsandbytes.
        chat_template: Use an instruction model's, for generation.
        device: `auto`, `cpu`, `cuda` or `mps`.
        gradient_checkpointing: Compute activations again in the backward pass, to save memory.
        report_to: Trackers as Trainer names them, such as `tensorboard`.
        checkpoint_seconds: The time between checkpoints.
    """

    backbone: str | Path
    task: str | None = None
    data: str | Path | None = None
    columns: Mapping[str, str] | str | None = None
    language: str | None = None
    target_language: str | None = None
    labels: Sequence[str] | str | None = None
    fixes: str | Path | None = None
    limit: int | None = None
    eval_limit: int | None = None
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
    num_virtual_tokens: int | None = None
    eval_every: int | None = None
    patience: int | None = None
    precision: str = "auto"
    load_in_4bit: bool = False
    chat_template: bool = True
    device: str = "auto"
    gradient_checkpointing: bool = False
    report_to: Sequence[str] | str = ()
    checkpoint_seconds: float = 120

    def __post_init__(self) -> None:
        for name, choices in (("preset", PRESETS), ("precision", PRECISIONS), ("device", DEVICES)):
            if getattr(self, name) not in (None, *choices):
                raise InputError(f"unknown {name} {getattr(self, name)!r}; choose from {', '.join(choices)}")
        if self.max_steps is not None and self.epochs is not None:
            raise InputError("give --max-steps or --epochs, not both")
        may_be_zero = (
            "eval_limit",
            "patience",
            "checkpoint_seconds",
            "gradient_checkpointing",
            "load_in_4bit",
            "chat_template",
        )
        for name, value in vars(self).items():
            if isinstance(value, int | float) and (value or name not in may_be_zero):
                _require_positive(name, value)

    def start(self, quiet: bool) -> "Runtime":
        from peft_struct.training.runtime import Runtime

        return Runtime.start(
            self.device, quiet, self.checkpoint_seconds, self.report_to, self.gradient_checkpointing
        )


def _require_positive(option: str, value: float) -> None:
    if not 0 < value < math.inf:
        raise InputError(f"--{option.replace('_', '-')} must be a positive number, not {value}")


def row_limits(options: Options, preset: Preset) -> tuple[int | None, int | None]:
    """The most training rows, and the most validation and test rows, to load. None is all."""
    eval_limit = (options.limit or preset.eval_limit) if options.eval_limit is None else options.eval_limit
    steps = options.max_steps or (None if options.epochs or preset.epochs else preset.min_steps)
    # Rows that training would never reach need not be prepared, audited and tokenized.
    reached = steps and max(steps * (options.batch_size or preset.batch_size), MIN_TRAINING_ROWS)
    return options.limit or reached, eval_limit or None


def resolve_settings(options: Options, task: Task, precision: str) -> Settings:
    """`options` must name their preset."""
    from peft_struct.backbones.checkpoints import expand_name

    preset = PRESETS[str(options.preset)].for_task(task)
    target_length = options.target_length or preset.target_length or task.target_length
    target_length, beams = task.behaviour.decoding(target_length, options.beams or preset.beams)
    has_budget = options.max_steps or options.epochs
    limit, eval_limit = row_limits(options, preset)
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
        preset=str(options.preset),
        min_steps=(options.max_steps or 1) if has_budget else preset.min_steps,
        epochs=options.epochs if has_budget else preset.epochs,
        warmup_steps=preset.warmup_steps,
        batch_size=options.batch_size or preset.batch_size,
        accumulation=options.accumulation,
        source_length=options.source_length or preset.source_length or task.source_length,
        target_length=target_length,
        beams=beams,
        num_virtual_tokens=options.num_virtual_tokens or PREFIX_LENGTH,
        precision=precision,
        load_in_4bit=options.load_in_4bit,
        chat_template=options.chat_template,
        eval_every=options.eval_every or (None if has_budget else preset.eval_every),
        patience=preset.patience if options.patience is None else options.patience,
        validation_rows=preset.validation_rows,
        side_length=preset.side_length,
        collapses=preset.collapses,
        sizes={
            name: sizes
            for name, sizes in preset.sizes.items()
            if not (options.num_virtual_tokens and "num_virtual_tokens" in sizes)
        },
    )


def resolve_learning_rates(options: Options, task: Task, methods: Sequence[Method]) -> dict[str, float]:
    """Each method's rate, by its name without retrieval: the user's, else the preset's, else its own."""
    methods = [method.without_retrieval() for method in methods if method.trains != "no model"]
    given, preset = options.learning_rate, PRESETS[str(options.preset)].for_task(task).learning_rates
    if given is not None and not isinstance(given, Mapping):
        return {method.name: given for method in methods}
    rates = {
        method.name: preset.get(method.name) or preset.get("*") or method.default_rate(task)
        for method in methods
    }
    for whole, rate in (given or {}).items():
        _require_positive("learning_rate", rate)
        name = whole.removesuffix(RETRIEVAL)
        named = [each.name for each in methods if spelling(name) == each.name] or [
            each.name for each in methods if spelling(name) in map(spelling, each.aliases)
        ]
        if not named and spelling(name) not in METHODS:
            raise InputError(f"--learning-rate: unknown method {name!r}; the methods are {', '.join(rates)}")
        rates |= dict.fromkeys(named, rate)
    return rates


def default_folder(settings: Settings, learning_rate: object, ending: str) -> Path:
    """A folder under runs/ that is the same for the same command, and another for other settings."""
    alike = asdict(settings) | {"accumulation": 1}  # so that a run that lacked memory goes on in its folder
    for name in ("load_in_4bit", "chat_template"):  # folders were named before these existed
        if alike[name] == getattr(Settings, name):
            del alike[name]
    return Path(
        "runs",
        folder_name(
            f"{settings.task}-{Path(settings.backbone).name}-{ending}-{digest_of([alike, learning_rate])}"
        ),
    )


def digest_of(value: object) -> str:
    return hashlib.sha256(json.dumps(value, sort_keys=True, default=str).encode()).hexdigest()[:8]


def folder_name(text: str) -> str:
    return re.sub(r"[^\w.]+", "-", text)
