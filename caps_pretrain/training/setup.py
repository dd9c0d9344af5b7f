"""A run's model, data and schedule, checked against each other before any step is taken."""

from typing import Any

import numpy as np

from caps_pretrain.corpus import Corpus
from caps_pretrain.masking import mask_id
from caps_pretrain.training.examples import Encoder, can_write
from caps_pretrain.training.schedule import Schedule
from caps_pretrain.training.settings import DENOISING, PretrainSettings
from peft_struct.backbones.checkpoints import Checkpoint
from peft_struct.backbones.codec import Codec, max_positions
from peft_struct.backbones.loading import load_backbone
from peft_struct.backbones.tokenization import load_tokenizer
from peft_struct.errors import InputError
from peft_struct.tasks.collation import Collator, Row
from peft_struct.tasks.kinds import KINDS
from peft_struct.training.ranks import Ranks

GENERATION = KINDS["generation"]
_TASK = "SEQ_2_SEQ_LM"
_CHECKED_ROWS = 100


class Setup:
    def __init__(
        self, checkpoint: Checkpoint, corpus: Corpus, settings: PretrainSettings, ranks: Ranks
    ) -> None:
        self.settings, self.ranks = settings, ranks
        self.shares = ranks.count * settings.accumulation
        if settings.batch_size < self.shares:
            raise InputError(
                f"a batch of {settings.batch_size} cannot be split among {ranks.count} processes and "
                f"{settings.accumulation} passes; raise --batch-size"
            )
        self.train = {language: corpus.rows("train", language) for language in corpus.languages}
        self.validation = {language: corpus.rows("validation", language) for language in corpus.languages}
        lengths = {language: rows.data.column("chars").to_numpy() for language, rows in self.train.items()}
        self.schedule = Schedule(settings, lengths)

        first = corpus.languages[0]
        self.model, self.tokenizer = load_backbone(
            checkpoint.name, _TASK, source_language=first, target_language=first
        )
        config = self.model.config
        codecs = dict.fromkeys(corpus.languages, Codec(config, self.tokenizer, _TASK))
        if config.model_type == "plbart":
            for language in corpus.languages[1:]:
                codecs[language] = Codec(
                    config, load_tokenizer(checkpoint, config, _TASK, language, language), _TASK
                )
        length = min(settings.max_length, max_positions(config) or settings.max_length)
        self.encoder = Encoder(codecs, length, corpus.record["settings"]["abstract_names"])
        self.collator = Collator(self.tokenizer.pad_token_id, length, length)
        if DENOISING in settings.objectives:
            mask_id(self.tokenizer)
        for language in corpus.languages:
            for objective in settings.objectives:
                self._require_usable(checkpoint.name, objective, language, length)

    def _require_usable(self, backbone: str, objective: str, language: str, length: int) -> None:
        rows, noise = self.train[language], np.random.default_rng(0)
        sample = [rows[int(number)] for number in noise.permutation(len(rows))[:_CHECKED_ROWS]]
        lost = sum(not can_write(self.encoder.codecs[language], row, objective) for row in sample)
        if 2 * lost > len(sample):
            raise InputError(
                f"the tokenizer of {backbone} cannot write {lost} of {len(sample)} sampled {objective} "
                f"targets in {language}; use a checkpoint made for code, such as codet5-small"
            )
        if not any(self.encoder.encode(row, objective, noise) for row in sample):
            raise InputError(
                f"none of {len(sample)} sampled {language} functions fits {length} tokens for {objective}, "
                "even cut to one statement; raise --max-length"
            )

    def step_rows(self, step: int) -> tuple[list[list[Row]], int]:
        """The rows of each batch of a step, and how many unusable functions had to give way to others."""
        noise = np.random.default_rng([self.settings.seed, step])
        batches, skipped = [], 0
        for objective, language, numbers in self.schedule.batches(step):
            functions: Any = self.train[language]
            rows = []
            for number in numbers:
                # This ends, since `_require_usable` has seen a function that fits.
                while (row := self.encoder.encode(functions[number], objective, noise)) is None:
                    number = int(noise.integers(len(functions)))
                    skipped += 1
                rows.append(row)
            batches.append(rows)
        return batches, skipped
