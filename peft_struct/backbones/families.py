"""Where things are in each family of transformers models: stacks, attention, outputs and heads."""

import re
from dataclasses import dataclass

from torch import nn

from peft_struct.errors import InputError


@dataclass(frozen=True)
class Family:
    """The names that a group of architectures shares."""

    architectures: tuple[str, ...]  # what their class names start with
    stacks: tuple[str, ...]  # how the names of the classes that hold the layers end
    attention: tuple[str, ...]  # likewise for the classes that call the attention function
    key: str  # an attention module's key projection
    outputs: str  # matches the path of each linear layer that ends a sublayer

    def is_a(self, module: nn.Module, endings: tuple[str, ...]) -> bool:
        names = {start + ending for start in self.architectures for ending in endings}
        return any(cls.__name__ in names for cls in type(module).__mro__)


FAMILIES = (
    Family(("T5",), ("Stack",), ("Attention",), "k", r"\.(o|wo)$"),
    Family(
        ("Bart", "PLBart", "MBart"), ("Encoder", "Decoder"), ("Attention",), "k_proj", r"\.(out_proj|fc2)$"
    ),
    Family(("Roberta", "XLMRoberta", "Bert"), ("Model",), ("SelfAttention",), "key", r"\.output\.dense$"),
    Family(
        ("Llama", "Mistral", "Qwen2", "Qwen3"), ("Model",), ("Attention",), "k_proj", r"\.(o_proj|down_proj)$"
    ),
)
_CROSS_ATTENTION = (".EncDecAttention", ".encoder_attn", ".crossattention.self")
_HEADS = ("classification_head", "classifier", "score")


def head_modules(model: nn.Module) -> list[str]:
    """The submodules that a task adds to the backbone. They start untrained, so every method trains them."""
    children = dict(model.named_children())
    return [name for name in _HEADS if name in children] + list(getattr(model, "fresh_modules", ()))


def require_in_memory(model: nn.Module) -> None:
    """Refuse offloaded weights: gradients cannot pass them, and new ones would be left without a device."""
    if getattr(model, "hf_device_map", None) and any(parameter.is_meta for parameter in model.parameters()):
        raise InputError(
            "This device_map offloads weights to the CPU or the disk, and such a model cannot be tuned. "
            "Load it onto devices that hold it whole, if need be with dtype=torch.bfloat16."
        )


def require_tunable(model: nn.Module) -> None:
    """Refuse a model on which an adapter could not be trained, or not be loaded again."""
    require_in_memory(model)
    if any("_orig_mod" in path for path, _ in model.named_modules()):
        raise InputError(
            "An adapter made on a compiled model could never be loaded. "
            "Add the adapter first, and call torch.compile on the result."
        )


class ModelLayout:
    """A model's backbone, as paths from the model. Paths still hold once adapters wrap its layers."""

    def __init__(self, model: nn.Module) -> None:
        heads = tuple(f"{name}." for name in head_modules(model))
        self._modules = {
            path: module for path, module in model.named_modules() if not f"{path}.".startswith(heads)
        }
        for family in FAMILIES:
            self.family = family
            self.stacks = [
                path for path, module in self._modules.items() if family.is_a(module, family.stacks)
            ]
            if self.stacks:
                break
        else:
            supported = ", ".join(name for family in FAMILIES for name in family.architectures)
            raise InputError(
                f"{type(model).__name__} is not supported. Supported architectures: {supported}."
            )
        self.sites = [path for path, module in self._modules.items() if family.is_a(module, family.attention)]

    @property
    def trunk(self) -> str:
        """The smallest module that holds every stack."""
        if len(self.stacks) == 1:
            return self.stacks[0]
        parts = zip(*(path.split(".") for path in self.stacks), strict=False)
        shared = []
        for names in parts:
            if len(set(names)) > 1:
                break
            shared.append(names[0])
        return ".".join(shared)

    @property
    def source_sites(self) -> list[str]:
        """The sites whose keys and values come from the source: all but a second stack's self-attention."""
        decoder = tuple(f"{path}." for path in self.stacks[1:])
        return [
            path for path in self.sites if not path.startswith(decoder) or path.endswith(_CROSS_ATTENTION)
        ]

    @property
    def first_layer(self) -> str:
        """The transformer layer that receives the source's embeddings."""
        return self.layers(self.stacks[0])[0]

    def layers(self, stack: str) -> list[str]:
        """The transformer layers of one of `stacks`, in order."""
        sites = (path for path in self.sites if path.startswith(f"{stack}." if stack else ""))
        return list(dict.fromkeys(re.sub(r"(\.\d+)\..*", r"\1", path) for path in sites))

    @property
    def key_width(self) -> int:
        """Key heads times head size. With grouped queries or T5's `d_kv` that is not the model's width."""
        return int(getattr(self._modules[self.sites[0]], self.family.key).out_features)

    def linear_layers(self) -> list[str]:
        """Every linear layer inside a transformer layer."""
        return [path for path in self._of_type("Linear") if re.search(r"\.\d+\.", path)]

    def sublayer_outputs(self) -> list[str]:
        """The last linear layer of each attention and feed-forward sublayer."""
        return [path for path in self.linear_layers() if re.search(self.family.outputs, path)]

    def norms(self) -> list[str]:
        """Every layer norm and RMS norm in the stacks."""
        return self._of_type("Norm")

    def _of_type(self, ending: str) -> list[str]:
        stacks = tuple(f"{path}." if path else "" for path in self.stacks)
        return [
            path.removesuffix(".base_layer")
            for path, module in self._modules.items()
            if path.startswith(stacks)
            and any(cls.__name__.endswith(ending) for cls in type(module).__mro__)
            and self._is_backbone(path)
        ]

    def _is_backbone(self, path: str) -> bool:
        """False for a peft layer and for all that it holds but the layer it wraps."""
        while path:
            if hasattr(self._modules[path], "adapter_layer_names"):
                return False
            path = path.removesuffix(".base_layer").rpartition(".")[0]
        return True
