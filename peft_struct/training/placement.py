"""The precision and the device into which a backbone is loaded."""

from dataclasses import dataclass, field
from typing import Any

import torch

from peft_struct.backbones.loading import empty_model, read_config
from peft_struct.errors import InputError

# A smaller backbone loads as float32, which its norms and embeddings then keep.
LARGE_PARAMETERS = 1_000_000_000


@dataclass(frozen=True)
class Placement:
    precision: str = "float32"
    device: torch.device = field(default_factory=lambda: torch.device("cpu"))
    in_4bit: bool = False

    def options(self, backbone: str, task_type: str) -> dict[str, Any]:
        """For `load_backbone`. A small backbone in full precision needs none."""
        if self.in_4bit and self.device.type == "mps":  # there bitsandbytes fetches native code
            raise InputError("--load-in-4bit needs --device cuda or cpu")
        if (
            not self.in_4bit
            and empty_model(read_config(backbone), task_type).num_parameters() < LARGE_PARAMETERS
        ):
            return {}
        return {
            "dtype": getattr(torch, self.precision),
            "device_map": {"": self.device},
            "load_in_4bit": self.in_4bit,
        }
