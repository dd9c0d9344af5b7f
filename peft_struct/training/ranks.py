"""The processes of a launcher such as torchrun, kept in step. Alone, a process is the only rank."""

from collections.abc import Callable
from datetime import timedelta
from typing import TypeVar

import torch
from accelerate import PartialState
from accelerate.utils import gather_object, parse_flag_from_env
from accelerate.utils.memory import should_reduce_batch_size

from peft_struct.errors import DivergedError, InputError, RunError

T = TypeVar("T")

# The other ranks wait while the first one scores a large test split.
PATIENCE = timedelta(hours=3)


def is_out_of_memory(error: BaseException) -> bool:
    return isinstance(error, torch.OutOfMemoryError) or should_reduce_batch_size(error)


def describe(error: BaseException) -> str:
    """One line for a table or a message."""
    if is_out_of_memory(error):
        return (
            "out of memory; run the same command with a higher --accumulation, such as the batch size, "
            "and it goes on from its last checkpoint. If one row does not fit, lower the lengths"
        )
    message = str(error).strip().partition("\n")[0]
    return (
        message
        if isinstance(error, RunError | InputError | OSError)
        else f"{type(error).__name__}: {message}"
    )


class Ranks:
    def __init__(self, device: str = "auto") -> None:
        """`device` is `cpu`, `cuda`, `mps`, or `auto` for the accelerator if there is one."""
        accelerator = torch.accelerator.current_accelerator(check_available=True)
        present = ["cpu", *([accelerator.type] if accelerator else [])]
        if device == "auto":
            device = "cpu" if parse_flag_from_env("ACCELERATE_USE_CPU") else present[-1]
        if device not in present:
            raise InputError(f"--device {device}: this torch finds only {' and '.join(present)}")
        state = PartialState(cpu=device == "cpu", timeout=PATIENCE)
        self.index: int = state.process_index
        self.count: int = state.num_processes
        # accelerate's state is shared by the whole process, and keeps the device of its first user.
        self.device: torch.device = state.device if self.count > 1 else torch.device(device)
        self.is_first = self.index == 0

    @classmethod
    def alone(cls, device: torch.device) -> "Ranks":
        """This process by itself, even if a launcher started it."""
        ranks = cls.__new__(cls)
        ranks.index, ranks.count, ranks.device, ranks.is_first = 0, 1, device, True
        return ranks

    def gather(self, value: T) -> list[T]:
        """Every rank's value, in the order of the ranks."""
        return gather_object([value]) if self.count > 1 else [value]

    def each(self, work: Callable[[], T]) -> T:
        """Run `work` on every rank. If it raises on one it raises on all, so that none is left waiting."""
        if self.count == 1:
            return work()
        try:
            result = work()
        except Exception as error:
            self.share_failure(error)
            raise
        self.share_failure(None)
        return result

    def first(self, work: Callable[[], T]) -> T:
        """Run `work` on the first rank alone, and give its result or its failure to all."""
        results = self.each(lambda: [work()] if self.is_first else [])
        return self.gather(results)[0][0]

    def share_failure(self, error: Exception | None) -> None:
        """Raise on every rank if any rank passes an error."""
        kind = next(
            (kind for kind in (InputError, OSError, DivergedError) if isinstance(error, kind)), RunError
        )
        for failure in self.gather(None if error is None else (kind, describe(error))):
            if failure is not None:
                raise failure[0](failure[1]) from error
