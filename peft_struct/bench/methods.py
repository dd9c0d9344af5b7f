"""The methods that `bench` and `train` know by name."""

from collections.abc import Callable, Iterable
from dataclasses import dataclass, replace
from typing import Any, Literal

import peft_struct
from peft_struct.errors import InputError

# (model, peft task type, prefix length) to a peft config
ConfigBuilder = Callable[[Any, str, int], Any]
Strategy = Literal["cat", "random"]

HEAD_RATE = 1e-3  # for a task head trained alone, and the most for one trained beside an adapter


@dataclass(frozen=True)
class Method:
    learning_rate: float
    trains: Literal["head", "everything", "adapter"] = "adapter"
    config: ConfigBuilder | None = None
    retrieval: Strategy | None = None  # how the exemplar is picked, for a method that has one
    graphs: Literal["true", "scrambled"] | None = None  # which graphs its batches carry, if any
    classifier_rate: float | None = None  # where `learning_rate` would collapse a classifier to one answer


def _pass_tuning(retrieval: Strategy = "cat", **options: Any) -> Method:
    return Method(
        3e-3,
        config=lambda _, task, length: peft_struct.PassTuningConfig(
            task_type=task, num_virtual_tokens=length, **options
        ),
        retrieval=retrieval,
    )


def _plus(graph: str) -> ConfigBuilder:
    return lambda model, task, length: peft_struct.plus_config(
        model, task, graph=graph, num_virtual_tokens=length
    )


METHODS = {
    "none": Method(HEAD_RATE, trains="head"),
    "full": Method(1e-4, trains="everything"),
    "bitfit": Method(3e-3, config=lambda _, task, __: peft_struct.BitFitConfig(task_type=task)),
    "adapter": Method(3e-3, config=lambda _, task, __: peft_struct.BottleneckConfig(task_type=task)),
    "prefix": Method(
        1e-1,
        config=lambda _, task, length: peft_struct.DeepPrefixConfig(
            task_type=task, num_virtual_tokens=length
        ),
    ),
    "lora": Method(
        3e-3, config=lambda model, task, _: peft_struct.lora_config(model, task), classifier_rate=1e-3
    ),
    "pass-tuning": _pass_tuning(),
    "pass-tuning-plus": Method(3e-3, config=_plus("input"), graphs="true", classifier_rate=1e-3),
    "pass-tuning-plus-scrambled": Method(
        3e-3, config=_plus("input"), graphs="scrambled", classifier_rate=1e-3
    ),
    "pass-tuning-gcn": _pass_tuning(gnn="gcn"),
    "pass-tuning-random": _pass_tuning(retrieval="random"),
    "pass-tuning-tokens": _pass_tuning(graph="tokens"),
}
DEFAULT_METHODS = ("none", "lora", "pass-tuning")


def method_for(name: str, source_language: str | None) -> Method:
    """The method as it runs on a task. Input that is not code has no graph, so the exemplar stands in."""
    method = METHODS[name]
    if method.graphs is None or source_language is not None:
        return method
    if method.graphs == "scrambled":
        raise InputError(f"{name} scrambles each input's graph, and this task's inputs are not code")
    return replace(method, config=_plus("exemplar"), retrieval="cat", graphs=None)


def resolve_methods(names: Iterable[str]) -> list[str]:
    """The table's spelling of each name, without repeats."""
    resolved = list(dict.fromkeys(name.strip().lower().replace("_", "-") for name in names if name.strip()))
    unknown = [name for name in resolved if name not in METHODS]
    if unknown or not resolved:
        problem = f"unknown method {unknown[0]!r}" if unknown else "no method given"
        raise InputError(f"{problem}; choose from {', '.join(METHODS)}")
    return resolved
