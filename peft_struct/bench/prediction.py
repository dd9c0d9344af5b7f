"""The `predict` command: a trained adapter over a file or folder."""

from collections import Counter
from collections.abc import Iterator
from itertools import chain, islice
from pathlib import Path
from typing import Any

from peft_struct.analysis import may_be_in
from peft_struct.data.tables import is_table
from peft_struct.errors import InputError
from peft_struct.inference.patches import file_patches, require_patchable
from peft_struct.inference.predictor import Prediction, load_predictor
from peft_struct.tasks import Task
from peft_struct.tasks.inputs import Input, iter_inputs
from peft_struct.tasks.kinds.locating import MISUSED
from peft_struct.tasks.readers.columns import Columns
from peft_struct.training.adapter import Card
from peft_struct.training.evaluation import output_notes
from peft_struct.training.runtime import Runtime


def predict(adapter: str | Path, inputs: str | Path | None = None, **options: Any) -> list[Prediction]:
    """`iter_predictions` as a list."""
    return list(iter_predictions(adapter, inputs, **options))


def predict_patch(adapter: str | Path, inputs: str | Path, **options: Any) -> bytes:
    """`iter_patches` as one patch."""
    return b"".join(iter_patches(adapter, inputs, **options))


def iter_patches(
    adapter: str | Path, inputs: str | Path, *, quiet: bool = False, **options: Any
) -> Iterator[bytes]:
    """For each source file at `inputs` that changes, a diff that `git apply` takes.

    An adapter that summarizes documents the functions that have no documentation. One that edits replaces
    each function with its prediction. `options` are those of `iter_predictions`.

    Raises:
        InputError: The adapter does neither, or `inputs` is not source code on disk.
    """
    task, path = Card.read(Path(adapter).expanduser()).task, Path(inputs).expanduser()
    require_patchable(task)
    is_other = is_table(path) and not path.is_dir() and not options.get("read_as")
    if str(inputs) == "-" or is_other or options.get("read_as") == "lines":
        raise InputError("a patch needs a source file or folder, not a table, lines or standard input")
    options["undocumented"] = options.get("undocumented") or task.summarizes
    options["read_as"] = options.get("read_as") or _as_source(path, task)
    monitor = Runtime.start(options.get("device", "auto"), quiet).monitor
    return file_patches(iter_predictions(adapter, path, quiet=quiet, **options), task, path, monitor.note)


def iter_predictions(
    adapter: str | Path,
    inputs: str | Path | None = None,
    *,
    columns: Columns = None,
    read_as: str | None = None,
    undocumented: bool = False,
    quiet: bool = False,
    **loading: Any,
) -> Iterator[Prediction]:
    """Apply the adapter in a folder, and yield each prediction as it is made, in the order of the inputs.

    Args:
        inputs: A table, a source file, a folder of code, a file with one input a line, or None or `-` for
            standard input.
        columns: A table's columns, as in `Options`.
        read_as: `source` or `lines`, for a file that could be either.
        undocumented: Only the functions that have no docstring or documentation comment.
        quiet: Show no notes and no progress.
        loading: Keyword arguments of `load_predictor`.
    """
    runtime, card = Runtime.start(loading.get("device", "auto"), quiet), Card.read(Path(adapter).expanduser())
    notes: list[str] = []
    read_as = read_as or (_as_source(inputs, card.task) if undocumented else None)
    items = iter_inputs(
        inputs,
        card.task,
        columns=columns,
        training_columns=card.settings["columns"],
        read_as=read_as,
        notes=notes,
    )
    items = _undocumented(items, read_as) if undocumented else items
    first = runtime.ranks.first(lambda: list(islice(items, 1)))  # bad input is refused before a model loads
    counts: Counter[str] = Counter()
    for item in load_predictor(adapter, **loading).stream(chain(first, items)) if first else ():
        counts.update(rows=1, cut=item.cut, unfinished=item.unfinished, empty=item.prediction == "")
        counts.update(checked=item.found is not None, reported=item.prediction == MISUSED)
        runtime.monitor.note_now_and_then(f"predicted {counts['rows']:,}")
        yield item
    if not first:
        notes.append("No function lacks documentation.")
    if card.task.behaviour.locates:
        notes.append(
            f"Of {counts['rows']:,} functions, {counts['checked']:,} have a choice of variables, "
            f"and {counts['reported']:,} pass the threshold."
        )
    for note in (*notes, *output_notes(card.task, counts["rows"], counts)):
        runtime.monitor.note(note)


def _as_source(inputs: str | Path | None, task: Task) -> str | None:
    """A source file whose functions have a line each would otherwise be read as a list of inputs."""
    path = Path(inputs or "-").expanduser()
    return "source" if path.is_file() and may_be_in(path, task.source_language) else None


def _undocumented(items: Iterator[Input], read_as: str | None) -> Iterator[Input]:
    for item in items:
        if item.function is None and read_as != "source":
            raise InputError(f"{item.name}: --undocumented needs functions in a source file or folder")
        if item.function and not item.function.is_documented:
            yield item
