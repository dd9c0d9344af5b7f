"""From examples to ids, and from those to padded batches."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

import numpy as np
import torch

from peft_struct.graph import table
from peft_struct.tasks.records import Task

if TYPE_CHECKING:
    from peft_struct.backbones.codec import Codec, Span, Text
    from peft_struct.retrieval.neighbours import Neighbour

IGNORED_LABEL = -100
# Fewer distinct shapes mean fewer kernels to build and cache, on oneDNN above all.
PADDING_MULTIPLE = 8


@dataclass(frozen=True, slots=True)
class Row:
    """An example as ids. `target` is what its kind encoded, or None for a row that is only predicted."""

    source: np.ndarray
    target: Any
    cut: bool
    spans: "tuple[Span, ...]" = ()  # of the source alone
    graphs: tuple[np.ndarray, ...] = ()  # a table for each span, for an adapter that reads them
    neighbour: "Neighbour | None" = None  # for a prediction with retrieval
    windows: Any = None  # for a kind that locates

    @property
    def num_target_tokens(self) -> int:
        """How many terms the row adds to the loss."""
        return len(self.target) if isinstance(self.target, np.ndarray) else 1


def encode_row(
    codec: "Codec",
    task: Task,
    inputs: Sequence["Text"],
    target: Any = None,
    graphs: Sequence[np.ndarray] = (),
) -> Row:
    """Encode one or two inputs, and the answer if there is one. A text may come as its tokens."""
    source = codec.encode_source(inputs[0], task.source_length, *inputs[1:], side_length=task.side_length)
    labels, cut = (None, False) if target is None else task.behaviour.encode(target, codec, task)
    return Row(np.array(source.ids, dtype=np.int32), labels, source.cut or cut, source.spans, tuple(graphs))


@dataclass(frozen=True)
class Collator:
    """Pads rows to the longest in their batch, and never past the lengths that fit the model."""

    pad_id: int
    source_length: int
    target_length: int
    decoder_only: bool = False  # such a model writes its target straight after the source
    scrambled: bool = False

    def inputs(self, rows: Sequence[Row]) -> dict[str, torch.Tensor]:
        """A batch to predict for."""
        return self._batch(rows, [row.source for row in rows], self.source_length, left=self.decoder_only)

    def with_labels(self, rows: Sequence[Row]) -> dict[str, torch.Tensor]:
        """A batch whose targets are numbers, or tuples of them."""
        return self.inputs(rows) | {"labels": torch.tensor([row.target for row in rows])}

    def with_text(self, rows: Sequence[Row]) -> dict[str, torch.Tensor]:
        """A batch whose targets are ids."""
        if not self.decoder_only:
            return self.inputs(rows) | {
                "labels": _pad([row.target for row in rows], IGNORED_LABEL, self.target_length)
            }
        limit = self.source_length + self.target_length
        labels = [np.concatenate([np.full_like(row.source, IGNORED_LABEL), row.target]) for row in rows]
        batch = self._batch(
            rows, [np.concatenate([row.source, row.target]) for row in rows], limit, left=False
        )
        return batch | {"labels": _pad(labels, IGNORED_LABEL, limit)}

    def _batch(
        self, rows: Sequence[Row], ids: list[np.ndarray], limit: int, left: bool
    ) -> dict[str, torch.Tensor]:
        batch = {
            "input_ids": _pad(ids, self.pad_id, limit, left),
            "attention_mask": _pad([np.ones_like(each) for each in ids], 0, limit, left),
        }
        if rows[0].graphs:
            # The first real position: past the padding, where that is on the left.
            shifts = batch["attention_mask"].argmax(1).tolist()
            tables = list(map(self._table, rows, shifts, batch["input_ids"]))
            batch["code_graph"] = torch.nn.utils.rnn.pad_sequence(tables, True, table.PADDING)
        return batch

    def _table(self, row: Row, shift: int, ids: torch.Tensor) -> torch.Tensor:
        parts = [table.cut(graph, span.length) for graph, span in zip(row.graphs, row.spans, strict=True)]
        if self.scrambled:
            parts = [table.scramble(part) for part in parts]
        return torch.from_numpy(table.join(parts, [shift + span.start for span in row.spans], ids.numpy()))


def _pad(sequences: Sequence[np.ndarray], value: int, limit: int, left: bool = False) -> torch.Tensor:
    longest = max(map(len, sequences))
    width = min(longest + -longest % PADDING_MULTIPLE, limit)
    padded = np.full((len(sequences), width), value, dtype=np.int64)
    for line, ids in zip(padded, sequences, strict=True):
        start = width - len(ids) if left else 0
        line[start : start + len(ids)] = ids
    return torch.from_numpy(padded)
