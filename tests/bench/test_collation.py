from collections import Counter

import numpy as np

from peft_struct.tasks.collation import Collator, Row
from peft_struct.training.batch_order import prediction_batches, training_batches


def row(source, target=None):
    return Row(np.array(source), np.array(target) if isinstance(target, list) else target, False)


def varied(count):
    return np.random.default_rng(0).integers(1, 200, count)


def test_every_row_is_seen_once_an_epoch():
    batches = training_batches(varied(100), batch_size=8, steps=25, seed=0)
    assert batches.shape == (25, 8)
    assert Counter(batches.ravel().tolist()) == dict.fromkeys(range(100), 2)


def test_the_order_depends_on_the_seed_alone():
    first, again, other = (training_batches(varied(100), 8, 25, seed).tolist() for seed in (1, 1, 2))
    assert first == again != other


def test_batches_hold_similar_lengths_but_do_not_grow_step_by_step():
    rows = varied(800)
    lengths = rows[training_batches(rows, 8, 100, 0)]
    longest = lengths.max(axis=1)
    assert 8 * longest.sum() < 1.1 * lengths.sum()
    assert longest[:20].tolist() != sorted(longest[:20])


def test_a_small_split_does_not_fill_a_batch_with_one_row():
    assert all(len(set(batch)) == 4 for batch in training_batches(varied(8), 4, 40, 0).tolist())


def test_prediction_takes_every_row_once_and_the_longest_first():
    assert prediction_batches([2, 9, 4, 7, 1], 2) == [[1, 3], [2, 0], [4]]


def test_padding_is_masked_ignored_and_within_the_limits():
    batch = Collator(1, 64, 3).with_text([row([7, 1, 9], [4]), row([7], [4, 5, 6])])
    assert batch["input_ids"].tolist() == [[7, 1, 9, 1, 1, 1, 1, 1], [7, 1, 1, 1, 1, 1, 1, 1]]
    assert batch["attention_mask"].sum(1).tolist() == [3, 1]
    assert batch["labels"].tolist() == [[4, -100, -100], [4, 5, 6]]


def test_a_decoder_learns_only_the_target_and_is_prompted_at_the_right_edge():
    collator = Collator(1, 3, 2, decoder_only=True)
    batch = collator.with_text([row([7, 8], [4]), row([7, 8, 9], [4, 5])])
    assert batch["input_ids"].tolist() == [[7, 8, 4, 1, 1], [7, 8, 9, 4, 5]]
    assert batch["labels"].tolist() == [[-100, -100, 4, -100, -100], [-100, -100, -100, 4, 5]]
    prompts = collator.inputs([row([7]), row([7, 8, 9])])
    assert prompts["input_ids"].tolist() == [[1, 1, 7], [7, 8, 9]]
    assert prompts["attention_mask"].tolist() == [[0, 0, 1], [1, 1, 1]]


def test_twins_share_a_batch():
    rows = 1 + np.arange(40) * 7 % 11
    batches = training_batches(rows, 4, 10, seed=0, twins=True)
    assert sorted(batches.ravel()) == list(range(40))
    assert (batches[:, ::2] % 2 == 0).all()
    assert (batches[:, 1::2] == batches[:, ::2] + 1).all()
