"""The attention function for layers that run on one row of tokens, packed from all the rows of a batch."""

from collections.abc import Callable
from typing import Any, Protocol

from torch import Tensor
from transformers import AttentionInterface

from peft_struct.backbones.layout import ModelLayout
from peft_struct.errors import InputError
from peft_struct.methods.prefixing.attention import prefixed_attention
from peft_struct.methods.upstream import SiteConfig, attention_function, attention_implementation

ROWS = "peft_struct_rows"  # the keyword under which a `Rows` travels down a forward pass
_FUNCTION = "peft_struct_packed"
# Packing, drafts and blocked weights assume more than a layout shows: one kind of mask in every layer,
# logits straight from the head, and no code that reads a weight itself.
_CHECKED = {"t5", "bart", "plbart", "mbart", "roberta", "xlm-roberta", "bert"}
_CHECKED |= {"llama", "mistral", "qwen2", "qwen3", "starcoder2", "phi3"}


class Rows(Protocol):
    """Knows which row each packed token belongs to."""

    def attend(
        self, attend: Callable[..., Tensor], site: Any, *tensors: Tensor, bias: Tensor | None
    ) -> Tensor:
        """From the site's queries, keys and values to (1, tokens, heads, head size).

        `attend` takes those three as padded rows, and an additive mask. `bias` is T5's.
        """


def checked_layout(model: Any) -> ModelLayout:
    """Raises `InputError` for an architecture that has to run as transformers runs it."""
    if model.config.model_type not in _CHECKED:
        raise InputError(f"This is only for the architectures {', '.join(sorted(_CHECKED))}.")
    return ModelLayout(model)


def sites_of(model: Any) -> list[Any]:
    """The attention modules, each with `attends_to_source`. Raises `InputError` for an unknown model."""
    modules = dict(model.named_modules())
    if not modules.keys() >= {*vars(model).get("site_paths", [None])}:  # the first call, or layers have gone
        layout = checked_layout(model)
        for path in layout.sites:
            model.get_submodule(path).attends_to_source = path in layout.source_sites
        model.site_paths = layout.sites
    return [modules[path] for path in model.site_paths]


def has_plain_masks(site: Any, length: int) -> bool:
    """Whether among `length` tokens the model hides only padding and the future, by a mask that it adds."""
    config = site.config
    return (
        attention_implementation(config) in ("sdpa", "eager")
        and getattr(config, "is_causal", True)
        and (getattr(config, "sliding_window", None) or length) >= length
    )


def route(sites: list[Any]) -> None:
    """Let `ROWS` reach the sites. Other calls are as they were. Adding or unloading a prefix undoes it."""
    for site in sites:
        site.config = SiteConfig(site.config, _FUNCTION, getattr(site.config, "site", None))


def _packed_attention(
    site: Any, query: Tensor, key: Tensor, value: Tensor, attention_mask: Tensor | None, **kwargs: Any
) -> tuple[Tensor, Tensor | None]:
    has_prefix = site.config.site is not None
    own = (
        prefixed_attention if has_prefix else attention_function(site, attention_implementation(site.config))
    )
    if ROWS not in kwargs:
        return own(site, query, key, value, attention_mask, **kwargs)
    rows: Rows = kwargs.pop(ROWS)
    bias = kwargs.pop("position_bias", None)
    return rows.attend(
        lambda *padded: own(site, *padded, **kwargs)[0], site, query, key, value, bias=bias
    ), None


AttentionInterface.register(_FUNCTION, _packed_attention)
