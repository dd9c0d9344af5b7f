"""An adapter layer that wraps no module, and acts through forward pre-hooks."""

from collections.abc import Callable
from typing import Any, ClassVar, Self

import torch
from torch import Tensor, nn
from torch.utils.hooks import RemovableHandle

from peft_struct.backbones.layout import ModelLayout
from peft_struct.methods.tuner import AdapterLayer


class HookedLayer(AdapterLayer):
    """A model has at most one of each kind, as a child of its trunk.

    What it computes travels down as a keyword argument and rests on no module, so threads and replicas
    can share it.
    """

    attribute: ClassVar[str]  # its name in the trunk, and so in saved adapters
    placement: Tensor

    def __init__(self, model: nn.Module) -> None:
        super().__init__()
        self.hooks: list[RemovableHandle] = []
        trunk = model.get_submodule(ModelLayout(model).trunk)
        # This empty tensor follows the backbone from device to device.
        placement = torch.empty(0, device=next(trunk.parameters()).device)
        self.register_buffer("placement", placement, persistent=False)
        trunk.add_module(self.attribute, self.train(trunk.training))

    @classmethod
    def of(cls, model: nn.Module) -> Self | None:
        return next((module for module in model.modules() if isinstance(module, cls)), None)

    @property
    def backbone_device(self) -> torch.device:
        return self.placement.device

    def hook(self, module: nn.Module, function: Callable[..., Any]) -> None:
        self.hooks.append(module.register_forward_pre_hook(function, with_kwargs=True))

    def detach(self, model: nn.Module) -> None:
        """Leave `model` as it was before this layer was made."""
        for hook in self.hooks:
            hook.remove()
        delattr(model.get_submodule(ModelLayout(model).trunk), self.attribute)
