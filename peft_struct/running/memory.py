"""The peak memory of one piece of work, whatever the process did before it."""

import ctypes
import gc
import platform
import threading
from typing import Self

import psutil
import torch

SAMPLE_SECONDS = 0.02


class PeakMemory:
    """Bytes above the level on entry: tensors on a CUDA device, otherwise the process's resident memory.

    Resident memory is sampled, since the kernel's own high-water mark cannot portably be reset.
    """

    def __init__(self, device: torch.device) -> None:
        self._gpu = device if device.type == "cuda" else None
        self._process = psutil.Process()
        self._done = threading.Event()
        self._sampler = threading.Thread(target=self._sample, daemon=True)

    def __enter__(self) -> Self:
        gc.collect()
        if self._gpu is not None:
            torch.cuda.empty_cache()
            torch.cuda.reset_peak_memory_stats(self._gpu)
            self._start = torch.cuda.memory_allocated(self._gpu)
            return self
        if platform.libc_ver()[0] == "glibc":
            # glibc keeps freed pages resident, and this work would reuse them unseen.
            ctypes.CDLL(None).malloc_trim(0)
        self._start = self._highest = self._process.memory_info().rss
        self._sampler.start()
        return self

    def __exit__(self, *_: object) -> None:
        self._done.set()

    def _sample(self) -> None:
        while not self._done.wait(SAMPLE_SECONDS):
            self._highest = max(self._highest, self._process.memory_info().rss)

    @property
    def bytes(self) -> int:
        if self._gpu is not None:
            return torch.cuda.max_memory_allocated(self._gpu) - self._start
        return max(self._highest, self._process.memory_info().rss) - self._start
