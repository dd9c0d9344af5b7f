"""The `predict` command: a trained adapter over a file or folder."""

from collections import Counter
from collections.abc import Iterator
from itertools import chain, islice
from pathlib import Path
from typing import Any

from peft_struct.inference.predictor import Prediction, load_predictor
from peft_struct.tasks.inputs import iter_inputs
from peft_struct.tasks.kinds.locating import MISUSED
from peft_struct.tasks.readers.columns import Columns
from peft_struct.training.adapter import Card
from peft_struct.training.evaluation import output_notes
from peft_struct.training.runtime import Runtime


def predict(adapter: str | Path, inputs: str | Path | None = None, **options: Any) -> list[Prediction]:
    """`iter_predictions` as a list."""
    return list(iter_predictions(adapter, inputs, **options))


def iter_predictions(
    adapter: str | Path,
    inputs: str | Path | None = None,
    *,
    columns: Columns = None,
    read_as: str | None = None,
    quiet: bool = False,
    **loading: Any,
) -> Iterator[Prediction]:
    """Apply the adapter in a folder, and yield each prediction as it is made, in the order of the inputs.

    Args:
        inputs: A table, a source file, a folder of code, a file with one input a line, or None or `-` for
            standard input.
        columns: A table's columns, as in `Options`.
        read_as: `source` or `lines`, for a file that could be either.
        quiet: Show no notes and no progress.
        loading: Keyword arguments of `load_predictor`.
    """
    runtime, card = Runtime.start(loading.get("device", "auto"), quiet), Card.read(Path(adapter).expanduser())
    notes: list[str] = []
    items = iter_inputs(
        inputs,
        card.task,
        columns=columns,
        training_columns=card.settings["columns"],
        read_as=read_as,
        notes=notes,
    )
    first = runtime.ranks.first(lambda: list(islice(items, 1)))  # bad input is refused before a model loads
    counts: Counter[str] = Counter()
    for item in load_predictor(adapter, **loading).stream(chain(first, items)):
        counts.update(rows=1, cut=item.cut, unfinished=item.unfinished, empty=item.prediction == "")
        counts.update(checked=item.found is not None, reported=item.prediction == MISUSED)
        runtime.monitor.note_now_and_then(f"predicted {counts['rows']:,}")
        yield item
    if card.task.behaviour.locates:
        notes.append(
            f"Of {counts['rows']:,} functions, {counts['checked']:,} have a choice of variables, "
            f"and {counts['reported']:,} pass the threshold."
        )
    for note in (*notes, *output_notes(card.task, counts["rows"], counts)):
        runtime.monitor.note(note)
