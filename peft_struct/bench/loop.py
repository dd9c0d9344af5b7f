"""Training whose result depends on the seed alone, however often it is interrupted."""

import math
import time
from pathlib import Path
from statistics import fmean
from typing import Any

import numpy as np
import torch
from torch import nn

from peft_struct.bench.experiment import Experiment
from peft_struct.bench.methods import HEAD_RATE
from peft_struct.running.checkpoint import History, load_checkpoint, save_checkpoint
from peft_struct.running.memory import PeakMemory
from peft_struct.running.precision import autocast
from peft_struct.running.ranks import RunError
from peft_struct.running.trainer import run_steps
from peft_struct.tasks.batch_order import training_batches
from peft_struct.tasks.collation import Collator


class DivergedError(RunError):
    """The run's weights are ruined, so there is nothing to resume."""


def trainable_parameters(model: nn.Module) -> dict[str, nn.Parameter]:
    return {name: parameter for name, parameter in model.named_parameters() if parameter.requires_grad}


def optimize(
    model: nn.Module,
    experiment: Experiment,
    method: str,
    seed: int,
    rate: float,
    checkpoint: Path,
    memory: PeakMemory,
) -> History:
    """Train `model`, going on from `checkpoint` if it exists and renewing it now and then."""
    ranks, settings, steps = experiment.ranks, experiment.settings, experiment.steps
    groups = _rate_groups(model, rate)
    parameters = {name: parameter for _, group in groups for name, parameter in group.items()}
    optimizer = torch.optim.AdamW(
        [{"params": list(group.values()), "lr": group_rate} for group_rate, group in groups],
        weight_decay=settings.weight_decay,
        fused=True,
    )
    history = ranks.each(
        lambda: load_checkpoint(checkpoint, parameters, optimizer) if checkpoint.exists() else History()
    )
    start = len(history.losses)
    if start:
        experiment.monitor.note(f"{experiment.monitor.heading} resumes after step {start} of {steps}")
    warmup = settings.warmup(steps)
    schedule = torch.optim.lr_scheduler.LambdaLR(
        optimizer,
        lambda done: min((start + done + 1) / (warmup + 1), (steps - start - done) / (steps - warmup)),
    )
    objective = _Objective(model, experiment)
    stepped = saved = time.monotonic()

    def after_step(loss: float, gradient_norm: float) -> None:
        nonlocal stepped, saved
        step = len(history.losses) + 1
        if not (math.isfinite(loss) and math.isfinite(gradient_norm)):
            ranks.share_failure(objective.error)
            raise DivergedError(
                f"diverged at step {step}: the loss or its gradient is not finite; lower --learning-rate"
            )
        history.add_step(loss, time.monotonic() - stepped, is_first=step == start + 1)
        history.peak_memory_bytes = max(history.peak_memory_bytes, memory.bytes)
        update(step, f"loss {fmean(history.losses[-10:]):.3f}")
        if ranks.is_first and step < steps and time.monotonic() - saved >= experiment.checkpoint_seconds:
            save_checkpoint(checkpoint, parameters, optimizer, history)
            saved = time.monotonic()
        stepped = time.monotonic()

    with experiment.monitor.bar("training", steps, start) as update:
        run_steps(
            objective,
            _Shares(experiment, experiment.collators[method], seed, start),
            optimizer,
            schedule,
            after_step,
            folder=checkpoint.parent,
            steps=steps - start,
            accumulation=settings.accumulation,
            max_grad_norm=settings.max_grad_norm,
            device=ranks.device,
            loss_scale=history.loss_scale if settings.precision == "float16" else None,
        )
    _require_convergence(history.losses, parameters, experiment.outputs)
    return history


def _rate_groups(model: nn.Module, rate: float) -> list[tuple[float, dict[str, nn.Parameter]]]:
    """The trainable parameters by learning rate. A prefix needs a rate far above what suits a task head."""
    parameters = trainable_parameters(model)
    head = {name: parameter for name, parameter in parameters.items() if ".modules_to_save." in name}
    rest = {name: parameter for name, parameter in parameters.items() if name not in head}
    return [(rate, rest), (min(rate, HEAD_RATE), head)] if head else [(rate, rest)]


def _require_convergence(losses: list[float], parameters: dict[str, nn.Parameter], outputs: int) -> None:
    """Layer norms keep a ruined model's loss finite, so compare it with the start and with guessing."""
    if not all(parameter.isfinite().all() for parameter in parameters.values()):
        raise DivergedError("diverged at the last step: the weights are not finite; lower --learning-rate")
    last = fmean(losses[-max(5, len(losses) // 10) :])
    if len(losses) >= 10 and last > max(2 * losses[0], math.log(outputs)):
        raise DivergedError(
            f"diverged: the loss rose from {losses[0]:.3g} to {last:.3g}; lower --learning-rate"
        )


class _Shares(torch.utils.data.Dataset):
    """Each step's batch, dealt into one padded share for every rank and accumulation pass."""

    def __init__(self, experiment: Experiment, collator: Collator, seed: int, start: int) -> None:
        self._experiment, self._collator, self._seed, self._start = experiment, collator, seed, start
        self._parts = experiment.ranks.count * experiment.settings.accumulation
        self._batches = training_batches(
            experiment.rows, experiment.settings.batch_size, experiment.steps, seed, experiment.task.twins
        )

    def __len__(self) -> int:
        return (len(self._batches) - self._start) * self._parts

    def __getitem__(self, index: int) -> dict[str, Any]:
        step, part = divmod(index + self._start * self._parts, self._parts)
        rows = [self._experiment.rows[number] for number in self._batches[step]]
        share = rows[part :: self._parts]
        # Trainer averages the shares' mean losses; this weight makes that the mean over the whole batch.
        weight = self._parts * sum(row.predictions for row in share) / sum(row.predictions for row in rows)
        dropout_seed = int(np.random.SeedSequence([self._seed, step, part]).generate_state(1)[0])
        return {"batch": self._collator(share), "weight": weight, "dropout_seed": dropout_seed}


class _Objective(nn.Module):
    def __init__(self, model: nn.Module, experiment: Experiment) -> None:
        super().__init__()
        self.model = model
        self.error: Exception | None = None
        self._precision, self._ranks = experiment.settings.precision, experiment.ranks

    def forward(
        self, batch: dict[str, torch.Tensor], weight: float, dropout_seed: int
    ) -> dict[str, torch.Tensor]:
        """`batch` is a `Collator`'s, with labels."""
        torch.manual_seed(dropout_seed)
        try:
            with autocast(self._precision, self._ranks.device):
                loss = self.model(**batch, use_cache=False).loss
        except Exception as error:
            if self._ranks.count == 1:
                raise
            # The other ranks are waiting for this one's gradients. NaN ones tell them all to stop.
            self.error = error
            loss = (
                torch.stack([each.sum() for each in trainable_parameters(self.model).values()]).sum()
                * math.nan
            )
        return {"loss": loss.float() * weight}
