"""Putting a method's adapter on a backbone, and trying that before the backbone's weights are fetched."""

import warnings
from contextlib import suppress
from typing import Any

import torch
from peft import get_peft_model

from peft_struct.backbones.loading import empty_model
from peft_struct.errors import InputError
from peft_struct.methods import PassTuningConfig
from peft_struct.training.methods import Method
from peft_struct.training.settings import Settings


def adapt(model: Any, method: Method, task_type: str, settings: Settings, language: str | None = None) -> Any:
    """`language` is given to an adapter that reads each input's graph."""
    try:
        config = method.config(model, task_type, settings.num_virtual_tokens)  # type: ignore[misc]
        for name, value in settings.sizes.get(method.base_name, {}).items():
            setattr(config, name, value)
        if isinstance(config, PassTuningConfig):
            config.language = language
        return get_peft_model(model, config)
    except ValueError as error:
        raise InputError(
            f"{method.name} does not fit this backbone: {' '.join(str(error).split())}"
        ) from error


def require_fit(config: Any, method: Method, task_type: str, settings: Settings) -> None:
    """Refuse a method that cannot serve the backbone whose config this is."""
    if settings.load_in_4bit and method.trains == "everything":
        raise InputError(f"{method.name} trains every weight, so it cannot have --load-in-4bit")
    if method.config is None:
        return
    model = empty_model(config, task_type)
    # Some of peft's methods start from the weights' values, which an empty model lacks.
    with (
        suppress(RuntimeError, TypeError),
        torch.random.fork_rng(devices=[]),
        warnings.catch_warnings(action="ignore"),
    ):
        adapt(model, method, task_type, settings)
