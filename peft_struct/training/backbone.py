"""A pretrained model as the commands use it for one task."""

from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import numpy as np
import torch
from transformers import MODEL_FOR_MASKED_LM_MAPPING

from peft_struct.backbones.chat import end_of_answer
from peft_struct.backbones.codec import Codec
from peft_struct.backbones.fingerprint import fingerprint
from peft_struct.backbones.layout import head_modules
from peft_struct.backbones.loading import load_backbone
from peft_struct.backbones.roberta_seq2seq import RobertaSeq2Seq
from peft_struct.errors import InputError
from peft_struct.tasks import Task
from peft_struct.tasks.collation import Collator
from peft_struct.training.memory import PeakMemory
from peft_struct.training.placement import Placement

_NEW_WEIGHTS = 0.02  # their standard deviation


@dataclass
class Backbone:
    """`task` has its lengths lowered to the model's positions, and `chats` only if the model does.

    `random_state` is torch's after loading with `seed`, which the adapter's first weights are drawn from.
    `resident_bytes` is what the loading took of the computer's memory.
    `is_placed` says that it was loaded straight into its precision and onto its device.
    """

    model: Any
    tokenizer: Any
    task: Task
    task_type: str
    seed: int
    random_state: torch.Tensor
    resident_bytes: int
    is_placed: bool

    @classmethod
    def load(
        cls,
        name: str,
        task: Task,
        task_type: str,
        seed: int,
        language_codes: str | None = None,
        placement: Placement | None = None,
    ) -> "Backbone":
        """A layer that the checkpoint lacks, such as a head or BERT's pooler, is drawn from `seed`."""
        placing = (placement or Placement()).options(name, task_type)
        with torch.random.fork_rng(devices=[]), PeakMemory(torch.device("cpu")) as memory:
            torch.default_generator.manual_seed(seed)
            model, tokenizer = load_backbone(
                name,
                task_type,
                source_language=task.source_language,
                target_language=task.target_language,
                language_codes=language_codes,
                **task.behaviour.head_options(task),
                **placing,
            )
            if placing:
                torch.default_generator.manual_seed(seed)
                _settle_new_weights(model)
            task.behaviour.add_head(model)
            task = replace(
                task, chats=task.chats and task_type == "CAUSAL_LM" and bool(tokenizer.chat_template)
            )
            backbone = cls(
                model, tokenizer, task, task_type, seed, torch.get_rng_state(), memory.bytes, bool(placing)
            )
        if task.chats:
            ends = np.atleast_1d(model.generation_config.eos_token_id).tolist()
            model.generation_config.eos_token_id = list(dict.fromkeys([*ends, end_of_answer(tokenizer)]))
        source, target = backbone.codec.lengths(task.source_length, task.target_length)
        backbone.task = replace(task, source_length=source, target_length=target)
        return backbone

    @cached_property
    def codec(self) -> Codec:
        return Codec(self.model.config, self.tokenizer, self.task_type, self.task.chats)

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
        return fingerprint(self.model, from_files=self.is_placed)


@torch.no_grad()
def _settle_new_weights(model: Any) -> None:
    """Draw them on the CPU, so that a frozen pooler is the same on every device. A head trains in float32."""
    parameters = dict(model.named_parameters())
    for name in head_modules(model):
        model.get_submodule(name).float()
    for name in model.untrained_weights:
        if name in parameters and parameters[name].ndim == 2:
            parameters[name].copy_(_NEW_WEIGHTS * torch.randn(parameters[name].shape))
