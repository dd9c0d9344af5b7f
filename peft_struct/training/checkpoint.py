"""All that an interrupted run needs to go on, as one safetensors file.

Trainer's own checkpoints are several files, some of them pickles, and a kill can leave them half written.
No random state is stored: each step is seeded from its number.
"""

import json
from collections import defaultdict
from collections.abc import Mapping
from dataclasses import asdict, dataclass, field
from pathlib import Path
from typing import Any

import torch
from safetensors import SafetensorError, safe_open
from safetensors.torch import save_file

from peft_struct.errors import InputError
from peft_struct.storage import replacing

FORMAT_VERSION = 2


@dataclass
class History:
    losses: list[float] = field(default_factory=list)  # one for each step taken
    validations: list[dict[str, Any]] = field(default_factory=list)  # each with `step`, `score` and `loss`
    seconds: float = 0.0  # of the timed steps
    untimed_steps: int = 0  # the first after each start, which pays for warming up the device
    peak_memory_bytes: int = 0
    divergence: str | None = None  # what ended a run that has earlier weights to keep
    loss_scale: dict[str, Any] = field(default_factory=dict)  # the state of float16's scaler

    def add_step(self, loss: float, seconds: float, is_first: bool) -> None:
        self.losses.append(loss)
        self.untimed_steps += is_first
        self.seconds += 0 if is_first else seconds

    @property
    def best(self) -> dict[str, Any]:
        """The validation with the highest score. Of equal ones, that with the lowest loss."""
        return max(self.validations, key=lambda each: (each["score"], -each["loss"]))

    def validations_without_gain(self, warmup: int) -> int:
        """How many came after the warm-up, and after the last new best of either score or loss.

        A score such as exact match can stay at 0 long after the model has begun to learn.
        """
        lowest = min(self.validations, key=lambda each: each["loss"])
        highest = max(self.validations, key=lambda each: each["score"])
        return sum(each["step"] > max(warmup, lowest["step"], highest["step"]) for each in self.validations)


def save_checkpoint(
    path: Path,
    parameters: Mapping[str, torch.nn.Parameter],
    optimizer: torch.optim.Optimizer,
    history: History,
    best: Mapping[str, torch.Tensor],
) -> None:
    tensors = {
        f"{part}/{name}": tensor.detach().contiguous()
        for name, parameter in parameters.items()
        for part, tensor in {
            "weight": parameter,
            "best": best.get(name),
            **optimizer.state.get(parameter, {}),
        }.items()
        if tensor is not None
    }
    metadata = {"format_version": str(FORMAT_VERSION), "history": json.dumps(asdict(history))}
    with replacing(path) as partial:
        save_file(tensors, partial, metadata=metadata)


def load_checkpoint(
    path: Path, parameters: Mapping[str, torch.nn.Parameter], optimizer: torch.optim.Optimizer
) -> tuple[History, dict[str, torch.Tensor]]:
    """Restore `parameters`, which are in the optimizer's order. Returns the history and the best weights.

    Without a file that can be read, nothing changes: training from the first step reaches the same result.
    """
    stored: dict[str, dict[str, torch.Tensor]] = defaultdict(dict)
    try:
        with safe_open(path, framework="pt") as file:
            metadata = file.metadata()
            if int(metadata["format_version"]) > FORMAT_VERSION:
                raise InputError(
                    f"{path} has a newer format version than this release reads; upgrade peft-struct"
                )
            for key in file.offset_keys():
                part, name = key.split("/", 1)
                stored[name][part] = file.get_tensor(key).clone()
    except (SafetensorError, FileNotFoundError):
        return History(), {}
    if {name: parts["weight"].shape for name, parts in stored.items()} != {
        name: parameter.shape for name, parameter in parameters.items()
    }:
        raise InputError(
            f"{path} holds other parameters than this run trains; delete it to start the run again"
        )
    best = {name: parts.pop("best") for name, parts in stored.items() if "best" in parts}
    with torch.no_grad():
        for name, parameter in parameters.items():
            parameter.copy_(stored[name].pop("weight"))
    state = {number: stored[name] for number, name in enumerate(parameters) if stored[name]}
    optimizer.load_state_dict({**optimizer.state_dict(), "state": state})
    return History(**json.loads(metadata["history"])), best
