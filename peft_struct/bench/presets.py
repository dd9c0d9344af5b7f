"""The presets: what is used where the user gives no option."""

from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from typing import Any

from peft_struct.tasks import Task


@dataclass(frozen=True, kw_only=True)
class Preset:
    """Most fields are those of `Settings`.

    Attributes:
        methods, method: The defaults of `bench` and of `train`.
        chooses_beams: Whether `train` takes greedy decoding unless `beams` do clearly better.
        min_steps: The fewest steps. Without `epochs`, training takes just these.
        warmup_steps: None is a tenth of the steps.
        source_length, target_length: None is the task's own.
        learning_rates: By method, or under `*` for every other. Without either, a method has its own.
        by_task: Fields that differ for a kind of task, or for a task's name up to its colon, which wins.
    """

    batch_size: int
    beams: int
    methods: tuple[str, ...] = ("none", "lora", "pass-tuning")
    method: str = "pass-tuning-plus"
    chooses_beams: bool = False
    eval_limit: int | None = None
    min_steps: int = 1
    epochs: int | None = None
    warmup_steps: int | None = None
    eval_every: int | None = None
    patience: int = 5
    validation_rows: int | None = 1000
    source_length: int | None = None
    target_length: int | None = None
    side_length: int | None = None
    collapses: bool = False
    learning_rates: Mapping[str, float] = field(default_factory=dict)
    sizes: Mapping[str, Mapping[str, Any]] = field(default_factory=dict)
    by_task: Mapping[str, Mapping[str, Any]] = field(default_factory=dict)

    def for_name(self, *names: str) -> "Preset":
        changes = {
            key: value
            for name in names
            for key, value in self.by_task.get(name.partition(":")[0], {}).items()
        }
        return replace(self, **changes)

    def for_task(self, task: Task) -> "Preset":
        return self.for_name(task.kind, task.name)


# 5e-4 is the highest of the paper's rates. It starves a free prefix, which therefore keeps its own.
_PAPER_RATES = {"*": 5e-4, "full": 2e-5, "prefix": 1e-1}
_PASS_TUNING = (
    "pass-tuning",
    "pass-tuning-64",
    "pass-tuning-gcn",
    "pass-tuning-random",
    "pass-tuning-tokens",
)

_RETRIEVING = {"methods": ("none", "lora", "lora+retrieval", "pass-tuning"), "method": "lora+retrieval"}

PRESETS = {
    "quick": Preset(
        batch_size=8,
        beams=1,
        eval_limit=100,
        min_steps=60,
        eval_every=30,
        by_task={"generation": _RETRIEVING, "summarize": {"source_length": 128, "target_length": 32}},
    ),
    "standard": Preset(
        batch_size=8,
        beams=4,
        chooses_beams=True,
        min_steps=300,
        epochs=3,
        by_task={"generation": {"epochs": 5, **_RETRIEVING}, "pair": {"epochs": 2}},
    ),
    "paper": Preset(
        batch_size=16,
        beams=10,
        epochs=2,
        warmup_steps=1000,
        patience=0,
        validation_rows=None,
        learning_rates=_PAPER_RATES,
        # On CodeT5-base, these give about the paper's 14.22M, 0.633M and 3.068M trainable parameters.
        sizes={
            "adapter": {"bottleneck_size": 154},
            "prefix": {"num_virtual_tokens": 12},
            **{name: {"projection_rank": 53} for name in _PASS_TUNING},
        },
        by_task={
            "generation": {"epochs": 30, "patience": 10},
            "translate": {"epochs": 100},
            "refine": {"epochs": 50},
            "defect": {"epochs": 120, "collapses": True, "learning_rates": _PAPER_RATES | {"full": 8e-6}},
            "clone": {"source_length": 1024, "side_length": 512, "collapses": True},
        },
    ),
    "caps": Preset(
        batch_size=32,
        beams=10,
        methods=("full",),
        method="full",
        epochs=10,
        patience=0,
        validation_rows=None,
        learning_rates={"full": 5e-5},
        by_task={
            "generation": {"epochs": 30, "source_length": 320, "target_length": 128},
            "summarize": {"epochs": 15},
            "defect": {"batch_size": 16},
            "clone": {"batch_size": 16, "epochs": 1, "source_length": 320},
        },
    ),
}
