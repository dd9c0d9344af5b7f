"""The methods that `bench` and `train` know by name, and those that a user brings as a peft config."""

import os
import re
from collections.abc import Callable, Iterable
from dataclasses import dataclass, replace
from pathlib import Path
from typing import TYPE_CHECKING, Any, Literal

import peft_struct
from peft_struct.errors import InputError

if TYPE_CHECKING:
    from peft import PeftConfig

    from peft_struct.tasks import Task

# (model, peft task type, prefix length) to a peft config
ConfigBuilder = Callable[[Any, str, int], Any]
Strategy = Literal["cat", "random"]

RETRIEVAL = "+retrieval"  # after any method's name
HEAD_RATE = 1e-3  # for a task head trained alone, and the most for one trained beside an adapter


@dataclass(frozen=True)
class Method:
    name: str
    learning_rate: float
    trains: Literal["head", "everything", "adapter", "no model"] = "adapter"
    config: ConfigBuilder | None = None
    exemplar: Strategy | None = None  # how the exemplar is picked, for a method that has one
    graphs: Literal["true", "scrambled"] | None = None  # which graphs its batches carry, if any
    classifier_rate: float | None = None  # under a task head, where `learning_rate` would be too high
    virtual_tokens: int = 0  # of one of peft's prompt methods, which take up positions
    aliases: tuple[str, ...] = ()  # other ways to name it in `--learning-rate`

    @property
    def base_name(self) -> str:
        """That of the method which it trains. Retrieval only changes how the result predicts."""
        return self.name.removesuffix(RETRIEVAL)

    @property
    def retrieves(self) -> bool:
        return self.name != self.base_name

    def without_retrieval(self) -> "Method":
        return replace(self, name=self.base_name)

    def suits(self, task: "Task") -> bool:
        """Whether the task has the kind of answer that the method needs."""
        return task.behaviour.writes_text or not (self.retrieves or self.trains == "no model")

    def for_task(self, task: "Task") -> "Method":
        """The method as it runs on a task. Input that is not code has no graph, so the exemplar stands in."""
        if not self.suits(task):
            raise InputError(f"{self.name} is for tasks that write text or code, and this one is {task.kind}")
        if self.graphs is None or task.source_language is not None:
            return self
        if self.base_name != "pass-tuning-plus":
            raise InputError(f"{self.name} needs each input's graph, and this task's inputs are not code")
        return replace(self, config=_plus("exemplar"), exemplar="cat", graphs=None)

    def default_rate(self, task: "Task") -> float:
        return task.behaviour.default_rate(self.learning_rate, self.classifier_rate)

    def parameter_rate(self, parameter: str, rate: float, task: "Task") -> float:
        """The learning rate of one parameter, in a run at `rate`."""
        if ".modules_to_save." in parameter:  # a prefix needs a rate far above what suits a task head
            return min(rate, HEAD_RATE)
        in_graph_network = ".input_graph." in parameter and not parameter.endswith(".projection")
        return rate * task.behaviour.graph_rate_share if in_graph_network else rate


def _pass_tuning(name: str, exemplar: Strategy = "cat", **options: Any) -> Method:
    def config(model: Any, task: str, length: int) -> Any:
        return peft_struct.PassTuningConfig(task_type=task, **{"num_virtual_tokens": length, **options})

    return Method(name, 3e-3, config=config, exemplar=exemplar)


def _plus(graph: str) -> ConfigBuilder:
    return lambda model, task, length: peft_struct.plus_config(
        model, task, graph=graph, num_virtual_tokens=length
    )


def _prefix(model: Any, task: str, length: int) -> Any:
    return peft_struct.DeepPrefixConfig(task_type=task, num_virtual_tokens=length)


def _lora(model: Any, task: str, length: int) -> Any:
    return peft_struct.lora_config(model, task)


_PLUS = Method("pass-tuning-plus", 3e-3, config=_plus("input"), graphs="true", classifier_rate=HEAD_RATE)
METHODS = {
    method.name: method
    for method in (
        Method("copy", 0, trains="no model"),
        Method("nearest", 0, trains="no model"),
        Method("none", HEAD_RATE, trains="head"),
        Method("full", 1e-4, trains="everything"),
        Method("bitfit", 3e-3, config=lambda _, task, __: peft_struct.BitFitConfig(task_type=task)),
        Method("adapter", 3e-3, config=lambda _, task, __: peft_struct.BottleneckConfig(task_type=task)),
        Method("prefix", 1e-1, config=_prefix),
        Method("lora", 3e-3, config=_lora, classifier_rate=HEAD_RATE),
        _pass_tuning("pass-tuning"),
        _PLUS,
        replace(_PLUS, name="pass-tuning-plus-scrambled", graphs="scrambled"),
        _pass_tuning("pass-tuning-64", num_virtual_tokens=64),
        _pass_tuning("pass-tuning-gcn", gnn="gcn"),
        _pass_tuning("pass-tuning-random", exemplar="random"),
        _pass_tuning("pass-tuning-tokens", graph="tokens"),
    )
}


def spelling(name: str) -> str:
    """A method's name without the differences that people make in typing it."""
    return name.strip().lower().replace("_", "-")


def resolve_methods(given: "Iterable[str | os.PathLike[str] | PeftConfig]") -> list[Method]:
    """Each method once, from its name, the path of a peft config, or such a config.

    A name or a path may end in `+retrieval`, and a config may come as `(config, "retrieval")`.
    """
    stripped = (each.strip() if isinstance(each, str) else each for each in given)
    methods = [_resolve(each) for each in stripped if each != ""]
    if not methods:
        raise InputError(f"no method given; choose from {', '.join(METHODS)}")
    return list({method.name: method for method in methods}.values())


def _resolve(given: Any) -> Method:
    if isinstance(given, tuple) and given[1:] == (RETRIEVAL[1:],):
        base = _resolve(given[0])
        if base.trains == "no model" or base.retrieves:
            raise InputError(f"{base.name} cannot take {RETRIEVAL}")
        return replace(base, name=base.name + RETRIEVAL)
    if isinstance(given, str) and (match := re.fullmatch(r"(.+?) *\+ *retrieval", given, re.IGNORECASE)):
        return _resolve((match[1], RETRIEVAL[1:]))
    if isinstance(given, str) and spelling(given) in METHODS:
        return METHODS[spelling(given)]
    if isinstance(given, str) and not (given.lower().endswith(".json") or Path(given).exists()):
        raise InputError(
            f"unknown method {given!r}; choose from {', '.join(METHODS)}, or give a peft config's JSON file"
        )
    from peft_struct.training.own_methods import own_method

    return Method(**own_method(given))
