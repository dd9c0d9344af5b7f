"""Any peft config as a method of `bench` and `train`."""

import copy
import hashlib
import json
import os
import re
from dataclasses import fields
from functools import partial
from pathlib import Path
from typing import Any

from peft import PEFT_TYPE_TO_CONFIG_MAPPING, PEFT_TYPE_TO_TUNER_MAPPING, PeftConfig
from peft.utils import (
    TRANSFORMERS_MODELS_TO_IA3_FEEDFORWARD_MODULES_MAPPING,
    TRANSFORMERS_MODELS_TO_IA3_TARGET_MODULES_MAPPING,
)

from peft_struct.backbones.layout import head_modules
from peft_struct.errors import InputError
from peft_struct.methods import DeepPrefixConfig, PassTuningConfig

# What a config says of the run that saved it. It is left out, so the config serves any backbone and task.
_OF_AN_EARLIER_RUN = {
    *("auto_mapping", "base_model_name_or_path", "inference_mode", "peft_version", "revision", "task_type"),
    *("backbone_shape", "decoder_start_token_id", "language_tokens"),
}
_IA3_DEFAULTS = {
    "target_modules": TRANSFORMERS_MODELS_TO_IA3_TARGET_MODULES_MAPPING,
    "feedforward_modules": TRANSFORMERS_MODELS_TO_IA3_FEEDFORWARD_MODULES_MAPPING,
}


def _describe(given: Any) -> tuple[Any, str, str]:
    """A config from its object or path, a label for it, and a hash of its settings."""
    if isinstance(given, PeftConfig):
        config, label = copy.deepcopy(given), str(getattr(given.peft_type, "value", given.peft_type))
    elif isinstance(given, str | os.PathLike):
        path = Path(given).expanduser()
        path = path / "adapter_config.json" if path.is_dir() else path
        config, label = (
            _read(path),
            path.resolve().parent.name if path.stem == "adapter_config" else path.stem,
        )
    else:
        raise InputError(
            f"a method is a name, the path of a peft config or a PeftConfig, not {type(given).__name__}"
        )
    if config.peft_type == "ADALORA":
        raise InputError(
            "AdaLoRA must be told of each step to share out its ranks, which this trainer does not do"
        )
    # Defaults are left out, so that a field which peft adds changes no name.
    defaults = {field.name: field.default for field in fields(config)}
    stated = {
        name: value
        for name, value in config.to_dict().items()
        if name not in _OF_AN_EARLIER_RUN
        and (name == "peft_type" or (value != defaults.get(name) and value != {}))
    }
    text = json.dumps(
        stated, sort_keys=True, default=lambda value: sorted(value) if isinstance(value, set) else str(value)
    )
    label = re.sub(r"[\W_]+", "-", label.lower().removeprefix("peft_struct_")).strip("-")
    return config, label or "config", hashlib.sha256(text.encode()).hexdigest()[:6]


def _read(path: Path) -> Any:
    try:
        stated = json.loads(path.read_text(encoding="utf-8-sig"))
    except (OSError, ValueError) as error:
        raise InputError(
            f"cannot read the peft config {path}: {getattr(error, 'strerror', None) or error}"
        ) from None
    peft_type = str(stated.get("peft_type")).upper() if isinstance(stated, dict) else None
    if peft_type not in PEFT_TYPE_TO_CONFIG_MAPPING:
        raise InputError(
            f"{path}: its `peft_type` is not a method that is registered with peft, such as LORA"
        )
    kind = PEFT_TYPE_TO_CONFIG_MAPPING[peft_type]
    settings = {
        name: value for name, value in stated.items() if name not in (*_OF_AN_EARLIER_RUN, "peft_type")
    }
    if unknown := settings.keys() - {
        field.name for field in fields(kind)
    }:  # peft would drop it with a warning
        raise InputError(f"{path}: {kind.__name__} has no setting {min(unknown)!r}")
    try:
        return kind(**settings)
    except (TypeError, ValueError) as error:
        raise InputError(f"{path}: {error}") from None


def _fitted(given: Any, model: Any, task_type: str, length: int) -> Any:
    """The user's config for this model and task, with the task head among what it trains."""
    config = copy.deepcopy(given)
    config.task_type, config.inference_mode = task_type, False
    if hasattr(config, "modules_to_save"):
        config.modules_to_save = (
            list(dict.fromkeys([*(config.modules_to_save or ()), *head_modules(model)])) or None
        )
    # peft has no default targets for PLBART, whose layers are BART's.
    if model.config.model_type == "plbart":
        tuner = PEFT_TYPE_TO_TUNER_MAPPING.get(config.peft_type)
        defaults = (
            _IA3_DEFAULTS
            if config.peft_type == "IA3"
            else {"target_modules": getattr(tuner, "target_module_mapping", {})}
        )
        for name, by_model in defaults.items():
            if "bart" in (by_model or ()) and getattr(config, name, ()) is None:
                setattr(config, name, set(by_model["bart"]))
    return config


def own_method(given: Any) -> dict[str, Any]:
    """The fields of its `Method`. The name ends in a hash, so a changed config is another method."""
    config, label, digest = _describe(given)
    is_prefix = isinstance(config, DeepPrefixConfig) or config.is_prompt_learning
    graph = config.graph if isinstance(config, PassTuningConfig) else None
    return {
        "name": f"{label}-{digest}",
        "learning_rate": 1e-1 if isinstance(config, DeepPrefixConfig) else 3e-2 if is_prefix else 3e-3,
        "classifier_rate": None if is_prefix or graph not in (None, "input") else 1e-3,
        "config": partial(_fitted, config),
        "exemplar": "cat" if graph not in (None, "input") else None,
        "graphs": "true" if graph == "input" else None,
        "virtual_tokens": (config.num_virtual_tokens or 0) if config.is_prompt_learning else 0,
        "aliases": (label, *([os.fspath(given)] if isinstance(given, str | os.PathLike) else [])),
    }
