"""Which rows share a batch, in an order that depends on the seed alone."""

from collections.abc import Sequence

import numpy as np

# Rows are sorted by length within this many batches: little padding, yet batches differ each epoch.
GROUPED_BATCHES = 20


def group_by_length(
    batches: np.ndarray, lengths: np.ndarray, generator: np.random.Generator, group: int = GROUPED_BATCHES
) -> np.ndarray:
    """Regroup row numbers of shape [batches, batch size] in place. `lengths` has each row's."""
    for start in range(0, len(batches), group):
        numbers = batches[start : start + group].ravel()
        by_length = numbers[np.argsort(lengths[numbers], kind="stable")].reshape(-1, batches.shape[1])
        batches[start : start + group] = generator.permutation(by_length)
    return batches


def training_batches(
    lengths: np.ndarray, batch_size: int, steps: int, seed: int, twins: bool = False
) -> np.ndarray:
    """Row numbers of shape [steps, batch_size]: shuffled epochs end to end, similar lengths together.

    The whole order is fixed beforehand, so neither resuming nor the number of ranks can change it.
    With `twins`, each even row stays beside the next. All that they have in common then cancels in
    the gradient, which otherwise drowns the one token in which they differ.
    """
    generator = np.random.default_rng(seed)
    epochs = -(-steps * batch_size // len(lengths))
    size = 2 if twins else 1
    numbered = np.arange(len(lengths), dtype=np.int32).reshape(-1, size)
    stream = np.concatenate([numbered[generator.permutation(len(numbered))].ravel() for _ in range(epochs)])
    # A group longer than an epoch would put copies of one row into the same batch.
    group = max(1, min(GROUPED_BATCHES, len(lengths) // batch_size))
    batches = stream[: steps * batch_size].reshape(steps, batch_size)
    return group_by_length(batches, lengths[::size].repeat(size), generator, group)


def prediction_batches(lengths: Sequence[int], batch_size: int) -> list[list[int]]:
    """Row numbers, longest first."""
    order = sorted(range(len(lengths)), key=lambda number: -lengths[number])
    return [order[start : start + batch_size] for start in range(0, len(order), batch_size)]
