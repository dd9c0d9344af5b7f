"""The tuner and the layer that our methods build on: peft's subclass hooks, filled in once."""

import re
from abc import abstractmethod
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any, ClassVar

import torch
from peft.tuners.tuners_utils import BaseTuner, BaseTunerLayer
from torch import Tensor, nn

from peft_struct.backbones.layout import ModelLayout, head_modules, require_tunable
from peft_struct.errors import InputError
from peft_struct.methods.upstream import load_as_usual, load_strictly

_ADAPTERS = "peft_struct_adapters"


class AdapterLayer(nn.Module, BaseTunerLayer):
    """Holds one module for each adapter's name."""

    adapter_layer_names = (_ADAPTERS,)
    get_base_layer: Callable[[], Any]
    active_adapters: list[str]

    def __init__(self) -> None:
        super().__init__()
        self.peft_struct_adapters = nn.ModuleDict()

    @property
    def backbone_device(self) -> torch.device:
        return next(self.get_base_layer().parameters()).device

    def add(self, name: str, adapter: nn.Module) -> None:
        self.peft_struct_adapters[name] = adapter
        self._move_adapter_to_device_of_base_layer(name)

    def applied(self) -> list[nn.Module]:
        """The adapters that the next forward pass uses."""
        names = [] if self.disable_adapters else self.active_adapters
        return [self.peft_struct_adapters[name] for name in names if name in self.peft_struct_adapters]

    def _move_adapter_to_device_of_base_layer(self, adapter_name: str, device: Any = None) -> None:
        # peft would also round the adapter to the backbone's dtype.
        if adapter_name in self.peft_struct_adapters:
            adapter = self.peft_struct_adapters[adapter_name]
            if not any(parameter.is_meta for parameter in adapter.parameters()):
                adapter.to(device or self.backbone_device)


class WrappingLayer(AdapterLayer):
    """Adds each active adapter's function of a layer's output to that output."""

    def __init__(self, base_layer: nn.Module) -> None:
        super().__init__()
        self.base_layer = base_layer
        # Some models read these from a linear layer.
        self.__dict__.update(
            {name: size for name, size in vars(base_layer).items() if name.endswith("_features")}
        )

    def forward(self, *args: Any, **kwargs: Any) -> Tensor:
        output = self.base_layer(*args, **kwargs)
        for adapter in self.applied():
            output = output + adapter(output).to(output.dtype)
        return output


class Tuner(BaseTuner):
    """Finds a method's modules from the model's layout, trains the task head, and loads strictly."""

    prefix = "peft_struct_"
    tuner_layer_cls: ClassVar[type[BaseTunerLayer]] = AdapterLayer

    @abstractmethod
    def targets(self, layout: ModelLayout) -> list[str]:
        """Paths of the modules to call `adapt` on."""

    @abstractmethod
    def adapt(self, config: Any, name: str, path: str) -> None:
        """Add the adapter `name` at the module `path`."""

    def wrap(self, path: str) -> AdapterLayer:
        """The adapter layer at `path`, put around the module there unless an earlier adapter did so."""
        layer = self.model.get_submodule(path)
        if not isinstance(layer, self.tuner_layer_cls):
            layer = self.tuner_layer_cls(layer).train(layer.training)
            self.model.set_submodule(path, layer)
        return layer

    def _prepare_adapter_config(self, peft_config: Any, model_config: dict[str, Any]) -> Any:
        require_tunable(self.model)
        peft_config.agree_with(self.model)
        saved = dict.fromkeys([*(peft_config.modules_to_save or ()), *head_modules(self.model)])
        peft_config.modules_to_save = list(saved) or None
        return peft_config

    def _prepare_model(self, peft_config: Any, model: nn.Module) -> None:
        self._targets = set(self.targets(ModelLayout(model)))
        load_strictly(model)

    def unload(self) -> nn.Module:
        load_as_usual(self.model)
        return super().unload()

    def _check_target_module_exists(self, peft_config: Any, key: str) -> bool:
        return key in self._targets

    def _create_and_replace(self, config: Any, name: str, *modules: Any, current_key: str) -> None:
        self.adapt(config, name, current_key)

    def _check_merge_allowed(self) -> None:
        raise InputError("This kind of adapter cannot be merged into the model. Keep it as an adapter.")

    @contextmanager
    def _enable_peft_forward_hooks(self, *args: Any, **kwargs: Any) -> Iterator[None]:
        if kwargs.get("adapter_names") is not None:  # peft would drop the argument without a word
            raise InputError("adapter_names is not supported: choose a batch's adapter with set_adapter().")
        yield

    @classmethod
    def _remove_adapter_name_from_key(cls, key: str, adapter_name: str) -> str:
        # peft looks for the name only in a key's last two parts.
        return cls._own(adapter_name).sub(r"\1.", key)

    @classmethod
    def _own(cls, adapter_name: str) -> re.Pattern[str]:
        """Finds the adapter's name in the keys of its tensors."""
        return re.compile(rf"({cls.prefix}\w+)\.{re.escape(adapter_name)}\.")

    @classmethod
    def _remap_adapter_state_dict_for_load(
        cls, model: nn.Module, config: Any, adapter_name: str, state_dict: dict[str, Tensor]
    ) -> dict[str, Tensor]:
        # peft only warns of tensors that it could not place, and leaves random ones in their stead.
        loaded = super()._remap_adapter_state_dict_for_load(model, config, adapter_name, state_dict)
        own = cls._own(adapter_name)
        expected = {key: value for key, value in model.state_dict().items() if own.search(key)}
        unfit = expected.keys() ^ {key for key in loaded if cls.prefix in key} or {
            key for key, value in expected.items() if value.shape != loaded[key].shape
        }
        if unfit:
            raise InputError(
                f"The adapter does not fit this model: {len(unfit)} tensors are missing, left over or of "
                f"another shape, such as {min(unfit)}. Use the backbone and task type it was trained on."
            )
        return loaded
