"""Every use of a private part of peft or transformers, other than the tuner hooks in `tuner.py`."""

import inspect
import re
import sys
from collections.abc import Callable
from functools import cache, partial, wraps
from typing import Any

from peft import mapping
from torch import Tensor, nn
from transformers.modeling_utils import ALL_ATTENTION_FUNCTIONS

from peft_struct.errors import InputError

_ADAPTER_NAME = re.compile(r"peft_struct_adapters\.([^.]+)\.")
Prompts = Callable[[dict[str, Any]], dict[str, Any]]


def register_method(config_class: Any, tuner_class: Any) -> None:
    """Enter a method in peft's tables. `register_peft_method` takes only the names in peft's own enum."""
    mapping.PEFT_TYPE_TO_CONFIG_MAPPING[config_class.method] = config_class
    mapping.PEFT_TYPE_TO_TUNER_MAPPING[config_class.method] = tuner_class
    mapping.PEFT_TYPE_TO_PREFIX_MAPPING[config_class.method] = tuner_class.prefix


def load_strictly(model: nn.Module) -> None:
    """Make transformers' `load_adapter` on `model` refuse an adapter of ours that lacks a tensor."""
    vars(model)["_load_pretrained_model"] = _load_whole


def load_as_usual(model: nn.Module) -> None:
    vars(model).pop("_load_pretrained_model", None)


def _load_whole(model: Any, *args: Any, **kwargs: Any) -> Any:
    """`expected_keys` are the parameters of the adapter that is being loaded, and name it."""
    report, *rest = type(model)._load_pretrained_model(model, *args, **kwargs)
    names = {match[1] for key in kwargs.get("expected_keys") or () if (match := _ADAPTER_NAME.search(key))}
    if missing := [key for key in report.missing_keys if not names.isdisjoint(key.split("."))]:
        raise InputError(f"The adapter lacks {len(missing)} of its tensors, such as {min(missing)}.")
    return report, *rest


def enable_checkpointing(model: Any) -> None:
    """Switch on gradient checkpointing, which the supported releases of transformers name in two ways."""
    enable = getattr(model, "activation_checkpointing_enable", None) or model.gradient_checkpointing_enable
    enable({"use_reentrant": False})


class SiteConfig:
    """One attention module's view of its config, which names another attention function.

    Changing the config itself would reach other models that share it, and would stop transformers
    from building the masks that the real attention function needs.
    """

    def __init__(self, original: Any, function: str, site: int) -> None:
        self.original = original
        self.site = site
        self._attn_implementation = function

    def __getattr__(self, name: str) -> Any:
        if name == "original" or name.startswith("__"):  # copy and pickle ask before __init__ has run
            raise AttributeError(name)
        return getattr(self.original, name)


def attention_implementation(config: Any) -> str:
    """The attention back end that the model was loaded with, such as `sdpa`."""
    original = config.original if isinstance(config, SiteConfig) else config
    return original._attn_implementation or "eager"


def attention_function(module: nn.Module, implementation: str) -> Callable[..., tuple[Tensor, Any]]:
    """What `module` itself would call. Each model file has its own eager function."""
    if implementation == "eager":
        return sys.modules[type(module).forward.__module__].eager_attention_forward
    return ALL_ATTENTION_FUNCTIONS[implementation]


class _PositionalCheckpoint:
    """A layer's checkpoint function, made to pass one keyword's tensors by position.

    Reentrant checkpointing sends gradients only to positional arguments, and transformers binds
    a layer's keywords with `partial` before it calls this.
    """

    def __init__(self, checkpoint: Callable[..., Any], keyword: str) -> None:
        self.checkpoint = checkpoint
        self.keyword = keyword
        self.by_position: tuple[str, ...] = (keyword, *getattr(checkpoint, "by_position", ()))

    def __call__(self, layer: partial[Any], *args: Any, **kwargs: Any) -> Any:
        tensors = layer.keywords.get(self.keyword)
        if not tensors:
            return self.checkpoint(layer, *args, **kwargs)

        def run(*inputs: Any, **keywords: Any) -> Any:
            return layer(*inputs[: len(args)], **{**keywords, self.keyword: inputs[len(args) :]})

        return self.checkpoint(partial(run, **layer.keywords), *args, *tensors, **kwargs)


def checkpoint_keyword(stack: nn.Module, keyword: str) -> None:
    """Let gradients reach the tuple of tensors that `stack` hands to its checkpointed layers as `keyword`."""
    for module in stack.modules():
        checkpoint = vars(module).get("_gradient_checkpointing_func")
        if checkpoint is not None and keyword not in getattr(checkpoint, "by_position", ()):
            vars(module)["_gradient_checkpointing_func"] = _PositionalCheckpoint(checkpoint, keyword)


def name_arguments(model: nn.Module, names: tuple[str, ...], prompts: Prompts | None = None) -> None:
    """Put `names` into the signature of `model.forward`, which already takes any keyword.

    Trainer drops the columns that it does not find there, and `generate` rejects such arguments. The
    model gets a subclass, since a `forward` set on the instance would stay bound to it in every replica.
    `prompts` rewrites the keyword arguments of `generate`.
    """
    original: Any = type(model)
    model.__class__ = _naming(original, names, prompts)
    _update_dispatched(model)


def unname_arguments(model: nn.Module) -> None:
    model.__class__ = type(model).__mro__[1]
    _update_dispatched(model)


def _update_dispatched(model: nn.Module) -> None:
    """With a device map, accelerate has put a `forward` on the instance, which hides that of the class."""
    if isinstance(forward := vars(model).get("forward"), partial):
        vars(forward)["__signature__"] = inspect.signature(partial(type(model).forward, model))


@cache
def _naming(original: Any, names: tuple[str, ...], prompts: Prompts | None) -> Any:
    @wraps(original.forward)
    def forward(self: nn.Module, *args: Any, **kwargs: Any) -> Any:
        return original.forward(self, *args, **kwargs)

    def reduce(self: nn.Module, protocol: int) -> tuple[Any, ...]:
        return _blank, (original, names, prompts), self.__getstate__()

    signature = inspect.signature(original.forward)
    *own, rest = signature.parameters.values()
    added = [inspect.Parameter(name, inspect.Parameter.KEYWORD_ONLY, default=None) for name in names]
    forward.__signature__ = signature.replace(parameters=[*own, *added, rest])  # type: ignore[attr-defined]
    # transformers and peft look a class up by its name and module.
    members = {"forward": forward, "__reduce_ex__": reduce, "__module__": original.__module__}
    if prompts is not None:

        @wraps(original.generate)
        def generate(self: nn.Module, *args: Any, **kwargs: Any) -> Any:
            if args and kwargs.get("labels") is not None:
                args, kwargs = args[1:], {**kwargs, "input_ids": args[0]}
            return original.generate(self, *args, **prompts(kwargs))

        members["generate"] = generate
    return type(original)(original.__name__, (original,), members)


def _blank(*recipe: Any) -> Any:
    return object.__new__(_naming(*recipe))
