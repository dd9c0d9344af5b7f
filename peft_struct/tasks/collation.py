"""From examples to padded batches."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import TYPE_CHECKING

import numpy as np
import torch

from peft_struct.graph import table
from peft_struct.graph.cache import GraphCache
from peft_struct.tasks import Example, Input

if TYPE_CHECKING:
    from peft_struct.backbones.codec import Codec, Span

IGNORED_LABEL = -100
# Fewer distinct shapes mean fewer kernels to build and cache, on oneDNN above all.
PADDING_MULTIPLE = 8


@dataclass(frozen=True, slots=True)
class Row:
    """An example as ids. `target` is ids, a label, or None for a row that is only predicted."""

    source: np.ndarray
    target: np.ndarray | int | float | tuple[float, ...] | None
    cut: bool
    spans: "tuple[Span, ...]" = ()  # of the source alone

    @property
    def predictions(self) -> int:
        """How many terms the row adds to the loss."""
        return len(self.target) if isinstance(self.target, np.ndarray) else 1


def encode_input(codec: "Codec", item: Example | Input, source_length: int) -> Row:
    """Encode what the model is asked, and nothing of the answer."""
    source = codec.encode_source(item.source, source_length, second=item.second)
    return Row(np.array(source.ids, dtype=np.int32), None, source.cut, source.spans)


def encode_example(codec: "Codec", example: Example, source_length: int, target_length: int) -> Row:
    row = encode_input(codec, example, source_length)
    if isinstance(example.target, int):
        return replace(row, target=example.target)
    target = codec.encode_target(example.target, target_length)
    return replace(row, target=np.array(target.ids, dtype=np.int32), cut=row.cut or target.cut)


@dataclass(frozen=True)
class Collator:
    """Pads rows to the longest in their batch, and never past the lengths that fit the model."""

    pad_id: int
    source_length: int
    target_length: int
    decoder_only: bool = False  # such a model writes its target straight after the source
    graphs: GraphCache | None = None  # for an adapter that reads each input's graph
    scrambled: bool = False

    def __call__(self, rows: Sequence[Row]) -> dict[str, torch.Tensor]:
        sources = [row.source for row in rows]
        texts = [row.target for row in rows if isinstance(row.target, np.ndarray)]
        source_limit, target_limit = self.source_length, self.target_length
        if self.decoder_only and texts:
            pairs = list(zip(sources, texts, strict=True))
            sources = [np.concatenate(pair) for pair in pairs]
            texts = [np.concatenate([np.full_like(source, IGNORED_LABEL), text]) for source, text in pairs]
            source_limit = target_limit = source_limit + target_limit
        left = self.decoder_only and not texts
        batch = {
            "input_ids": _pad(sources, self.pad_id, source_limit, left),
            "attention_mask": _pad([np.ones_like(ids) for ids in sources], 0, source_limit, left),
        }
        if texts:
            batch["labels"] = _pad(texts, IGNORED_LABEL, target_limit, left)
        elif rows[0].target is not None:
            batch["labels"] = torch.tensor([row.target for row in rows])
        if self.graphs is not None:
            # The first real position: past the padding, where that is on the left.
            shifts = batch["attention_mask"].argmax(1).tolist()
            tables = [
                self._table(self.graphs, *each) for each in zip(rows, shifts, batch["input_ids"], strict=True)
            ]
            batch["code_graph"] = torch.nn.utils.rnn.pad_sequence(tables, True, table.PADDING)
        return batch

    def _table(self, graphs: GraphCache, row: Row, shift: int, ids: torch.Tensor) -> torch.Tensor:
        parts = [table.cut(graphs.table(span.text), span.length) for span in row.spans]
        if self.scrambled:
            parts = [table.scramble(part) for part in parts]
        return torch.from_numpy(table.join(parts, [shift + span.start for span in row.spans], ids.numpy()))


def _pad(sequences: Sequence[np.ndarray], value: int, limit: int, left: bool) -> torch.Tensor:
    longest = max(map(len, sequences))
    width = min(longest + -longest % PADDING_MULTIPLE, limit)
    padded = np.full((len(sequences), width), value, dtype=np.int64)
    for line, ids in zip(padded, sequences, strict=True):
        start = width - len(ids) if left else 0
        line[start : start + len(ids)] = ids
    return torch.from_numpy(padded)
