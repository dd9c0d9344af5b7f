"""Trainings in processes of their own that take turns at each step, so a change in speed meets them all."""

import time
from collections.abc import Callable, Sequence
from concurrent.futures import ProcessPoolExecutor
from functools import partial
from multiprocessing import get_context
from typing import Any

import torch
import transformers


class Clock(transformers.TrainerCallback):
    """Times each step, and between two lets every other side take one."""

    def __init__(self, own: Any, following: Any) -> None:
        self.seconds: list[float] = []
        self._own, self._following = own, following
        self._start = now()

    def on_step_end(self, *_: Any, **__: Any) -> None:
        self.seconds.append(now() - self._start)
        self._following.release()
        self._own.acquire()
        self._start = now()


Train = Callable[[Any, Callable[[], Clock]], Any]


def now() -> float:
    if torch.cuda.is_available():
        torch.cuda.synchronize()
    return time.perf_counter()


def in_turns(train: Train, sides: Sequence[Any], steps: int) -> list[Any]:
    """What `train(side, make_clock)` returns for each side. It gives the clock to its Trainer."""
    context = get_context("spawn")
    with context.Manager() as manager, ProcessPoolExecutor(len(sides), context) as pool:
        turns = [manager.Semaphore(number == 0) for number in range(len(sides))]
        return list(pool.map(partial(_take_turns, train, steps), sides, turns, [*turns[1:], turns[0]]))


def _take_turns(train: Train, steps: int, side: Any, own: Any, following: Any) -> Any:
    """It works only while it holds the semaphore `own`, and then passes the turn to `following`."""
    own.acquire()
    try:
        return train(side, partial(Clock, own, following))
    finally:
        for _ in range(steps + 1):  # so that no side waits for one that has failed
            following.release()
