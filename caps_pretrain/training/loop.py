"""CAPS as a job for peft-struct's Trainer."""

from collections.abc import Callable
from functools import lru_cache
from pathlib import Path
from typing import Any

from caps_pretrain.training.evaluation import evaluate
from caps_pretrain.training.setup import GENERATION, Setup
from peft_struct.training.checkpoint import History
from peft_struct.training.runtime import Runtime
from peft_struct.training.trainer import Job, ResumableTrainer


def optimize(
    setup: Setup,
    state: Path,
    logs: Path,
    log: dict[str, list[Any]],
    save_log: Callable[[], None],
    runtime: Runtime,
) -> History:
    """Train `setup.model`, going on from the file `state` if it exists, and fill in `log`.

    A step adds up the losses of its batches, which is the paper's Equation 4, or with one batch Equation 3.
    """
    settings = setup.settings
    step_rows = lru_cache(maxsize=4)(setup.step_rows)  # Trainer reads a little ahead

    def score(step: int) -> dict[str, float]:
        scores = evaluate(setup, step) if settings.evaluates_after(step) else []
        log["held_out"] += scores
        for each in scores:
            runtime.monitor.note(
                "step {step}, {objective} in {language}: held-out loss {loss:.3f}, token accuracy "
                "{token_accuracy:.1f}, exact match {exact_match:.1f} ({rows} rows)".format_map(each)
            )
        if scores:
            runtime.ranks.first(save_log)
        return {"{objective}_{language}_loss".format_map(each): each["loss"] for each in scores}

    def after_step(step: int) -> dict[str, float]:
        batches, skipped = step_rows(step - 1)
        log["cut"].append(sum(row.cut for rows in batches for row in rows))
        log["skipped"].append(skipped)
        return score(step)

    job = Job(
        kind=GENERATION,
        collator=setup.collator,
        batches=lambda step: step_rows(step)[0],
        rate_of=lambda name: settings.learning_rate,
        after_step=after_step,
        before_saving=save_log,
        steps=settings.steps,
        warmup=settings.steps // 10 if settings.warmup_steps is None else settings.warmup_steps,
        accumulation=settings.accumulation,
        precision=settings.precision,
        seed=settings.seed,
        checkpoint=state,
        logs=logs,
    )
    trainer = ResumableTrainer(setup.model.to(runtime.ranks.device), job, runtime)
    # The log is saved before the state, so after a kill it may be ahead, but never behind.
    log["held_out"] = [each for each in log["held_out"] if each["step"] <= trainer.start]
    del log["cut"][trainer.start :], log["skipped"][trainer.start :]
    if not log["held_out"]:
        score(0)
    return trainer.run()
