"""The tuner of a method that makes prefixes."""

from abc import abstractmethod
from typing import Any

from torch import nn

from peft_struct.backbones.layout import ModelLayout
from peft_struct.methods.hooked import HookedLayer
from peft_struct.methods.prefixing.attention import require_support
from peft_struct.methods.prefixing.layer import PrefixLayer
from peft_struct.methods.tuner import Tuner


def prefix_width(layout: ModelLayout) -> int:
    if (width := layout.key_width) is None:
        raise layout.unfit("a prefix needs keys of one width, and its layers do not show that")
    return width


class PrefixTuner(Tuner):
    """A method that differs from its kin only in how it computes the prefixes."""

    @abstractmethod
    def prefix_encoder(self, config: Any, sites: int, width: int) -> nn.Module:
        """A new adapter for `PrefixLayer`."""

    def targets(self, layout: ModelLayout) -> list[str]:
        return layout.sites[:1]  # one layer serves all sites, so one call to `adapt` is enough

    def adapt(self, config: Any, name: str, path: str) -> None:
        layout = ModelLayout(self.model)
        for site in layout.sites:
            require_support(self.model.get_submodule(site))
        encoder = self.prefix_encoder(config, len(layout.sites), prefix_width(layout))
        (PrefixLayer.of(self.model) or PrefixLayer(self.model)).add(name, encoder)

    def unload(self) -> nn.Module:
        while layer := HookedLayer.of(self.model):
            layer.detach(self.model)
        return super().unload()
