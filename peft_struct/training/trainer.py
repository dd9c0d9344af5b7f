"""The Trainer for adapters and for CAPS. Its result is the same however often it is interrupted."""

import math
import time
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from pathlib import Path
from statistics import fmean
from typing import Any

import numpy as np
import torch
import transformers
from torch import Tensor, nn

from peft_struct.errors import DivergedError
from peft_struct.methods.upstream import enable_checkpointing
from peft_struct.speed.training import speed_up
from peft_struct.tasks.collation import Collator, Row
from peft_struct.tasks.kinds import Kind
from peft_struct.training.checkpoint import History, load_checkpoint, save_checkpoint
from peft_struct.training.loss_scaling import LossScaling
from peft_struct.training.memory import PeakMemory
from peft_struct.training.precision import autocast
from peft_struct.training.runtime import Runtime


@dataclass(frozen=True, kw_only=True)
class Job:
    """What to train on, and how.

    Attributes:
        batches: From a step's number, counted from 0, to the batches whose mean losses it adds up.
        rate_of: From a trainable parameter's name to its highest learning rate.
        after_step: Called with each step's number, counted from 1, outside the training time. It may return
            validation results, for the trackers. If they have a `score` and a `loss`, the best step's
            weights are kept.
        before_saving: Called on the first rank before each checkpoint.
        patience: Stop after this many validations with neither a better score nor a lower loss; 0 never.
        checkpoint: The file to go on from, and to renew now and then.
        logs: The folder for the trackers in `Runtime.report_to`.
    """

    kind: Kind
    collator: Collator
    batches: Callable[[int], Sequence[Sequence[Row]]]
    rate_of: Callable[[str], float]
    after_step: Callable[[int], dict[str, Any] | None]
    before_saving: Callable[[], None] = lambda: None
    steps: int
    warmup: int
    accumulation: int
    precision: str
    seed: int
    patience: int = 0
    weight_decay: float = 0.0
    max_grad_norm: float = 1.0
    checkpoint: Path
    logs: Path

    def rate_factor(self, step: int) -> float:
        """The share of the learning rate at `step`, from 0: a linear rise, then a linear fall."""
        return min((step + 1) / (self.warmup + 1), (self.steps - step) / (self.steps - self.warmup))


def trainable_parameters(model: nn.Module) -> dict[str, nn.Parameter]:
    return {name: parameter for name, parameter in model.named_parameters() if parameter.requires_grad}


class ResumableTrainer(transformers.Trainer):
    """Takes ready-made batches in a fixed order, and keeps all its state in one safetensors file.

    Making one loads the job's checkpoint into `model` and `history`, if there is one.
    """

    def __init__(
        self, model: nn.Module, job: Job, runtime: Runtime, memory: PeakMemory | None = None
    ) -> None:
        self.job, self.runtime, self._memory, ranks = job, runtime, memory, runtime.ranks
        if runtime.gradient_checkpointing:
            enable_checkpointing(model)
        speed_up(model)
        by_rate = sorted(trainable_parameters(model).items(), key=lambda item: -job.rate_of(item[0]))
        self._weights = dict(by_rate)  # in the optimizer's order
        groups: dict[float, list[nn.Parameter]] = {}
        for name, parameter in by_rate:
            groups.setdefault(job.rate_of(name), []).append(parameter)
        self._adam = torch.optim.AdamW(
            [{"params": group, "lr": rate} for rate, group in groups.items()],
            weight_decay=job.weight_decay,
            fused=True,
        )
        self.history, self._best = ranks.each(
            lambda: load_checkpoint(job.checkpoint, self._weights, self._adam)
        )
        self.start = start = len(self.history.losses)
        is_scaled = job.precision == "float16"
        self._scaling = (
            LossScaling(self._adam, ranks.device, job.max_grad_norm, self.history.loss_scale)
            if is_scaled
            else None
        )
        self._objective = _Objective(model, job, runtime, self._scaling)
        arguments = OneDevicePerProcess(
            output_dir=str(job.logs if runtime.report_to else job.checkpoint.parent),
            run_name=job.logs.name,
            max_steps=job.steps - start,
            per_device_train_batch_size=1,
            gradient_accumulation_steps=job.accumulation,
            train_sampling_strategy="sequential",
            max_grad_norm=0 if is_scaled else job.max_grad_norm,
            use_cpu=ranks.device.type == "cpu",
            dataloader_pin_memory=False,
            remove_unused_columns=False,
            ddp_find_unused_parameters=True,
            logging_steps=1,
            logging_nan_inf_filter=False,
            save_strategy="no",
            disable_tqdm=True,
            report_to=list(runtime.report_to) or "none",
        )
        arguments.mixed_precision = "no"  # whatever `accelerate config` put into the environment
        super().__init__(
            model=self._objective,
            args=arguments,
            train_dataset=MicroBatches(job, ranks.count * job.accumulation, start),
            data_collator=lambda items: items[0],
            optimizers=(
                self._adam,
                torch.optim.lr_scheduler.LambdaLR(self._adam, lambda done: job.rate_factor(start + done)),
            ),
            callbacks=[self._scaling] if self._scaling else None,
        )
        self.remove_callback(transformers.PrinterCallback)

    def run(self) -> History:
        """Train to the last step, an early stop or a divergence. The model is left with the best weights."""
        monitor = self.runtime.monitor
        if self.start:
            monitor.note(f"{monitor.heading} resumes after step {self.start} of {self.job.steps}".strip())
        self._stepped = self._saved = time.monotonic()
        try:
            with monitor.bar("training", self.job.steps, self.start) as self._show_progress:
                self.train()
            if not all(parameter.isfinite().all() for parameter in self._weights.values()):
                raise DivergedError(
                    "diverged at the last step: the weights are not finite; lower --learning-rate"
                )
        except DivergedError as error:
            if not self._best:
                raise
            self.history.divergence = str(error)
            monitor.note(
                f"{monitor.heading} {error}. The weights of step {self.history.best['step']} are kept."
            )
        finally:
            self.accelerator.free_memory()
        with torch.no_grad():
            for name, weights in self._best.items():
                self._weights[name].copy_(weights)
        return self.history

    def log(self, logs: dict[str, float], *args: Any, **kwargs: Any) -> None:
        """Trainer calls this after each step, with its loss, and once more at the end."""
        if "loss" in logs:
            if self._scaling:
                logs["grad_norm"] = self._scaling.gradient_norm
            logs |= self._finish_step(logs["loss"], logs["grad_norm"])
        # A tracker counts from the first start, and Trainer from this one.
        self.state.global_step += self.start
        super().log(logs, *args, **kwargs)
        self.state.global_step -= self.start
        self.state.log_history.clear()

    def _finish_step(self, loss: float, gradient_norm: float) -> dict[str, float]:
        """Record, validate and save. Returns what the trackers are to know of a validation."""
        job, history, ranks = self.job, self.history, self.runtime.ranks
        step = len(history.losses) + 1
        if not (math.isfinite(loss) and math.isfinite(gradient_norm)):
            ranks.share_failure(self._objective.error)
            raise DivergedError(
                f"diverged at step {step}: the loss or its gradient is not finite; lower --learning-rate"
                + (", or use --precision float32" if self._scaling else "")
            )
        history.add_step(loss, time.monotonic() - self._stepped, is_first=step == self.start + 1)
        history.peak_memory_bytes = max(history.peak_memory_bytes, self._memory.bytes if self._memory else 0)
        self._show_progress(step, f"loss {fmean(history.losses[-10:]):.3f}")
        validation = job.after_step(step)
        stops = step == job.steps
        if validation and "score" in validation:
            history.validations.append({"step": step, **validation})
            if history.best["step"] == step:
                self._best = {
                    name: weights.detach().to("cpu", copy=True) for name, weights in self._weights.items()
                }
            stops |= 0 < job.patience <= history.validations_without_gain(job.warmup)
            self.control.should_training_stop |= stops
        if ranks.is_first and not stops and time.monotonic() - self._saved >= self.runtime.checkpoint_seconds:
            job.before_saving()
            save_checkpoint(job.checkpoint, self._weights, self._adam, history, self._best)
            self._saved = time.monotonic()
        self._stepped = time.monotonic()
        return {f"eval_{key}": value for key, value in (validation or {}).items() if isinstance(value, float)}


class MicroBatches(torch.utils.data.Dataset):
    """Each step's batches, dealt into `parts`: one for every rank and accumulation pass."""

    def __init__(self, job: Job, parts: int, start: int) -> None:
        self._job, self._parts, self._start = job, parts, start
        self._latest: tuple[int, Sequence[Sequence[Row]]] = (-1, ())

    def __len__(self) -> int:
        return (self._job.steps - self._start) * self._parts

    def __getitem__(self, index: int) -> dict[str, Any]:
        job, parts = self._job, self._parts
        step, part = divmod(index + self._start * parts, parts)
        if self._latest[0] != step:
            self._latest = step, job.batches(step)
        batches, weights = [], []
        for rows in self._latest[1]:
            batches.append(job.kind.collate(job.collator, rows[part::parts]))
            # Trainer averages the parts' mean losses; this weight makes that the mean over the whole batch.
            tokens = [row.num_target_tokens for row in rows]
            weights.append(parts * sum(tokens[part::parts]) / sum(tokens))
        dropout_seed = int(np.random.SeedSequence([job.seed, step, part]).generate_state(1)[0])
        return {"batches": batches, "weights": weights, "dropout_seed": dropout_seed}


class _Objective(nn.Module):
    """All of a step's forward passes as one module, which is what data parallelism expects."""

    def __init__(self, model: nn.Module, job: Job, runtime: Runtime, scaling: LossScaling | None) -> None:
        super().__init__()
        self.model = model
        self.error: Exception | None = None
        self._job, self._ranks, self._scaling = job, runtime.ranks, scaling

    def forward(
        self, batches: list[dict[str, Tensor]], weights: list[float], dropout_seed: int
    ) -> dict[str, Tensor]:
        torch.manual_seed(dropout_seed)
        try:
            with autocast(self._job.precision, self._ranks.device):
                losses = [self._job.kind.loss(self.model, batch) for batch in batches]
            loss = torch.stack([each * weight for each, weight in zip(losses, weights, strict=True)]).sum()
        except Exception as error:
            if self._ranks.count == 1:
                raise
            # The other ranks are waiting for this one's gradients. NaN ones tell them all to stop.
            self.error = error
            loss = (
                torch.stack([each.sum() for each in trainable_parameters(self.model).values()]).sum()
                * math.nan
            )
        if self._scaling:
            loss.register_hook(self._scaling.scaler.scale)
        return {"loss": loss}


class OneDevicePerProcess(transformers.TrainingArguments):
    @property
    def n_gpu(self) -> int:
        # Seeing several GPUs, Trainer would pick nn.DataParallel and multiply the batch size.
        return min(super().n_gpu, 1)
