"""An adapter layer that wraps no module, and acts through forward pre-hooks."""

from collections.abc import Callable
from contextvars import ContextVar
from typing import Any, ClassVar, Self

import torch
from torch import Tensor, nn
from torch.utils.hooks import RemovableHandle

from peft_struct.backbones.layout import ModelLayout
from peft_struct.methods.tuner import AdapterLayer
from peft_struct.methods.upstream import wrap_forward

# In these architectures a layer does not hand its keywords on to its attention, so that is done for it.
_RELAYED = ("nemotron", "stablelm")
_KEYWORDS: ContextVar[dict[str, Any] | None] = ContextVar("keywords", default=None)


class HookedLayer(AdapterLayer):
    """A model has at most one of each kind, as a child of its trunk.

    What it computes travels down as a keyword argument and rests on no module, so threads and replicas
    can share it.
    """

    attribute: ClassVar[str]  # its name in the trunk, and so in saved adapters
    placement: Tensor

    def __init__(self, model: Any) -> None:
        super().__init__()
        self.hooks: list[RemovableHandle] = []
        self.trunk_hooks: list[Callable[..., Any]] = []
        layout = ModelLayout(model)
        if model.config.model_type == "falcon":
            raise layout.unfit("it hands no keyword arguments to its layers")
        trunk = model.get_submodule(layout.trunk)
        # This empty tensor follows the backbone from device to device.
        placement = torch.empty(0, device=next(trunk.parameters()).device)
        self.register_buffer("placement", placement, persistent=False)
        trunk.add_module(self.attribute, self.train(trunk.training))
        if trunk is model and not model.can_generate():
            wrap_forward(model, _with_hooks, None)
        if model.config.model_type in _RELAYED:
            for path in layout.layers(layout.trunk):
                wrap_forward(model.get_submodule(path), _keep_keywords, None)
            for path in layout.sites:
                self.hook(model.get_submodule(path), _restore_keywords)

    @classmethod
    def of(cls, model: nn.Module) -> Self | None:
        return next((module for module in model.modules() if isinstance(module, cls)), None)

    @property
    def backbone_device(self) -> torch.device:
        return self.placement.device

    def hook(self, module: nn.Module, function: Callable[..., Any]) -> None:
        self.hooks.append(module.register_forward_pre_hook(function, with_kwargs=True))
        if getattr(module, self.attribute, None) is self:
            self.trunk_hooks.append(function)

    def detach(self, model: nn.Module) -> None:
        """Leave `model` as it was before this layer was made."""
        for hook in self.hooks:
            hook.remove()
        delattr(model.get_submodule(ModelLayout(model).trunk), self.attribute)


def _with_hooks(trunk: nn.Module, forward: Callable[..., Any], *args: Any, **kwargs: Any) -> Any:
    """sentence-transformers calls `forward` itself, past the hooks. Running them twice changes nothing."""
    for layer in trunk.children():
        for hook in layer.trunk_hooks if isinstance(layer, HookedLayer) else ():
            args, kwargs = hook(trunk, args, kwargs)
    return forward(*args, **kwargs)


def _keep_keywords(layer: nn.Module, forward: Callable[..., Any], *args: Any, **kwargs: Any) -> Any:
    token = _KEYWORDS.set({name: value for name, value in kwargs.items() if name.startswith("peft_struct_")})
    try:
        return forward(*args, **kwargs)
    finally:
        _KEYWORDS.reset(token)


def _restore_keywords(site: nn.Module, args: Any, kwargs: dict[str, Any]) -> tuple[Any, dict[str, Any]]:
    return args, (_KEYWORDS.get() or {}) | kwargs
