"""The permissions of saved weights."""

import shutil
from contextlib import suppress
from pathlib import Path


def share_mode(file: Path) -> None:
    """Give the weights beside `file` its mode, which is the umask's. safetensors writes them as 0600."""
    for weights in file.parent.glob("*.safetensors"):
        with suppress(OSError):  # a network or FAT file system may have no modes
            shutil.copymode(file, weights)
