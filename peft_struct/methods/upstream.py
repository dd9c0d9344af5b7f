"""Every use of a private part of peft, transformers or torch, other than the tuner hooks in `tuner.py`."""

import inspect
import platform
import re
import sys
from collections.abc import Callable
from functools import cache, partial, wraps
from typing import Any

import torch
from peft import mapping
from peft.tuners.tuners_utils import BaseTunerLayer
from torch import Tensor, nn
from transformers.modeling_utils import ALL_ATTENTION_FUNCTIONS

from peft_struct.errors import InputError

_ADAPTER_NAME = re.compile(r"peft_struct_adapters\.([^.]+)\.")
Prompts = Callable[[Any, dict[str, Any]], dict[str, Any]]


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

    def __init__(self, config: Any, function: str, site: int | None) -> None:
        self.original: Any = config.original if isinstance(config, SiteConfig) else config
        self.site = site  # the module's place among the prefixes, if it has one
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
    `prompts`, given the model, rewrites the keyword arguments of `generate`.
    """
    original: Any = type(model)
    model.__class__ = _naming(original, names, prompts)
    _update_dispatched(model)


def unname_arguments(model: nn.Module) -> None:
    named = next(cls for cls in type(model).__mro__ if "names_arguments" in vars(cls))
    model.__class__ = named.__mro__[1]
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

    signature = inspect.signature(original.forward)
    *own, rest = signature.parameters.values()
    added = [inspect.Parameter(name, inspect.Parameter.KEYWORD_ONLY, default=None) for name in names]
    forward.__signature__ = signature.replace(parameters=[*own, *added, rest])  # type: ignore[attr-defined]
    members = {"forward": forward, "names_arguments": True}
    if prompts is not None:

        @wraps(original.generate)
        def generate(self: nn.Module, inputs: Tensor | None = None, *args: Any, **kwargs: Any) -> Any:
            given = {} if inputs is None else {"input_ids": inputs}
            kwargs = prompts(self, kwargs | given)
            return original.generate(self, kwargs.pop("input_ids", None), *args, **kwargs)

        members["generate"] = generate
    return _subclass(original, members, (_naming, names, prompts))


def wrap_forward(module: nn.Module, wrapper: Callable[..., Any], training: bool | None = True) -> None:
    """Make `module` run `wrapper(module, its own forward, *args, **kwargs)` while its mode is `training`.

    None is either mode. Unlike a pair of hooks, a wrapper can hold a context. A second call changes nothing.
    """
    if wrapper not in getattr(module, "forward_wrappers", ()):
        original: Any = type(module)
        module.__class__ = _wrapping(original, wrapper, training)


@cache
def _wrapping(original: Any, wrapper: Callable[..., Any], training: bool | None) -> Any:
    @wraps(original.forward)
    def forward(self: nn.Module, *args: Any, **kwargs: Any) -> Any:
        if training is not None and (self.training != training or torch.compiler.is_compiling()):
            return original.forward(self, *args, **kwargs)
        return wrapper(self, partial(original.forward, self), *args, **kwargs)

    wrappers = (*getattr(original, "forward_wrappers", ()), wrapper)
    return _subclass(
        original, {"forward": forward, "forward_wrappers": wrappers}, (_wrapping, wrapper, training)
    )


def by_name(module: nn.Module, args: tuple[Any, ...], kwargs: dict[str, Any]) -> dict[str, Any]:
    """The arguments of a call of `module`, all as keywords."""
    return dict(zip(_parameters(type(module).forward)[1:], args, strict=False)) | kwargs


@cache
def _parameters(function: Callable[..., Any]) -> list[str]:
    return list(inspect.signature(function).parameters)


def _subclass(original: Any, members: dict[str, Any], recipe: tuple[Any, ...]) -> Any:
    """`recipe` is the function that makes this class, and its arguments after `original`."""
    recipes = (*getattr(original, "class_recipes", ()), recipe)

    def reduce(self: nn.Module, protocol: int) -> tuple[Any, ...]:
        return _blank, (type(self).__mro__[len(recipes)], recipes), self.__getstate__()

    # transformers and peft look a class up by its name and module.
    members |= {"__reduce_ex__": reduce, "__module__": original.__module__, "class_recipes": recipes}
    return type(original)(original.__name__, (original,), members)


def _blank(cls: Any, recipes: tuple[tuple[Any, ...], ...]) -> Any:
    for make, *arguments in recipes:
        cls = make(cls, *arguments)
    return object.__new__(cls)


def plain_greedy(model: Any, *args: Any, **kwargs: Any) -> Any:
    """The loop that `generate` would have run without `custom_generate`."""
    return model._sample(*args, **kwargs)


def peft_reads_rows(model: Any) -> bool:
    """Whether peft is adding a prompt to each row of `generate`, or giving the rows adapters of their own."""
    owner = getattr(model.prepare_inputs_for_generation, "__self__", None)
    layers = (each for each in model.modules() if isinstance(each, BaseTunerLayer))
    return getattr(getattr(owner, "active_peft_config", None), "is_prompt_learning", False) or bool(
        getattr(next(layers, None), "_forward_pre_hooks", None)
    )


def has_blocked_products(dtype: torch.dtype) -> bool:
    if not torch.backends.mkldnn.is_available() or platform.machine().lower() not in ("x86_64", "amd64"):
        return False
    return dtype == torch.float32 or (
        dtype == torch.bfloat16 and torch.ops.mkldnn._is_mkldnn_bf16_supported()
    )


def blocked_weight(weight: Tensor) -> Tensor:
    """A linear layer's weight (out, in) in oneDNN's own layout, as torch's compiler stores it."""
    return torch.ops.mkldnn._reorder_linear_weight(weight, None)


def blocked_product(inputs: Tensor, blocks: Tensor, bias: Tensor | None) -> Tensor:
    """`linear` by oneDNN, which also takes a plain weight. It has no backward pass."""
    return torch.ops.mkldnn._linear_pointwise(inputs, blocks, bias, "none", [], "")


def has_int8_products() -> bool:
    """Without these instructions, oneDNN's sums of two products of bytes can saturate."""
    return any(map(torch.cpu.get_capabilities().get, ("avx512_vnni", "avx_vnni")))


def int8_blocks(weight: Tensor, scales: Tensor) -> tuple[Tensor, ...]:
    """For `int8_product`. `weight` is (out, in) in int8, and `scales` (out,) in float32."""
    return torch.ops.onednn.qlinear_prepack(weight, None), scales, torch.zeros_like(scales, dtype=torch.long)


def int8_product(inputs: Tensor, blocks: tuple[Tensor, ...], dtype: torch.dtype) -> Tensor:
    """`linear` of int8 `inputs`, which it overwrites: oneDNN is fast only for unsigned ones."""
    unsigned = inputs.view(torch.uint8).bitwise_xor_(128)
    return torch.ops.onednn.qlinear_pointwise(
        unsigned, 1.0, 128, *blocks, None, 1.0, 0, dtype, "none", [], ""
    )


def require_later(condition: Tensor, message: str) -> None:
    """Raise a `RuntimeError` unless `condition` holds. A GPU is not waited for, and raises later."""
    torch._assert_async(condition.cpu() if condition.is_mps else condition, message)


def is_watched(layer: nn.Module) -> bool:
    """Whether a hook reads the output of `layer` or of a part of it."""
    return any(each._forward_hooks for each in layer.modules())


def is_callers(cache: Any) -> bool:
    """Whether this cache was given to `generate`, whose caller then expects it filled."""
    return getattr(cache, "_is_user_defined", False)
