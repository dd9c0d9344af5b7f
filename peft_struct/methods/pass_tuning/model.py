"""Pass-Tuning's tuner: one of the two graph encoders, and LoRA beside it if asked for."""

from typing import Any

from peft.tuners.tuners_utils import BaseTunerLayer
from torch import nn

from peft_struct.backbones.layout import ModelLayout
from peft_struct.errors import InputError
from peft_struct.methods.pass_tuning.batch_graphs import Readers
from peft_struct.methods.pass_tuning.config import PassTuningConfig
from peft_struct.methods.pass_tuning.input_encoder import InputEncoder
from peft_struct.methods.pass_tuning.input_layer import InputGraphLayer, input_sites
from peft_struct.methods.pass_tuning.low_rank import LowRankLinear, add_low_rank, require_plain_layers
from peft_struct.methods.pass_tuning.message_passing import edge_backend
from peft_struct.methods.pass_tuning.prefix_encoder import GraphPrefix
from peft_struct.methods.prefixing.layer import PrefixLayer
from peft_struct.methods.prefixing.tuner import PrefixTuner, prefix_width


def graph_encoder(config: PassTuningConfig, model: Any) -> nn.Module:
    """All that an adapter with `config` trains, but for LoRA and the task head."""
    layout, width = ModelLayout(model), model.get_input_embeddings().weight.shape[1]
    if config.graph == "input":
        if model.config.model_type in ("deepseek_v4", "mobilebert"):
            raise layout.unfit("its layers and their attention read states of different shapes")
        return InputEncoder(config, len(input_sites(layout)), layout.width, width)
    return GraphPrefix(config, len(layout.sites), prefix_width(layout), width)


class PassTuningModel(PrefixTuner):
    tuner_layer_cls = BaseTunerLayer

    def prefix_encoder(self, config: PassTuningConfig, sites: int, width: int) -> nn.Module:
        return graph_encoder(config, self.model)

    def adapt(self, config: PassTuningConfig, name: str, path: str) -> None:
        # Fail now, rather than at the first batch or with half an adapter in place.
        edge_backend(config.graph_backend, self.model.get_input_embeddings().weight.device)
        if config.lora_rank:
            require_plain_layers(self.model)
        if config.graph == "input":
            encoder, readers = graph_encoder(config, self.model), Readers(self.model)
            if config.language and not config.is_saved:
                readers.of(config.language)
            layer = InputGraphLayer.of(self.model) or InputGraphLayer(self.model, readers, config.language)
            layer.add(name, encoder)
        else:
            super().adapt(config, name, path)
            self._share_exemplar(config, name)
        if config.lora_rank:
            add_low_rank(self.model, name, config.lora_rank)

    def _share_exemplar(self, config: PassTuningConfig, name: str) -> None:
        """An adapter made from another's config starts from its exemplar.

        Copying the parameters then copies the adapter, as trl does to make DPO's reference.
        """
        layer: Any = PrefixLayer.of(self.model)
        adapters = layer.peft_struct_adapters
        unfrozen = {**config.to_dict(), "inference_mode": None}
        alike = [
            other
            for other in adapters
            if other != name and {**adapters[other].config.to_dict(), "inference_mode": None} == unfrozen
        ]
        if alike:
            twin = max(
                alike, key=lambda other: (adapters[other].config is config, other in layer.active_adapters)
            )
            for key, buffer in adapters[twin].named_buffers():
                adapters[name].get_buffer(key).copy_(buffer)

    def delete_adapter(self, adapter_name: str) -> None:
        active = [name for name in self.active_adapters if name != adapter_name]
        super().delete_adapter(adapter_name)
        # Adapters with other settings live in other layers, each of which picked a successor of its own.
        successors = active or list(self.peft_config)[:1]
        if any(layer.active_adapters != successors for layer in self._layers(BaseTunerLayer)):
            self.set_adapter(successors)

    def merge_adapter(self, adapter_names: list[str] | None = None, safe_merge: bool = False) -> None:
        """Fold LoRA into the backbone's weights, which makes generation faster. The graph network stays."""
        if not any(self.peft_config[name].lora_rank for name in adapter_names or self.active_adapters):
            raise InputError("This adapter has no LoRA part, and a graph network cannot be merged.")
        for layer in self._layers(LowRankLinear):
            layer.merge(safe_merge=safe_merge, adapter_names=adapter_names)

    def unmerge_adapter(self) -> None:
        for layer in self._layers(LowRankLinear):
            layer.unmerge()

    def unload(self) -> nn.Module:
        for layer in self._layers(LowRankLinear):
            if layer.merged:
                layer.unmerge()
        return super().unload()

    def _layers(self, kind: type[BaseTunerLayer]) -> list[BaseTunerLayer]:
        return [module for module in self.model.modules() if isinstance(module, kind)]
