"""A pretrained model as the commands use it for one task."""

import hashlib
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import torch
from transformers import MODEL_FOR_MASKED_LM_MAPPING

from peft_struct.backbones.codec import Codec
from peft_struct.backbones.families import head_modules
from peft_struct.backbones.loading import load_backbone
from peft_struct.backbones.roberta_seq2seq import RobertaSeq2Seq
from peft_struct.errors import InputError
from peft_struct.tasks import Task
from peft_struct.tasks.collation import Collator
from peft_struct.training.memory import PeakMemory

FINGERPRINT_VALUES = 64


@dataclass
class Backbone:
    """`task` has its lengths lowered to the model's positions.

    `random_state` is torch's after loading with `seed`, which the adapter's first weights are drawn from.
    `resident_bytes` is what the loading took of the computer's memory.
    """

    model: Any
    tokenizer: Any
    task: Task
    task_type: str
    seed: int
    random_state: torch.Tensor
    resident_bytes: int

    @classmethod
    def load(
        cls, name: str, task: Task, task_type: str, seed: int, language_codes: str | None = None
    ) -> "Backbone":
        """A layer that the checkpoint lacks, such as a head or BERT's pooler, is drawn from `seed`."""
        with torch.random.fork_rng(devices=[]), PeakMemory(torch.device("cpu")) as memory:
            torch.default_generator.manual_seed(seed)
            model, tokenizer = load_backbone(
                name,
                task_type,
                source_language=task.source_language,
                target_language=task.target_language,
                language_codes=language_codes,
                **task.behaviour.head_options(task),
            )
            task.behaviour.add_head(model)
            backbone = cls(model, tokenizer, task, task_type, seed, torch.get_rng_state(), memory.bytes)
        source, target = backbone.codec.lengths(task.source_length, task.target_length)
        backbone.task = replace(task, source_length=source, target_length=target)
        return backbone

    @cached_property
    def codec(self) -> Codec:
        return Codec(self.model.config, self.tokenizer, self.task_type)

    @cached_property
    def collator(self) -> Collator:
        lengths = self.task.source_length, self.task.target_length
        return Collator(self.tokenizer.pad_token_id, *lengths, decoder_only=self.task_type == "CAUSAL_LM")

    def require_room(self, method: str, tokens: int) -> None:
        """Refuse one of peft's prompt methods where its `tokens` would break the model or not fit."""
        config, task, room = self.model.config, self.task, self.codec.max_positions
        reads_both_ways = type(config) in MODEL_FOR_MASKED_LM_MAPPING and not config.is_encoder_decoder
        if isinstance(self.model, RobertaSeq2Seq) or (self.task_type == "SEQ_CLS" and not reads_both_ways):
            raise InputError(
                f"{method}: peft's prompt methods cannot serve {type(self.model).__name__}; use prefix"
            )
        lengths = task.source_length, task.target_length
        if room and (excess := (sum if self.task_type == "CAUSAL_LM" else max)(lengths) + tokens - room) > 0:
            raise InputError(
                f"{method} takes {tokens} of the backbone's {room} positions; "
                f"pass --source-length {task.source_length - excess}"
            )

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
