"""What the configs of all our methods share."""

from dataclasses import dataclass
from enum import Enum
from pathlib import Path
from typing import Any, ClassVar

from peft import PeftConfig

from peft_struct.backbones.checkpoints import remembered
from peft_struct.backbones.layout import ModelLayout
from peft_struct.errors import InputError
from peft_struct.methods.card import write_card
from peft_struct.storage import share_mode

FORMAT_VERSION = 2


class MethodType(str, Enum):  # noqa: UP042 (peft's own enum is of this kind)
    """Our `peft_type` values. Loading an adapter without this package raises a KeyError with one of them."""

    PASS_TUNING = "PEFT_STRUCT_PASS_TUNING"
    BITFIT = "PEFT_STRUCT_BITFIT"
    BOTTLENECK = "PEFT_STRUCT_BOTTLENECK"
    DEEP_PREFIX = "PEFT_STRUCT_DEEP_PREFIX"


@dataclass
class MethodConfig(PeftConfig):
    """
    Args:
        modules_to_save: Further modules to train and save whole. The task head is always among them.
        format_version: The first layout that can hold the saved adapter.
        backbone_shape, language_tokens, decoder_start_token_id: Filled in by `get_peft_model`.
    """

    method: ClassVar[MethodType]
    # peft reads this from every config. Our methods find their modules from the model's layout.
    target_modules: ClassVar[None] = None

    modules_to_save: list[str] | None = None
    format_version: int = 1
    backbone_shape: str | None = None
    language_tokens: str | None = None
    decoder_start_token_id: int | None = None

    def __post_init__(self) -> None:
        super().__post_init__()
        self.peft_type = self.method
        name: str | None = self.base_model_name_or_path  # type: ignore[has-type]
        self.base_model_name_or_path = name and remembered(name)  # for peft's Auto classes
        # What a saved adapter was trained with. A new config has none, however many models it is used on.
        self._saved = (self.backbone_shape, self.language_tokens, self.decoder_start_token_id)
        if self.format_version not in range(1, FORMAT_VERSION + 1):
            raise InputError(
                f"This adapter has format version {self.format_version}, and this peft-struct reads "
                f"up to version {FORMAT_VERSION}. Upgrade peft-struct."
            )

    def save_pretrained(self, save_directory: str, **kwargs: Any) -> None:
        super().save_pretrained(save_directory, **kwargs)
        share_mode(Path(save_directory, "adapter_config.json"))  # peft has written the weights by now
        write_card(
            save_directory,
            {**self.to_dict(), "peft_type": self.method},
            config=type(self).__name__,
            more=self._card_note(),
        )

    @property
    def is_saved(self) -> bool:
        """Whether it belongs to an adapter that was trained."""
        return self._saved[0] is not None

    def _card_note(self) -> str:
        return ""

    def agree_with(self, model: Any) -> None:
        """Record the backbone's shape, language and start tokens, or hold it to those that were recorded."""
        shape, languages, start = self._saved
        layout = ModelLayout(model)
        found = f"{model.config.model_type}, {len(layout.sites)} attention sites of width {layout.key_width}"
        if shape not in (None, found):  # transformers' own loader would only log what it left random
            raise InputError(f"The adapter does not fit this model ({found}): it was trained on {shape}.")
        self.backbone_shape = found
        self.language_tokens = getattr(model, "language_tokens", None) or languages
        if languages not in (None, self.language_tokens):
            raise InputError(
                f"The adapter was trained with {languages!r}, and the backbone is set up for "
                f"{self.language_tokens!r}. Give load_backbone the source_language and target_language "
                "used in training."
            )
        if generation := getattr(model, "generation_config", None):
            if generation.decoder_start_token_id is None:  # as when an Auto class loads PLBART
                generation.decoder_start_token_id = start
            self.decoder_start_token_id = generation.decoder_start_token_id

    def _require_positive(self, *names: str) -> None:
        for name in names:
            value = getattr(self, name)
            if type(value) is not int or value < 1:
                raise InputError(f"{name} must be a whole number of at least 1, not {value!r}.")

    def _require_choice(self, name: str, *choices: str) -> None:
        value = getattr(self, name)
        if value not in choices:
            raise InputError(f"{name} must be one of {', '.join(map(repr, choices))}, not {value!r}.")
