"""The steps of a run, on transformers' Trainer, with a checkpoint now and then."""

import math
import time
from collections.abc import Callable
from functools import lru_cache
from pathlib import Path
from statistics import fmean
from typing import Any

import numpy as np
import torch
from torch import nn

from caps_pretrain.training.evaluation import evaluate
from caps_pretrain.training.setup import Setup
from peft_struct.errors import InputError
from peft_struct.running.checkpoint import History, load_checkpoint, save_checkpoint
from peft_struct.running.precision import autocast
from peft_struct.running.progress import Monitor
from peft_struct.running.trainer import run_steps


def optimize(
    setup: Setup,
    state: Path,
    log: dict[str, list[Any]],
    save_log: Callable[[], None],
    checkpoint_seconds: float,
    monitor: Monitor,
) -> History:
    """Train `setup.model`, going on from the file `state` if it exists, and fill in `log`."""
    settings, ranks = setup.settings, setup.ranks
    parameters = dict(setup.model.to(ranks.device).named_parameters())
    optimizer = torch.optim.AdamW(parameters.values(), settings.learning_rate, weight_decay=0.0, fused=True)
    history = ranks.each(
        lambda: load_checkpoint(state, parameters, optimizer) if state.exists() else History()
    )
    start = len(history.losses)
    if start:
        monitor.note(f"Going on after step {start} of {settings.steps}.")
    # The log is saved before the state, so after a kill it may be ahead, but never behind.
    log["held_out"] = [score for score in log["held_out"] if score["step"] <= start]
    del log["cut"][start:], log["skipped"][start:]

    def score(step: int) -> None:
        scores = evaluate(setup, step) if settings.evaluates_after(step) else []
        log["held_out"] += scores
        for each in scores:
            monitor.note(
                "step {step}, {objective} in {language}: held-out loss {loss:.3f}, token accuracy "
                "{token_accuracy:.1f}, exact match {exact_match:.1f} ({rows} rows)".format_map(each)
            )
        if scores:
            ranks.first(save_log)

    stepped = saved = time.monotonic()

    def save() -> None:
        save_log()
        save_checkpoint(state, parameters, optimizer, history)

    def after_step(loss: float, gradient_norm: float) -> None:
        nonlocal stepped, saved
        step = len(history.losses) + 1
        if not (math.isfinite(loss) and math.isfinite(gradient_norm)):
            raise InputError(
                f"training diverged at step {step}; lower --learning-rate, and use another --out"
            )
        history.add_step(loss, time.monotonic() - stepped, is_first=step == start + 1)
        batches, skipped = shares.step_rows(step - 1)
        log["cut"].append(sum(row.cut for rows in batches for row in rows))
        log["skipped"].append(skipped)
        update(step, f"loss {fmean(history.losses[-10:]):.3f}")
        score(step)
        if step < settings.steps and ranks.first(lambda: time.monotonic() - saved >= checkpoint_seconds):
            ranks.first(save)
            saved = time.monotonic()
        stepped = time.monotonic()

    if not log["held_out"]:
        score(0)
    shares = _Shares(setup, start)
    rates = torch.optim.lr_scheduler.LambdaLR(optimizer, lambda done: settings.rate_factor(start + done))
    with monitor.bar("pre-training", settings.steps, start) as update:
        stepped = time.monotonic()
        run_steps(
            _SummedLoss(setup),
            shares,
            optimizer,
            rates,
            after_step,
            folder=state.parent,
            steps=settings.steps - start,
            accumulation=settings.accumulation,
            max_grad_norm=1.0,
            device=ranks.device,
            loss_scale=history.loss_scale if settings.precision == "float16" else None,
        )
    return history


class _Shares(torch.utils.data.Dataset):
    """Each step's batches, dealt into one share for every rank and accumulation pass."""

    def __init__(self, setup: Setup, start: int) -> None:
        self._setup, self._start = setup, start
        # Trainer reads a little ahead of the step that it takes.
        self.step_rows = lru_cache(maxsize=4)(setup.step_rows)

    def __len__(self) -> int:
        return (self._setup.settings.steps - self._start) * self._setup.shares

    def __getitem__(self, index: int) -> dict[str, Any]:
        count = self._setup.shares
        step, part = divmod(index + self._start * count, count)
        batches, weights = [], []
        for rows in self.step_rows(step)[0]:
            share = rows[part::count]
            batches.append(self._setup.collate(share))
            # Trainer averages the shares; this makes each objective's loss the mean over all its tokens.
            weights.append(
                count * sum(row.predictions for row in share) / sum(row.predictions for row in rows)
            )
        seed = int(np.random.SeedSequence([self._setup.settings.seed, step, part]).generate_state(1)[0])
        return {"batches": batches, "weights": weights, "dropout_seed": seed}


class _SummedLoss(nn.Module):
    """Equation 4 of the paper. With one batch a step, it is Equation 3."""

    def __init__(self, setup: Setup) -> None:
        super().__init__()
        self.model = setup.model
        self._precision, self._device = setup.settings.precision, setup.ranks.device

    def forward(
        self, batches: list[dict[str, torch.Tensor]], weights: list[float], dropout_seed: int
    ) -> dict[str, torch.Tensor]:
        """Each batch holds input_ids and attention_mask [rows, source], and labels [rows, target]."""
        torch.manual_seed(dropout_seed)
        with autocast(self._precision, self._device):
            losses = [self.model(**batch, use_cache=False).loss.float() for batch in batches]
        return {
            "loss": torch.stack([loss * weight for loss, weight in zip(losses, weights, strict=True)]).sum()
        }
