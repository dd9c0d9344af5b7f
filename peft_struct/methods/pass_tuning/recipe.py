"""`pass-tuning-plus`: the graph network and as much LoRA as fits into the size of LoRA alone."""

from dataclasses import replace
from typing import Any

import torch
from torch import nn

from peft_struct.backbones.layout import features, linear_layers, require_tunable
from peft_struct.methods.lora import DEFAULT_RANK
from peft_struct.methods.pass_tuning.config import PassTuningConfig
from peft_struct.methods.pass_tuning.model import graph_encoder


def plus_config(model: nn.Module, task_type: str, **settings: Any) -> PassTuningConfig:
    """The input's graph, and the highest LoRA rank with which the whole is no larger than `lora_config`'s.

    `settings` are those of `PassTuningConfig`, such as `graph="exemplar"` for input that is not code.
    On a backbone too small for that, the rank is 1. A classifier of code gets `variable_features`.
    """
    require_tunable(model)
    settings = {"graph": "input", "projection_rank": 16, **settings}
    settings.setdefault("variable_features", task_type == "SEQ_CLS" and settings["graph"] == "input")
    config = PassTuningConfig(task_type=task_type, **settings)
    with torch.random.fork_rng(devices=[]):
        graph_size = sum(parameter.numel() for parameter in graph_encoder(config, model).parameters())
    size_of_a_rank = sum(sum(features(model.get_submodule(path))) for path in linear_layers(model))
    fitting = max(1, (DEFAULT_RANK * size_of_a_rank - graph_size) // size_of_a_rank)
    return replace(config, lora_rank=settings.get("lora_rank", fitting))
