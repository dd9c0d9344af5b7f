"""What a run ran on."""

import os
import platform
import re
from importlib import metadata
from pathlib import Path
from typing import Any

import torch

from peft_struct.training.ranks import Ranks

PACKAGES = ("peft-struct", "torch", "transformers", "peft", "accelerate", "datasets", "tree-sitter", "dgl")


def versions() -> dict[str, str]:
    installed = {"python": platform.python_version()}
    for package in PACKAGES:
        for distribution in metadata.distributions(name=package):
            installed.setdefault(package, distribution.version)
    return installed


def hardware(ranks: Ranks) -> dict[str, Any]:
    return {
        "device": ranks.device.type,
        "name": torch.cuda.get_device_name(ranks.device) if ranks.device.type == "cuda" else _processor(),
        "cores": os.cpu_count(),
        "threads": torch.get_num_threads(),
        "ranks": ranks.count,
        "system": f"{platform.system()} {platform.machine()}",
    }


def _processor() -> str:
    # platform.processor() is empty on Linux.
    cpuinfo = Path("/proc/cpuinfo")
    named = cpuinfo.exists() and re.search(r"^model name\s*: (.+)$", cpuinfo.read_text(), re.MULTILINE)
    return named[1] if named else platform.processor() or platform.machine()
