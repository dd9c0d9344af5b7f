"""Attaching a prefix layer to a model, and taking it off again."""

from abc import abstractmethod
from typing import Any

from torch import nn

from peft_struct.backbones.families import Anatomy
from peft_struct.methods.prefixing.attention import redirect, require_support, restore
from peft_struct.methods.prefixing.layer import PrefixLayer
from peft_struct.methods.tuner import Tuner

_LAYER = "attention_prefix"


def prefix_layer(model: nn.Module) -> PrefixLayer | None:
    """The prefix layer inside `model`, if it has one."""
    return next((module for module in model.modules() if isinstance(module, PrefixLayer)), None)


class PrefixTuner(Tuner):
    """A method that differs from its kin only in how it computes the prefixes."""

    tuner_layer_cls = PrefixLayer

    @abstractmethod
    def prefix_encoder(self, config: Any, sites: int, width: int) -> nn.Module:
        """A new adapter for `PrefixLayer`."""

    def targets(self, anatomy: Anatomy) -> list[str]:
        for path in anatomy.sites:
            require_support(self.model.get_submodule(path))
        return anatomy.sites[:1]  # one layer serves all sites, so one call to `adapt` is enough

    def adapt(self, config: Any, name: str, path: str) -> None:
        anatomy = Anatomy(self.model)
        encoder = self.prefix_encoder(config, len(anatomy.sites), anatomy.key_width)
        (prefix_layer(self.model) or self._attach(anatomy)).add(name, encoder)

    def _attach(self, anatomy: Anatomy) -> PrefixLayer:
        trunk = self.model.get_submodule(anatomy.trunk)
        layer = PrefixLayer(next(trunk.parameters()).device).train(trunk.training)
        trunk.add_module(_LAYER, layer)
        layer.hooks = [
            self.model.get_submodule(path).register_forward_pre_hook(layer.supply, with_kwargs=True)
            for path in dict.fromkeys([anatomy.trunk, *anatomy.stacks])
        ]
        for site, path in enumerate(anatomy.sites):
            redirect(self.model.get_submodule(path), site)
        return layer

    def unload(self) -> nn.Module:
        layer = prefix_layer(self.model)
        if layer is not None:
            anatomy = Anatomy(self.model)
            for hook in layer.hooks:
                hook.remove()
            for path in anatomy.sites:
                restore(self.model.get_submodule(path))
            delattr(self.model.get_submodule(anatomy.trunk), _LAYER)
        return super().unload()
