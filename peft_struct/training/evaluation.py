"""Running a model over rows, and scoring it. Validation, `bench` and `predict` share this, so they agree."""

import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field, replace
from functools import partial
from typing import Any

import torch

from peft_struct.backbones.codec import Codec
from peft_struct.errors import RunError
from peft_struct.graph.table import table_of
from peft_struct.metrics import score
from peft_struct.progress import Monitor
from peft_struct.retrieval.guidance import Guidance, fit_guidance
from peft_struct.retrieval.neighbours import Neighbour
from peft_struct.tasks import Example, Input, Task
from peft_struct.tasks.collation import Collator, Row, encode_row
from peft_struct.tasks.kinds.base import GUIDES, Output
from peft_struct.training.batch_order import prediction_batches
from peft_struct.training.precision import autocast
from peft_struct.training.ranks import Ranks, is_out_of_memory

# Rows are sorted by length within this many batches, and their results come together.
WINDOW_BATCHES = 16


@dataclass(frozen=True, kw_only=True)
class Evaluator:
    """A model on its device. `trained_batch_size` is the rows that one pass of training took."""

    model: Any
    codec: Codec
    collator: Collator
    task: Task
    reads_graphs: bool
    precision: str
    ranks: Ranks
    beams: int
    trained_batch_size: int
    batch_size: int | None = None
    guidance: Guidance = field(default_factory=Guidance)  # for rows that have a neighbour
    calibration: dict[str, Any] | None = None  # from `Kind.calibrate`

    @property
    def window(self) -> int:
        return self._batch_size * WINDOW_BATCHES

    @property
    def _batch_size(self) -> int:
        hypotheses = self.task.behaviour.prediction_factor * self.trained_batch_size
        return self.batch_size or max(self.trained_batch_size, hypotheses // self.beams)

    def encode(self, item: Example | Input, neighbour: Neighbour | None = None) -> Row:
        """What the model is asked, and nothing of the answer."""
        if self.task.behaviour.locates:
            return self.task.behaviour.encode_whole(item, None, self.codec, self.task, self.reads_graphs)
        texts, language = item.inputs, str(self.task.source_language)
        graphs = [table_of(text, language, self.codec.tokenizer) for text in texts if self.reads_graphs]
        return replace(encode_row(self.codec, self.task, texts, graphs=graphs), neighbour=neighbour)

    def outputs(self, rows: Sequence[Row], monitor: Monitor) -> list[Output]:
        found: list[Output] = []
        with monitor.bar("predicting", len(rows)) as update:
            for start in range(0, len(rows), self.window):
                window = rows[start : start + self.window]
                asked = [row for row in window if self.use(row) != "answer"]
                own = iter(self._over(asked, self._batch_size, self._decode, partial(_show, update, start)))
                found += (
                    Output(row.neighbour.answer) if row.neighbour and self.use(row) == "answer" else next(own)
                    for row in window
                )
        return found

    def use(self, row: Row) -> str | None:
        """What becomes of the answer of the row's neighbour, if it has one."""
        return self.guidance.use(row.neighbour) if row.neighbour else None

    def fitted(self, rows: Sequence[Row], examples: Sequence[Example], monitor: Monitor) -> Guidance:
        """The guidance that does best on these rows, by the task's first two metrics."""
        return fit_guidance(
            lambda guidance: [each.value for each in replace(self, guidance=guidance).outputs(rows, monitor)],
            [row.neighbour for row in rows],
            [example.target for example in examples],
            self.task.metrics[:2],
        )

    def timed_outputs(self, rows: Sequence[Row], monitor: Monitor) -> tuple[list[Output], float]:
        """Also the seconds that they took, after a short first pass has warmed up the device."""
        brief = replace(self, guidance=Guidance(), task=replace(self.task, target_length=2))
        brief.outputs([rows[0]] * self.ranks.count, Monitor(quiet=True))
        began = time.monotonic()
        return self.outputs(rows, monitor), time.monotonic() - began

    def loss(self, rows: Sequence[Row]) -> float:
        """The mean over all the rows' target tokens."""
        kind = self.task.behaviour

        def shares(batch: Sequence[Row]) -> list[float]:
            mean = float(kind.loss(self.model, self._on_device(kind.collate(self.collator, batch))))
            return [mean * row.num_target_tokens for row in batch]

        return sum(self._over(rows, self.trained_batch_size, shares)) / sum(
            row.num_target_tokens for row in rows
        )

    def _decode(self, rows: Sequence[Row]) -> list[Output]:
        kind = self.task.behaviour
        batch: dict[str, Any] = self._on_device(kind.inputs(self.collator, rows))
        if any(row.neighbour for row in rows):
            batch[GUIDES] = list(map(self._guide, rows))
        outputs = kind.decode(self.model, batch, self.codec, self.task, self.beams)
        return [kind.answer(*each, self.calibration) for each in zip(outputs, rows, strict=True)]

    def _guide(self, row: Row) -> tuple[list[int], float]:
        if row.neighbour is None:
            return [], 0
        # Longer than an output can be, so that an answer's end token is never moved forward.
        ids = self.codec.encode_target(row.neighbour.answer, 2 * self.task.target_length + 8).ids
        return ids, self.guidance.bonus * (self.use(row) == "steering")

    def _on_device(self, batch: dict[str, torch.Tensor]) -> dict[str, torch.Tensor]:
        return {name: tensor.to(self.ranks.device) for name, tensor in batch.items()}

    def _over(
        self,
        rows: Sequence[Row],
        batch_size: int,
        work: Callable[[Sequence[Row]], list[Any]],
        show: Callable[[int], None] = lambda done: None,
    ) -> list[Any]:
        """Each row's result. Ranks take whole batches in turn, so their number changes none."""
        ranks = self.ranks

        def share() -> dict[int, Any]:
            found: dict[int, Any] = {}
            with evaluating(self.model, self.precision, ranks.device):
                for batch in prediction_batches([len(row.source) for row in rows], batch_size)[
                    ranks.index :: ranks.count
                ]:
                    found.update(
                        zip(batch, _within_memory(work, [rows[number] for number in batch]), strict=True)
                    )
                    show(min(len(rows), len(found) * ranks.count))
            return found

        results = {
            number: result for part in ranks.gather(ranks.each(share)) for number, result in part.items()
        }
        return [results[number] for number in range(len(rows))]


@contextmanager
def evaluating(model: Any, precision: str, device: torch.device) -> Iterator[None]:
    """One autocast region, and not inference_mode, so that trained weights are cast only once."""
    was_training = model.training
    try:
        with torch.no_grad(), autocast(precision, device):
            model.eval()
            yield
    finally:
        model.train(was_training)


def _show(update: Callable[[int, str], None], earlier: int, done: int) -> None:
    update(earlier + done, "")


def _within_memory(work: Callable[[Sequence[Row]], list[Any]], rows: Sequence[Row]) -> list[Any]:
    """Halve a batch until it fits."""
    try:
        return work(rows)
    except RuntimeError as error:
        if not is_out_of_memory(error):
            raise
    if len(rows) == 1:
        raise RunError("out of memory on a single input; lower --beams, or pass --device cpu")
    return _within_memory(work, rows[: len(rows) // 2]) + _within_memory(work, rows[len(rows) // 2 :])


def score_values(
    task: Task, values: Sequence[Any], examples: Sequence[Example], keys: Sequence[str] = ()
) -> dict[str, float]:
    """Score against the references as the data has them, neither cut nor tokenized."""
    references = [example.target for example in examples]
    return score(
        keys or task.metrics,
        values,
        references,
        language=task.target_language,
        num_labels=len(task.labels) or None,
    )


def count_outputs(outputs: Sequence[Output]) -> dict[str, int]:
    return {
        "unfinished": sum(each.unfinished for each in outputs),
        "empty": sum(each.value == "" for each in outputs),
    }


def output_notes(task: Task, rows: int, counts: dict[str, int]) -> list[str]:
    facts = {
        "cut": "functions are too long to be checked"
        if task.behaviour.locates
        else f"inputs were cut to {task.source_length} tokens",
        "unfinished": f"outputs stopped unfinished at {task.target_length} tokens",
        "empty": "outputs are empty",
    }
    return [f"{counts[key]:,} of {rows:,} {fact}." for key, fact in facts.items() if counts.get(key)]
