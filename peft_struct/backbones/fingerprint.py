"""Telling checkpoints of one shape apart, by the first values of each pretrained matrix."""

import hashlib
import json
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from torch import Tensor
from transformers import utils
from transformers.modeling_utils import load_state_dict

from peft_struct.backbones.layout import head_modules
from peft_struct.errors import InputError

_VALUES = 64
_FILES = (
    utils.SAFE_WEIGHTS_NAME,
    utils.SAFE_WEIGHTS_INDEX_NAME,
    utils.WEIGHTS_NAME,
    utils.WEIGHTS_INDEX_NAME,
)


def fingerprint(model: Any, from_files: bool = False) -> str:
    """Names and order are left out, since releases of transformers change them.

    `from_files` is for a model whose own weights were rounded while it loaded.
    """
    fresh = {*head_modules(model), "pooler"}
    matrices = {
        name: parameter
        for name, parameter in model.base_model.named_parameters(remove_duplicate=False)
        if parameter.ndim == 2 and fresh.isdisjoint(name.split("."))
    }
    prefix = f"{model.base_model_prefix}."
    stored = (each for name, each in _stored(model.name_or_path) if name.removeprefix(prefix) in matrices)
    samples = {
        each.detach().flatten()[:_VALUES].float().cpu().numpy().tobytes()
        for each in (stored if from_files else matrices.values())
    }
    return hashlib.sha256(b"".join(sorted(samples))).hexdigest()[:16]


def _stored(name: str) -> Iterator[tuple[str, Tensor]]:
    """The files are mapped into memory, so only the pages that are looked at are read."""

    def find(file: str) -> str | None:
        try:
            return utils.cached_file(name, file, local_files_only=True)
        except OSError:
            return None

    if (path := next(filter(None, map(find, _FILES)), None)) is None:
        raise InputError(f"cannot find the weights of {name} again")
    shards = (
        {*json.loads(Path(path).read_bytes())["weight_map"].values()}
        if path.endswith(".json")
        else {Path(path).name}
    )
    for shard in shards:
        yield from load_state_dict(str(Path(path).with_name(shard))).items()
