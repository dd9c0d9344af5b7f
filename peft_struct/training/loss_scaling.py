"""Keeps float16 gradients from vanishing. accelerate's own scaler cannot be tested without a GPU."""

import math
from typing import Any

import torch
from transformers import TrainerCallback


class LossScaling(TrainerCallback):
    """Scales, unscales and clips the gradients. A step in which they overflow changes no weight.

    `state` is the scaler's, which is kept up to date for the checkpoint.
    """

    def __init__(
        self,
        optimizer: torch.optim.Optimizer,
        device: torch.device,
        max_grad_norm: float,
        state: dict[str, Any],
    ) -> None:
        self.scaler = torch.amp.GradScaler(device.type, init_scale=2.0**14, growth_interval=200)
        if state:
            self.scaler.load_state_dict(state)
        self._optimizer, self._max_grad_norm, self._state = optimizer, max_grad_norm, state
        self.gradient_norm = 0.0

    def on_pre_optimizer_step(self, *_: Any, **__: Any) -> None:
        self.scaler.unscale_(self._optimizer)
        parameters = [each for group in self._optimizer.param_groups for each in group["params"]]
        self.gradient_norm = float(torch.nn.utils.clip_grad_norm_(parameters, self._max_grad_norm))
        self.scaler.update()
        self._state |= self.scaler.state_dict()
        if not math.isfinite(self.gradient_norm) and self.scaler.get_scale() >= 1:
            self._optimizer.zero_grad()
            self.gradient_norm = 0.0
