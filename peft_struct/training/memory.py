"""The peak memory of one piece of work, whatever the process did before it."""

import ctypes
import gc
import platform
import threading
import weakref
from typing import Self

import psutil
import torch

SAMPLE_SECONDS = 0.02


class PeakMemory:
    """Bytes above the level at `start`: tensors on a CUDA device, otherwise the process's resident memory.

    Resident memory is sampled, since the kernel's own high-water mark cannot portably be reset.
    `earlier_bytes` of resident memory count too. Sampling ends with the `with` block, or with this object.
    """

    def __init__(self, device: torch.device, earlier_bytes: int = 0) -> None:
        self._earlier = earlier_bytes
        self._gpu = device if device.type == "cuda" else None
        self._process = psutil.Process()
        self._done = threading.Event()

    def __enter__(self) -> Self:
        return self.start()

    def start(self) -> Self:
        gc.collect()
        if self._gpu is not None:
            torch.cuda.empty_cache()
            torch.cuda.reset_peak_memory_stats(self._gpu)
            self._start = torch.cuda.memory_allocated(self._gpu)
            return self
        if platform.libc_ver()[0] == "glibc":
            # glibc keeps freed pages resident, and this work would reuse them unseen.
            ctypes.CDLL(None).malloc_trim(0)
        self._highest = self._process.memory_info().rss
        self._start = self._highest - self._earlier
        threading.Thread(target=_sample, args=(weakref.ref(self), self._done), daemon=True).start()
        return self

    def __exit__(self, *_: object) -> None:
        self._done.set()

    @property
    def bytes(self) -> int:
        if self._gpu is not None:
            return torch.cuda.max_memory_allocated(self._gpu) - self._start
        self._highest = max(self._highest, self._process.memory_info().rss)
        return self._highest - self._start


def _sample(reference: "weakref.ref[PeakMemory]", done: threading.Event) -> None:
    while not done.wait(SAMPLE_SECONDS) and getattr(reference(), "bytes", None) is not None:
        pass
