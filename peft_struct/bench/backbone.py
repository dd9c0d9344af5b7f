"""A pretrained model as the commands use it for one task."""

import hashlib
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

from transformers import MODEL_FOR_CAUSAL_LM_MAPPING, MODEL_FOR_MASKED_LM_MAPPING, PreTrainedConfig

from peft_struct.backbones.codec import Codec
from peft_struct.backbones.families import head_modules
from peft_struct.backbones.loading import load_backbone
from peft_struct.bench.methods import method_for
from peft_struct.graph.cache import GraphCache
from peft_struct.tasks import Task
from peft_struct.tasks.collation import Collator
from peft_struct.tasks.graph_collator import default_cache

FINGERPRINT_VALUES = 64


def choose_task_type(config: PreTrainedConfig, task: Task) -> str:
    """peft's name for how a backbone does `task`."""
    if task.kind != "generation":
        return "SEQ_CLS"
    causal = type(config) in MODEL_FOR_CAUSAL_LM_MAPPING and type(config) not in MODEL_FOR_MASKED_LM_MAPPING
    return "CAUSAL_LM" if causal and not config.is_encoder_decoder else "SEQ_2_SEQ_LM"


@dataclass(frozen=True)
class Backbone:
    model: Any
    tokenizer: Any
    task: Task
    task_type: str

    @classmethod
    def load(cls, name: str, task: Task, task_type: str, language_codes: str | None = None) -> "Backbone":
        model, tokenizer = load_backbone(
            name,
            task_type,
            num_labels=len(task.labels) or None,
            source_language=task.source_language,
            target_language=task.target_language,
            language_codes=language_codes,
        )
        return cls(model, tokenizer, task, task_type)

    @cached_property
    def codec(self) -> Codec:
        return Codec(self.model.config, self.tokenizer, self.task_type)

    def collator(self, method: str) -> Collator:
        task, language = self.task, self.task.source_language
        graphs = method_for(method, language).graphs
        return Collator(
            self.tokenizer.pad_token_id,
            task.source_length,
            task.target_length,
            decoder_only=self.task_type == "CAUSAL_LM",
            graphs=GraphCache(self.tokenizer, language, default_cache()) if graphs and language else None,
            scrambled=graphs == "scrambled",
        )

    def fitted_task(self) -> Task:
        """The task, with its lengths lowered to the positions that the model has."""
        source, target, room = self.task.source_length, self.task.target_length, self.codec.max_positions
        if room is None:
            return self.task
        if self.task_type == "CAUSAL_LM":
            target = min(target, max(room // 2, room - source))
            return replace(self.task, source_length=min(source, room - target), target_length=target)
        return replace(self.task, source_length=min(source, room), target_length=min(target, room))

    def fingerprint(self) -> str:
        """Tells checkpoints of one shape apart, by the first values of each pretrained matrix.

        Names and order are left out, since releases of transformers change them.
        """
        fresh = head_modules(self.model)
        samples = {
            parameter.detach().flatten()[:FINGERPRINT_VALUES].numpy().tobytes()
            for name, parameter in self.model.base_model.named_parameters()
            if parameter.ndim == 2 and not {*fresh, "pooler"} & {*name.split(".")}
        }
        return hashlib.sha256(b"".join(sorted(samples))).hexdigest()[:16]
