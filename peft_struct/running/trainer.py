"""transformers' Trainer, set up to take ready-made batches in the order given."""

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
) -> None:
    """Take `steps` optimizer steps, each on the next ranks times `accumulation` items of `shares`.

    An item is the keyword arguments of `objective`, which returns a dict with `loss` and sees to its own
    autocast. `after_step` gets the loss, averaged over the step's items, and the gradient's norm.
    """
    arguments = _OneDevicePerProcess(
        output_dir=str(folder),
        max_steps=steps,
        per_device_train_batch_size=1,
        gradient_accumulation_steps=accumulation,
        train_sampling_strategy="sequential",
        max_grad_norm=max_grad_norm,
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
        callbacks=[_AfterStep(after_step)],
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


class _OneDevicePerProcess(TrainingArguments):
    @property
    def n_gpu(self) -> int:
        # Seeing several GPUs, Trainer would pick nn.DataParallel and multiply the batch size.
        return min(super().n_gpu, 1)
