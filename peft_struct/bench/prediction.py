"""Applying a trained adapter. `bench` scores through this too, so the two cannot disagree."""

import time
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import torch

from peft_struct.bench.adapter import Card, load_trained
from peft_struct.metrics import score
from peft_struct.running.precision import autocast, place, resolve_precision
from peft_struct.running.progress import Monitor
from peft_struct.running.ranks import Ranks, RunError
from peft_struct.tasks import Example, Input, Task, read_inputs
from peft_struct.tasks.batch_order import prediction_batches
from peft_struct.tasks.collation import Row, encode_input
from peft_struct.tasks.columns import Columns

# Decoding is bound by reading the weights and keeps no activations, so its batches can be this much larger.
DECODING_FACTOR = 4


@dataclass(frozen=True)
class Outputs:
    values: list[Any]  # text, or class indices
    cut: list[bool]
    seconds: float


class Predictor:
    """A loaded adapter. The keywords replace what its card says."""

    def __init__(
        self,
        folder: Path,
        ranks: Ranks,
        *,
        backbone: str | None = None,
        beams: int | None = None,
        batch_size: int | None = None,
        precision: str | None = None,
    ) -> None:
        card = Card.read(folder)
        self._ranks, self._task = ranks, card.task
        self._model, self._backbone = load_trained(folder, card, backbone)
        self._collator = self._backbone.collator(card.method)
        self._precision = resolve_precision(precision or card.settings["precision"], ranks.device)
        self._beams = beams or card.settings["beams"]
        trained_on = card.settings["batch_size"] // card.settings["accumulation"]
        hypotheses = DECODING_FACTOR * trained_on if card.task.kind == "generation" else 1
        self._batch_size = batch_size or max(trained_on, hypotheses // self._beams)
        place(self._model.eval(), self._precision, ranks.device)

    def __call__(self, items: Sequence[Example | Input], monitor: Monitor) -> Outputs:
        """Predict for `items`. Ranks take whole batches in turn, so their number changes no result."""
        ranks = self._ranks
        rows = [encode_input(self._backbone.codec, item, self._task.source_length) for item in items]
        batches = prediction_batches(rows, self._batch_size)[ranks.index :: ranks.count]

        def predict_share() -> dict[int, Any]:
            found: dict[int, Any] = {}
            # One autocast region, and not inference_mode, so that trained weights are cast only once.
            with (
                monitor.bar("predicting", sum(map(len, batches))) as update,
                torch.no_grad(),
                autocast(self._precision, ranks.device),
            ):
                for batch in batches:
                    found.update(zip(batch, self._answer([rows[number] for number in batch]), strict=True))
                    update(len(found), "")
            return found

        began = time.monotonic()
        values = {
            number: value
            for share in ranks.gather(ranks.each(predict_share))
            for number, value in share.items()
        }
        seconds = time.monotonic() - began
        return Outputs([values[number] for number in range(len(rows))], [row.cut for row in rows], seconds)

    def _answer(self, rows: list[Row]) -> list[Any]:
        collator = self._collator
        batch = {name: tensor.to(self._ranks.device) for name, tensor in collator(rows).items()}
        if self._task.kind != "generation":
            logits = self._model(**batch, use_cache=False).logits
            if not logits.isfinite().all():
                raise RunError("diverged: the model's outputs are not finite")
            return logits.argmax(-1).tolist()
        ids = self._model.generate(
            **batch,
            max_new_tokens=self._task.target_length,
            num_beams=self._beams,
            do_sample=False,
            use_cache=True,
        )
        written = ids[:, batch["input_ids"].shape[1] :] if collator.decoder_only else ids
        return [self._backbone.codec.decode(row).strip() for row in written.tolist()]


def score_outputs(task: Task, outputs: Outputs, examples: Sequence[Example]) -> dict[str, float]:
    """Score against the references as the data has them, neither cut nor tokenized."""
    references = [example.target for example in examples]
    return score(
        task.metrics,
        outputs.values,
        references,
        language=task.target_language,
        num_labels=len(task.labels) or None,
    )


@dataclass(frozen=True)
class Prediction:
    name: str  # where the input came from
    source: str
    second: str | None
    prediction: str  # text, or a label's name
    cut: bool  # whether the model saw only the start of the input


def predict(
    adapter: str | Path,
    inputs: str | Path | None = None,
    *,
    columns: Columns = None,
    backbone: str | None = None,
    beams: int | None = None,
    batch_size: int | None = None,
    precision: str = "auto",
    quiet: bool = False,
) -> list[Prediction]:
    """Apply the adapter in a folder to a file, a folder of code, or (None or `-`) standard input.

    `backbone` is for a backbone that has moved. `auto` precision is the adapter's own, unless that is
    bfloat16 and this hardware lacks it. Under a launcher, every rank gets all the predictions.
    """
    folder, ranks = Path(adapter).expanduser(), Ranks()
    monitor = Monitor(quiet=quiet or not ranks.is_first)
    card = Card.read(folder)
    notes: list[str] = []
    items = ranks.first(
        lambda: read_inputs(
            inputs, card.task, columns=columns, training_columns=card.settings["columns"], notes=notes
        )
    )
    for note in notes:
        monitor.note(note)
    if precision == "auto" and card.settings["precision"] == "float32":
        precision = "float32"
    predictor = ranks.each(
        lambda: Predictor(
            folder, ranks, backbone=backbone, beams=beams, batch_size=batch_size, precision=precision
        )
    )
    outputs = predictor(items, monitor)
    if any(outputs.cut):
        monitor.note(
            f"{sum(outputs.cut):,} of {len(items):,} inputs were cut to {card.task.source_length} tokens."
        )
    labels = card.task.labels
    return [
        Prediction(item.name, item.source, item.second, labels[value] if labels else value, cut)
        for item, value, cut in zip(items, outputs.values, outputs.cut, strict=True)
    ]
