"""Where things are in a transformers model: its heads, linear layers, stacks and attention."""

import inspect
import re
from functools import cache
from os.path import commonprefix
from typing import Any

from torch import nn
from transformers import PreTrainedModel
from transformers.pytorch_utils import Conv1D

from peft_struct.errors import InputError

# The few things that a model's structure does not show, by the names that transformers gives them.
_HEADS = ("classification_head", "classifier", "score")
_KEYS = ("k", "k_proj", "key", "k_lin", "key_proj")
_CROSS_ATTENTION = re.compile(r"\.(EncDecAttention|encoder_attn|cross_?att\w*)\b")
_SUBLAYER_OUTPUT = re.compile(
    r"\.(o|wo|Wo|w2|o_proj|out_proj|c_proj|down_proj|fc2|fc_out|out_lin|lin2|dense_4h_to_h|ffn_output"
    r"|output_linear|(?<!intermediate\.)dense)$"
)
# An adapter cannot train these: their model reads the weight itself, or takes only a choice from them.
_UNADAPTABLE = re.compile(r"\.(mixer|mamba)\.(out_proj|dt_proj)$|\.(router|gate|o_a_proj)$|\.indexer\.")


def head_modules(model: Any) -> list[str]:
    """The submodules that a task adds to the backbone. They start untrained, so every method trains them."""
    children = dict(model.named_children())
    heads = [name for name in _HEADS if name in children]
    if type(model).__name__.endswith("ForSequenceClassification"):  # such as DistilBERT's `pre_classifier`
        heads += [
            name for name, child in children.items() if child is not model.base_model and _has_weights(child)
        ]
    return list(dict.fromkeys([*heads, *getattr(model, "fresh_modules", ())]))


def _has_weights(module: nn.Module) -> bool:
    return next(module.parameters(), None) is not None


def linear_layers(model: nn.Module) -> list[str]:
    """Every linear layer inside a numbered layer of the backbone, in any architecture."""
    return [
        path
        for path, module in _backbone_modules(model).items()
        if isinstance(module, nn.Linear | Conv1D)
        and re.search(r"\.\d+\.", path)
        and not _UNADAPTABLE.search(path)
    ]


def features(layer: Any) -> tuple[int, int]:
    """A linear layer's input and output width, whatever wraps it."""
    layer = getattr(layer, "base_layer", layer)
    return (layer.nx, layer.nf) if isinstance(layer, Conv1D) else (layer.in_features, layer.out_features)


def _backbone_modules(model: nn.Module) -> dict[str, Any]:
    """By path, without heads and adapters. In place of a peft layer stands the layer that it wraps."""
    found, heads = {}, head_modules(model)
    waiting: list[tuple[str, Any]] = [("", model)]
    while waiting:
        path, module = waiting.pop()
        if hasattr(module, "adapter_layer_names"):
            module = getattr(module, "base_layer", None)
        if module is not None and path not in heads:
            found[path] = module
            children = [(f"{path}.{name}".lstrip("."), child) for name, child in module.named_children()]
            waiting += reversed(children)
    return found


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
    """A model's attention, as paths from the model. Paths still hold once adapters wrap its layers.

    `sites` are the modules that call an attention function, and `stacks` the encoder and the decoder that
    hold them, or the only one of the two. Raises `InputError` where there are none, or more.
    """

    def __init__(self, model: Any) -> None:
        self._model, self._modules = model, _backbone_modules(model)
        self.sites = [path for path, module in self._modules.items() if _calls_interface(module.__class__)]
        self.stacks = list(dict.fromkeys(map(self._stack_of, self.sites)))
        if not self.sites:
            raise self.unfit("its attention does not go through transformers' AttentionInterface")
        crosses = any(map(_CROSS_ATTENTION.search, self.sites))
        if len(self.stacks) == 1 and crosses and model.config.is_encoder_decoder:
            raise self.unfit("its encoder's attention does not go through transformers' AttentionInterface")
        if len(self.stacks) == 1:  # with no encoder, cross-attention never runs
            self.sites = [path for path in self.sites if not _CROSS_ATTENTION.search(path)]
        elif len(self.stacks) > 2 or not crosses:
            raise self.unfit("it is neither one stack of layers nor an encoder with a decoder")
        if not all(re.search(r"\.\d+\.", path) for path in self.sites):
            raise self.unfit("it has attention outside its layers")

    def unfit(self, reason: str) -> InputError:
        return InputError(
            f"This method cannot serve {type(self._model).__name__}: {reason}. LoRA and full tuning can."
        )

    def _stack_of(self, path: str) -> str:
        while path and not isinstance(self._modules[path], PreTrainedModel):
            path = path.rpartition(".")[0]
        return path

    @property
    def trunk(self) -> str:
        """The smallest module that holds every stack."""
        return ".".join(commonprefix([path.split(".") for path in self.stacks]))

    @property
    def source_sites(self) -> list[str]:
        """The sites whose keys and values come from the source: all but a second stack's self-attention."""
        decoder = tuple(f"{path}." for path in self.stacks[1:])
        return [path for path in self.sites if not path.startswith(decoder) or _CROSS_ATTENTION.search(path)]

    @property
    def first_layer(self) -> str:
        """The first layer in which the source is attended to."""
        return self.layers(self.stacks[0])[0]

    def layers(self, stack: str) -> list[str]:
        """The transformer layers of one of `stacks`, in order."""
        sites = (path for path in self.sites if path.startswith(f"{stack}." if stack else ""))
        return list(dict.fromkeys(re.sub(r"(\.\d+)\..*", r"\1", path) for path in sites))

    @property
    def width(self) -> int:
        """Of the hidden states. In a few models the embeddings are narrower."""
        return int(self._modules[self.stacks[0]].config.hidden_size)

    @property
    def key_width(self) -> int | None:
        """Key heads times head size, if all sites show the same. With grouped queries it is not `width`."""
        widths = set(map(self._key_width, self.sites))
        return widths.pop() if len(widths) == 1 else None

    def _key_width(self, site: str) -> int | None:
        children = (
            (name, self._modules.get(f"{site}.{name}")) for name, _ in self._modules[site].named_children()
        )
        linear = {
            name: features(child)
            for name, child in children
            if hasattr(child, "in_features") or isinstance(child, Conv1D)
        }
        if key := next((name for name in _KEYS if name in linear), None):
            return linear[key][1]
        if len(linear) != 2:
            return None
        # One projection gives queries, keys and values. The other reads as much as the queries take.
        (queries, _), (_, fused) = sorted(linear.values(), key=lambda widths: widths[1])
        return (fused - queries) // 2

    def key_projections(self) -> set[str]:
        """Those that are layers of their own."""
        return {f"{site}.{name}" for site in self.sites for name in _KEYS} & self._modules.keys()

    def sublayer_outputs(self) -> list[str]:
        """The last linear layer of each attention and feed-forward sublayer."""
        return list(filter(_SUBLAYER_OUTPUT.search, linear_layers(self._model)))

    def norms(self) -> list[str]:
        """Every layer norm and RMS norm in the stacks that has a weight for each of its features."""
        stacks = tuple(f"{path}." if path else "" for path in self.stacks)
        return [
            path
            for path, module in self._modules.items()
            if path.startswith(stacks)
            and any(cls.__name__.endswith("Norm") for cls in type(module).__mro__)
            and getattr(getattr(module, "weight", None), "ndim", 0) == 1
        ]


@cache
def _calls_interface(module_class: Any) -> bool:
    """Whether its `forward`, or one that it inherits, looks up an attention function."""
    forwards = (
        inspect.unwrap(vars(cls)["forward"]) for cls in module_class.__mro__ if "forward" in vars(cls)
    )
    return any(
        "ALL_ATTENTION_FUNCTIONS" in each.__code__.co_names for each in forwards if inspect.isfunction(each)
    )
