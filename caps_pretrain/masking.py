"""The token that hides another, for denoising and for the probe."""

from typing import TYPE_CHECKING

from peft_struct.errors import InputError

if TYPE_CHECKING:
    from transformers import PreTrainedTokenizerBase

_SENTINEL = "<extra_id_0>"


def mask_id(tokenizer: "PreTrainedTokenizerBase") -> int:
    """CodeT5 has a `<mask>` too, but the T5 family learned its sentinels."""
    token = _SENTINEL if _SENTINEL in tokenizer.get_added_vocab() else tokenizer.mask_token
    if token is None:
        raise InputError(f"the tokenizer of {tokenizer.name_or_path} has no mask token and no sentinels")
    return tokenizer.convert_tokens_to_ids(token)
