"""Which functions and objectives each step trains on. A step's number alone decides, so resuming is exact."""

import math
from collections.abc import Mapping
from functools import lru_cache
from typing import NamedTuple

import numpy as np

from caps_pretrain.training.settings import PretrainSettings
from peft_struct.errors import InputError
from peft_struct.training.batch_order import group_by_length


class Batch(NamedTuple):
    objective: str
    language: str
    rows: list[int]


class Schedule:
    """`lengths` holds, for each language, the length of each training function: shape [functions]."""

    def __init__(self, settings: PretrainSettings, lengths: Mapping[str, np.ndarray]) -> None:
        self._settings, self._lengths = settings, lengths
        self._languages = list(lengths)
        self._pairs = [(objective, language) for objective in settings.objectives for language in lengths]
        self._epoch = lru_cache(maxsize=2 * len(lengths))(self._shuffle)
        steps, every = settings.steps, settings.switch_every
        if every and settings.switch_unit == "examples":
            every = math.ceil(every / settings.batch_size)
        if settings.schedule == "summed":
            # Each language has steps in proportion to its functions, spread evenly over the run.
            total = sum(map(len, lengths.values()))
            shares = [len(each) / total for each in lengths.values()]
            moments = [(np.arange(math.ceil(steps * share) + 1) + 0.5) / share for share in shares]
            owners = np.repeat(np.arange(len(shares)), [len(each) for each in moments])
            self._turns = owners[np.argsort(np.concatenate(moments), kind="stable")][:steps]
            return
        needed = (every or 1) * (len(self._pairs) - 1) + 1
        if steps < needed:
            raise InputError(
                f"{steps} steps would never reach {' in '.join(self._pairs[-1])}: this schedule needs "
                f"{needed}; raise --steps or lower --switch-every"
            )
        numbers = np.arange(steps)
        self._turns = numbers // every % len(self._pairs) if every else numbers * len(self._pairs) // steps

    def batches(self, step: int) -> list[Batch]:
        """The batches whose losses are added up at `step`, from 0."""
        turn = int(self._turns[step])
        # A language goes on through its functions when the objective changes.
        index = turn % len(self._languages)
        taken = int(np.count_nonzero(self._turns[:step] % len(self._languages) == index))
        language = self._languages[index]
        epoch, batch = divmod(taken, math.ceil(len(self._lengths[language]) / self._settings.batch_size))
        rows = self._epoch(language, epoch)[batch].tolist()
        summed = self._settings.schedule == "summed"
        objectives = self._settings.objectives if summed else [self._pairs[turn][0]]
        return [Batch(objective, language, rows) for objective in objectives]

    def _shuffle(self, language: str, epoch: int) -> np.ndarray:
        """Row numbers of shape [batches, batch_size], similar lengths together, wrapping at the end."""
        lengths, size = self._lengths[language], self._settings.batch_size
        generator = np.random.default_rng([self._settings.seed, self._languages.index(language), epoch])
        batches = np.resize(generator.permutation(len(lengths)), (math.ceil(len(lengths) / size), size))
        return group_by_length(batches, lengths, generator)
