"""The settings for memory on a CPU, which reach beyond a model to its whole process."""

import ctypes
import os
import platform

_M_TRIM_THRESHOLD, _M_MMAP_THRESHOLD, _M_MMAP_MAX = -1, -3, -4
_LARGEST_THRESHOLD = 2**25


def keep_freed_memory(largest_bytes: int = 0) -> None:
    """glibc would hand each pass's activations back to the kernel, which clears them for the next pass.

    Very large blocks still go back, unless each step makes some: `largest_bytes` is that of a gradient.
    """
    if platform.libc_ver()[0] == "glibc":
        library = ctypes.CDLL(None)
        library.mallopt(_M_MMAP_THRESHOLD, _LARGEST_THRESHOLD)
        library.mallopt(_M_TRIM_THRESHOLD, 2**31 - 1)
        if largest_bytes > _LARGEST_THRESHOLD:
            library.mallopt(_M_MMAP_MAX, 0)


def keep_few_kernels() -> None:
    """oneDNN would keep the kernels of 1,024 shapes, at over a gigabyte. Each packed batch brings new ones.

    This many last for a step. It has no effect after the process's first product in bfloat16.
    """
    for name in ("ONEDNN_PRIMITIVE_CACHE_CAPACITY", "LRU_CACHE_CAPACITY"):
        os.environ.setdefault(name, "96")
