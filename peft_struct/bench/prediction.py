"""Applying a trained adapter. `bench` scores through this too, so the two cannot disagree."""

import time
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import torch

from peft_struct.bench.adapter import Card, load_trained
from peft_struct.metrics import score
from peft_struct.running.precision import autocast, move_to_device, resolve_precision
from peft_struct.running.progress import Monitor
from peft_struct.running.ranks import Ranks, RunError, is_out_of_memory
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
    unfinished: list[bool]
    seconds: float

    @property
    def counts(self) -> dict[str, int]:
        return {"unfinished": sum(self.unfinished), "empty": self.values.count("")}

    def notes(self, task: Task) -> list[str]:
        facts = {
            f"inputs were cut to {task.source_length} tokens": sum(self.cut),
            f"outputs stopped unfinished at {task.target_length} tokens": self.counts["unfinished"],
            "outputs are empty": self.counts["empty"],
        }
        return [f"{count:,} of {len(self.values):,} {fact}." for fact, count in facts.items() if count]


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
        self._precision = resolve_precision(
            precision or card.settings["precision"], ranks.device, self._backbone.model.name_or_path
        )
        self._beams = beams or card.settings["beams"]
        trained_on = card.settings["batch_size"] // card.settings["accumulation"]
        hypotheses = DECODING_FACTOR * trained_on if card.task.kind == "generation" else 1
        self._batch_size = batch_size or max(trained_on, hypotheses // self._beams)
        move_to_device(self._model.eval(), self._precision, ranks.device)

    def __call__(self, items: Sequence[Example | Input], monitor: Monitor, warm_up: bool = False) -> Outputs:
        """Predict for `items`. Ranks take whole batches in turn, so their number changes no result.

        With `warm_up`, the clock starts after a short first pass.
        """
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
                    answers = self._answer_in_memory([rows[number] for number in batch])
                    found.update(zip(batch, answers, strict=True))
                    update(len(found), "")
            return found

        def first_pass() -> None:
            with torch.no_grad(), autocast(self._precision, ranks.device):
                self._answer(rows[:1], 2)

        if warm_up:
            ranks.each(first_pass)
        began = time.monotonic()
        values = {
            number: value
            for share in ranks.gather(ranks.each(predict_share))
            for number, value in share.items()
        }
        seconds = time.monotonic() - began
        answers, unfinished = zip(*(values[number] for number in range(len(rows))), strict=True)
        return Outputs(list(answers), [row.cut for row in rows], list(unfinished), seconds)

    def _answer_in_memory(self, rows: list[Row]) -> list[tuple[Any, bool]]:
        """Halve a batch until it fits."""
        try:
            return self._answer(rows, self._task.target_length)
        except RuntimeError as error:
            if not is_out_of_memory(error):
                raise
        if len(rows) == 1:
            raise RunError("out of memory on a single input; lower --beams, or pass --device cpu")
        return self._answer_in_memory(rows[: len(rows) // 2]) + self._answer_in_memory(rows[len(rows) // 2 :])

    def _answer(self, rows: list[Row], length: int) -> list[tuple[Any, bool]]:
        """Each row's answer, and whether it stopped at `length` tokens without ending."""
        collator = self._collator
        batch = {name: tensor.to(self._ranks.device) for name, tensor in collator(rows).items()}
        if self._task.kind != "generation":
            logits = self._model(**batch, use_cache=False).logits
            if not logits.isfinite().all():
                raise RunError("diverged: the model's outputs are not finite")
            return [(label, False) for label in logits.argmax(-1).tolist()]
        ids = self._model.generate(
            **batch,
            max_new_tokens=length,
            num_beams=self._beams,
            do_sample=False,
            use_cache=True,
        )
        written = ids[:, batch["input_ids"].shape[1] :] if collator.decoder_only else ids[:, 1:]
        ends = torch.tensor(self._model.generation_config.eos_token_id, device=ids.device)
        texts = [self._backbone.codec.decode(row).strip() for row in written.tolist()]
        return list(zip(texts, (~torch.isin(written, ends).any(1)).tolist(), strict=True))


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
    unfinished: bool = False  # whether the output stopped at the target length


def predict(
    adapter: str | Path,
    inputs: str | Path | None = None,
    *,
    columns: Columns = None,
    backbone: str | None = None,
    beams: int | None = None,
    batch_size: int | None = None,
    precision: str = "auto",
    device: str = "auto",
    read_as: str | None = None,
    quiet: bool = False,
) -> list[Prediction]:
    """Apply the adapter in a folder to a file, a folder of code, or (None or `-`) standard input.

    `backbone` is for a backbone that has moved. `auto` precision is float32 for an adapter trained so,
    and otherwise the hardware's best. `read_as` is `source` or `lines`, for a file that could be either.
    Under a launcher, every rank gets all the predictions.
    """
    folder, ranks = Path(adapter).expanduser(), Ranks(device)
    monitor = Monitor(quiet=quiet or not ranks.is_first)
    card = Card.read(folder)
    notes: list[str] = []
    items = ranks.first(
        lambda: read_inputs(
            inputs,
            card.task,
            columns=columns,
            training_columns=card.settings["columns"],
            read_as=read_as,
            notes=notes,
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
    for note in outputs.notes(card.task):
        monitor.note(note)
    labels = card.task.labels
    return [
        Prediction(item.name, item.source, item.second, labels[value] if labels else value, cut, unfinished)
        for item, value, cut, unfinished in zip(
            items, outputs.values, outputs.cut, outputs.unfinished, strict=True
        )
    ]
