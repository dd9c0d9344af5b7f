from collections import Counter
from itertools import groupby

import numpy as np
import pytest

from caps_pretrain import OBJECTIVES
from caps_pretrain.training.schedule import Schedule
from caps_pretrain.training.settings import resolve_settings
from peft_struct.errors import InputError

LENGTHS = {"python": np.arange(120), "java": np.arange(40)}
PAIRS = [(objective, language) for objective in OBJECTIVES for language in LENGTHS]


def turns(settings, every=1):
    schedule = Schedule(settings, LENGTHS)
    pairs = (schedule.batches(step)[0][:2] for step in range(0, settings.steps, every))
    return [(pair, every * len(list(run))) for pair, run in groupby(pairs)]


def test_the_papers_preset():
    settings = resolve_settings("paper")
    assert (settings.batch_size, settings.learning_rate, settings.max_length) == (32, 5e-5, 1024)
    assert turns(settings, every=250) == [(pair, 5000) for pair in PAIRS]


@pytest.mark.parametrize(("every", "unit"), [(2, "steps"), (64, "examples")])
def test_turns_of_a_set_length_go_round(every, unit):
    settings = resolve_settings("paper", steps=24, switch_every=every, switch_unit=unit)
    assert turns(settings) == [(pair, 2) for pair in PAIRS * 2]


def test_summed_steps_hold_the_chosen_objectives_and_see_each_function_once_an_epoch():
    schedule = Schedule(resolve_settings("standard", objectives="Sememes, dependencies", steps=20), LENGTHS)
    steps = [schedule.batches(step) for step in range(20)]
    assert all([batch.objective for batch in step] == ["sememes", "dependencies"] for step in steps)
    seen = Counter((step[0].language, row) for step in steps for row in step[0].rows)
    assert len(seen) == 160 and set(seen.values()) == {1}
    assert [step[0].language for step in steps[:4]].count("java") == 1


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"steps": 5}, "never reach dependencies in java"),
        ({"steps": 100, "switch_every": 20}, "needs 101"),
        ({"learning_rate": float("nan")}, "--learning-rate must be a positive"),
        ({"objectives": "types"}, "unknown objective"),
        ({"schedule": "summed", "switch_every": 2}, "belongs to --schedule sequential"),
    ],
)
def test_settings_that_cannot_work_are_refused(changes, message):
    with pytest.raises(InputError, match=message):
        Schedule(resolve_settings("paper", **changes), LENGTHS)
