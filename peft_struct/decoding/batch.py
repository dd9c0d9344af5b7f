"""The rows of a batch on their way to the end: draft, check, accept, and drop those that have finished."""

from dataclasses import dataclass, field
from itertools import accumulate
from typing import Any

import torch
from torch import Tensor

from peft_struct.decoding.drafts import Drafter, Odds
from peft_struct.decoding.passes import Passes

# The tokens whose logits are computed together. On a CPU, that is enough to keep the product efficient.
_CPU_ROUND, _ACCELERATOR_ROUND = 128, 1024


@dataclass
class Row:
    tokens: list[int]  # the prompt with its padding, then the output
    drafter: Drafter
    processors: Any
    draft: list[int] = field(default_factory=list)  # what has yet to be checked of it
    is_finished: bool = False


@dataclass
class Batch:
    """A row finishes with one of `ends`, or at `limit` tokens. No draft goes past `positions`."""

    rows: list[Row]
    passes: Passes
    odds: Odds
    ends: list[int]
    limit: int
    positions: int

    def finish(self) -> None:
        while self._drop_finished():
            rows, is_first = self.rows, self.passes.is_empty
            drafts = [row.drafter.draft(max(0, self.positions - len(row.tokens) - 1)) for row in rows]
            lengths = self.odds.lengths([row.drafter.match for row in rows], list(map(len, drafts)))
            for row, draft, length in zip(rows, drafts, lengths, strict=True):
                row.draft = draft[:length]
            starts = [0 if is_first else len(row.tokens) - 1 for row in rows]
            pieces = [row.tokens[start:] + row.draft for row, start in zip(rows, starts, strict=True)]
            ends = accumulate(map(len, pieces))
            places = [end - 1 - len(row.draft) for row, end in zip(rows, ends, strict=True)]
            self.accept(self.passes.check(pieces, starts), places)

    def _drop_finished(self) -> int:
        """Returns how many rows are left."""
        rows = self.rows
        count = sum(not row.is_finished for row in rows)
        if 0 < count < len(rows):
            holes = [at for at in range(count) if rows[at].is_finished]
            movers = [at for at in range(count, len(rows)) if not rows[at].is_finished]
            self.passes.keep(holes, movers, count)
            for hole, mover in zip(holes, movers, strict=True):
                rows[hole] = rows[mover]
            del rows[count:]
        return count

    def accept(self, states: Tensor, places: list[int]) -> None:
        """Write each row's choices up to the first that leaves its draft, and spare the head the rest.

        `states` is (tokens, width), and `places` says where each row's last token is in it.
        """
        waiting = list(zip(self.rows, places, strict=True))
        while waiting:
            share = max(1, (_CPU_ROUND if states.is_cpu else _ACCELERATOR_ROUND) // len(waiting))
            spans = [range(place, place + min(share, len(row.draft) + 1)) for row, place in waiting]
            logits = self.passes.logits(states[[place for span in spans for place in span]]).float()
            # On the CPU, numpy's argmax is thirty times faster than torch's.
            choices = (logits.numpy() if logits.is_cpu else logits).argmax(-1).tolist()
            ends = accumulate(map(len, spans))
            waiting = [
                (row, span.stop)
                for (row, _), span, end in zip(waiting, spans, ends, strict=True)
                if all(self._write(row, choices[at], logits, at) for at in range(end - len(span), end))
            ]

    def _write(self, row: Row, token: int, logits: Tensor, at: int) -> bool:
        """Returns whether the row goes on along its draft. `token` has the highest of `logits[at]`."""
        if row.processors:
            so_far = torch.tensor([row.tokens], device=logits.device)
            token = int(row.processors(so_far, logits[at, None]).argmax())
        row.tokens.append(token)
        row.drafter.write(token)
        row.is_finished = token in self.ends or len(row.tokens) >= self.limit
        return not row.is_finished and bool(row.draft) and token == row.draft.pop(0)
