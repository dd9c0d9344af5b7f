"""Which rows share a batch, in an order that depends on the seed alone."""

from collections.abc import Sequence

import numpy as np

from peft_struct.tasks.collation import Row

# Rows are sorted by length within this many batches: little padding, yet batches differ each epoch.
GROUPED_BATCHES = 20


def training_batches(
    rows: Sequence[Row], batch_size: int, steps: int, seed: int, twins: bool = False
) -> np.ndarray:
    """Row numbers of shape [steps, batch_size]: shuffled epochs end to end, similar lengths together.

    The whole order is fixed beforehand, so neither resuming nor the number of ranks can change it.
    With `twins`, each even row stays beside the next. All that they have in common then cancels in
    the gradient, which otherwise drowns the one token in which they differ.
    """
    generator = np.random.default_rng(seed)
    epochs = -(-steps * batch_size // len(rows))
    size = 2 if twins else 1
    numbered = np.arange(len(rows), dtype=np.int32).reshape(-1, size)
    stream = np.concatenate([numbered[generator.permutation(len(numbered))].ravel() for _ in range(epochs)])
    batches = stream[: steps * batch_size].reshape(steps, batch_size)
    lengths = np.array([len(row.source) + row.predictions for row in rows[::size]]).repeat(size)
    # A group longer than an epoch would put copies of one row into the same batch.
    group = max(1, min(GROUPED_BATCHES, len(rows) // batch_size))
    for start in range(0, steps, group):
        numbers = batches[start : start + group].ravel()
        by_length = numbers[np.argsort(lengths[numbers], kind="stable")].reshape(-1, batch_size)
        batches[start : start + group] = generator.permutation(by_length)
    return batches


def prediction_batches(rows: Sequence[Row], batch_size: int) -> list[list[int]]:
    """Row numbers, longest first, so that a batch too large for memory fails at once."""
    order = sorted(range(len(rows)), key=lambda number: -len(rows[number].source))
    return [order[start : start + batch_size] for start in range(0, len(order), batch_size)]
