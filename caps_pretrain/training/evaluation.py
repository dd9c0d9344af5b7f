"""Held-out scores for each objective and language."""

from itertools import islice
from typing import Any

import numpy as np
import torch

from caps_pretrain.training.setup import GENERATION, Setup
from peft_struct.tasks.collation import IGNORED_LABEL, Row
from peft_struct.training.batch_order import prediction_batches
from peft_struct.training.evaluation import evaluating


def evaluate(setup: Setup, step: int) -> list[dict[str, Any]]:
    """Every rank scores its part of the same rows, and all get the whole result."""
    scores = []
    for objective in setup.settings.objectives:
        for language in setup.validation:
            rows = _held_out_rows(setup, objective, language)
            if not rows:
                continue
            part = rows[setup.ranks.index :: setup.ranks.count]
            loss, right, exact = np.sum(setup.ranks.gather(_totals(setup, part)), axis=0).tolist()
            tokens = sum(row.num_target_tokens for row in rows)
            scores.append(
                {
                    "step": step,
                    "objective": objective,
                    "language": language,
                    "rows": len(rows),
                    "loss": loss / tokens,
                    "token_accuracy": 100 * right / tokens,
                    "exact_match": 100 * exact / len(rows),
                }
            )
    return scores


def _held_out_rows(setup: Setup, objective: str, language: str) -> list[Row]:
    """The same rows, with the same noise, at every step and for every seed."""
    functions, noise = setup.validation[language], np.random.default_rng(0)
    encoded = (
        setup.encoder.encode(functions[int(at)], objective, noise) for at in noise.permutation(len(functions))
    )
    return list(islice(filter(None, encoded), setup.settings.eval_rows))


def _totals(setup: Setup, rows: list[Row]) -> list[float]:
    """The summed loss, the tokens predicted rightly, and the rows with every token right.

    Greedy decoding writes a target exactly if and only if each of its tokens is the likeliest after the
    true ones before it, so one forward pass gives the exact match that generation would.
    """
    totals = torch.zeros(3, dtype=torch.float64)
    for numbers in prediction_batches(
        [len(row.source) for row in rows], setup.settings.batch_size // setup.shares
    ):
        batch = {
            name: ids.to(setup.ranks.device)
            for name, ids in GENERATION.collate(setup.collator, [rows[at] for at in numbers]).items()
        }
        with evaluating(setup.model, setup.settings.precision, setup.ranks.device):
            logits = setup.model(**batch, use_cache=False).logits
        labels = batch["labels"]
        counted = labels != IGNORED_LABEL
        loss = torch.nn.functional.cross_entropy(logits[counted].float(), labels[counted], reduction="sum")
        right = logits.argmax(-1) == labels
        totals += torch.stack([loss, right.sum(), (right == counted).all(-1).sum()]).cpu()
    return totals.tolist()
