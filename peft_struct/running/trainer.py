"""transformers' Trainer, set up to take ready-made batches in the order given."""

import math
from collections.abc import Callable
from pathlib import Path
from typing import Any

import torch
from transformers import PrinterCallback, Trainer, TrainerCallback, TrainingArguments


def run_steps(
    objective: torch.nn.Module,
    shares: torch.utils.data.Dataset,
    optimizer: torch.optim.Optimizer,
    schedule: torch.optim.lr_scheduler.LambdaLR,
    after_step: Callable[[float, float], None],
    *,
    folder: Path,
    steps: int,
    accumulation: int,
    max_grad_norm: float,
    device: torch.device,
    loss_scale: dict[str, Any] | None,
) -> None:
    """Take `steps` optimizer steps, each on the next ranks times `accumulation` items of `shares`.

    An item is the keyword arguments of `objective`, which returns a dict with `loss` and sees to its own
    autocast. `after_step` gets the loss, averaged over the step's items, and the gradient's norm.
    For float16, `loss_scale` is the scaler's state, which is kept up to date.
    """
    scaling = (
        None if loss_scale is None else _LossScaling(objective, optimizer, device, max_grad_norm, loss_scale)
    )
    arguments = _OneDevicePerProcess(
        output_dir=str(folder),
        max_steps=steps,
        per_device_train_batch_size=1,
        gradient_accumulation_steps=accumulation,
        train_sampling_strategy="sequential",
        max_grad_norm=0 if scaling else max_grad_norm,
        use_cpu=device.type == "cpu",
        dataloader_pin_memory=False,
        remove_unused_columns=False,
        ddp_find_unused_parameters=True,
        logging_steps=1,
        logging_nan_inf_filter=False,
        save_strategy="no",
        disable_tqdm=True,
        report_to="none",
    )
    arguments.mixed_precision = "no"  # whatever `accelerate config` put into the environment
    trainer = Trainer(
        model=objective,
        args=arguments,
        train_dataset=shares,
        data_collator=lambda items: items[0],
        optimizers=(optimizer, schedule),
        callbacks=[*([scaling] if scaling else []), _AfterStep(after_step)],
    )
    trainer.remove_callback(PrinterCallback)
    try:
        trainer.train()
    finally:
        trainer.accelerator.free_memory()


class _AfterStep(TrainerCallback):
    def __init__(self, action: Callable[[float, float], None]) -> None:
        self._action = action

    def on_log(self, args: Any, state: Any, control: Any, logs: dict[str, float], **_: Any) -> None:
        state.log_history.clear()
        if "loss" in logs:
            self._action(logs["loss"], logs["grad_norm"])


class _LossScaling(TrainerCallback):
    """Keeps float16 gradients from vanishing. A step in which they overflow changes no weight."""

    def __init__(
        self,
        objective: torch.nn.Module,
        optimizer: torch.optim.Optimizer,
        device: torch.device,
        max_grad_norm: float,
        state: dict[str, Any],
    ) -> None:
        self._scaler = torch.amp.GradScaler(device.type, init_scale=2.0**14, growth_interval=200)
        if state:
            self._scaler.load_state_dict(state)
        self._optimizer, self._max_grad_norm, self._state = optimizer, max_grad_norm, state
        objective.register_forward_hook(self._scale)

    def _scale(self, module: Any, args: Any, output: dict[str, torch.Tensor]) -> None:
        output["loss"].register_hook(self._scaler.scale)

    def on_pre_optimizer_step(self, *_: Any, **__: Any) -> None:
        self._scaler.unscale_(self._optimizer)
        parameters = [each for group in self._optimizer.param_groups for each in group["params"]]
        self._norm = float(torch.nn.utils.clip_grad_norm_(parameters, self._max_grad_norm))
        self._scaler.update()
        self._state |= self._scaler.state_dict()
        if not math.isfinite(self._norm) and self._scaler.get_scale() >= 1:
            self._optimizer.zero_grad()
            self._norm = 0.0

    def on_log(self, *_: Any, logs: dict[str, float], **__: Any) -> None:
        logs["grad_norm"] = self._norm


class _OneDevicePerProcess(TrainingArguments):
    @property
    def n_gpu(self) -> int:
        # Seeing several GPUs, Trainer would pick nn.DataParallel and multiply the batch size.
        return min(super().n_gpu, 1)
