"""An adapter's index: finding it, and changing its rows without training again."""

from collections.abc import Iterable, Iterator
from pathlib import Path

from filelock import FileLock

from peft_struct.analysis import may_be_in
from peft_struct.data.sources import functions_in, language_functions, read_source
from peft_struct.data.summaries import first_sentence
from peft_struct.errors import InputError
from peft_struct.progress import Monitor, printable
from peft_struct.retrieval.index import RetrievalIndex
from peft_struct.tasks import Example
from peft_struct.tasks.readers.columns import Columns, parse_columns
from peft_struct.tasks.readers.own_data import read_answered
from peft_struct.tasks.readers.repository import documented_functions
from peft_struct.tasks.selection import prepare_row
from peft_struct.training.adapter import Card
from peft_struct.training.look_up import SHARED_INDEX, index_beside


def index_path(folder: Path) -> Path:
    """Where training put the index of the adapter in `folder`."""
    own, shared = index_beside(folder), folder.resolve().with_name(SHARED_INDEX)
    is_run = shared.is_file() and shared.with_name("results.json").is_file()
    return shared if is_run and not own.exists() else own


def open_index(folder: Path, card: Card, given: str | Path | RetrievalIndex | None) -> RetrievalIndex:
    if card.guidance is None:
        raise InputError(
            f"the training of {folder} has not finished; run the same command again to resume it"
        )
    if given is None and not (given := index_path(folder)).exists():
        raise InputError(
            f"{folder} predicts with an index of rows, and {given} is missing. Pass --index FILE, make one "
            f"with `peft-struct index {folder} --add DATA`, or go without with --no-retrieval"
        )
    index = given if isinstance(given, RetrievalIndex) else RetrievalIndex.load(str(given))
    sides = (index.language, index.target_language), (card.task.source_language, card.task.target_language)
    if sides[0] != sides[1]:
        its, wanted = (" to ".join(side or "text" for side in pair) for pair in sides)
        raise InputError(f"the index has rows from {its}, but {folder} writes from {wanted}")
    return index


def edit_index(
    adapter: str | Path,
    *,
    add: Iterable[str | Path] | str | Path = (),
    remove: Iterable[str] | str = (),
    index: str | Path | None = None,
    columns: Columns = None,
    quiet: bool = False,
) -> tuple[Path, int]:
    """Remove rows from an adapter's index, then add others. If anything fails, the file is as it was.

    Args:
        add: Tables of sources and targets, or for a summariser files or folders of code. They are prepared
            as in training, and rows that are there already are skipped. A missing index is made from them.
        remove: The names of rows, or of files whose rows are all to go.
        index: The index's file, if it is not beside the adapter.
        columns: The tables' columns, as in `Options`.

    Returns:
        The file, and how many rows it has.
    """
    folder, monitor = Path(adapter).expanduser(), Monitor(quiet=quiet)
    card, remove = Card.read(folder), [remove] if isinstance(remove, str) else list(remove)
    places = [Path(each).expanduser() for each in ([add] if isinstance(add, str | Path) else add)]
    if not card.retrieves:
        raise InputError(f"{folder} was trained without retrieval; train with --method METHOD+retrieval")
    path = index_path(folder) if index is None else Path(index).expanduser()
    if folder.resolve() in path.resolve().parents:
        raise InputError(
            f"{path} is in the adapter's folder, which may be published; an index holds your rows"
        )
    if not (places or remove):
        return path, len(open_index(folder, card, index))
    with FileLock(path.with_name(f".{path.name}.lock")):
        empty = RetrievalIndex((), card.task.source_language, card.task.target_language)
        rows = open_index(folder, card, empty if places and not path.exists() else index)
        if remove:
            monitor.note(f"Removed {rows.remove(remove):,} rows.")
        for data in places:
            latest = {row.source: row.answer for row in rows}
            new = (row for row in _rows_in(data, card, columns, monitor) if latest.get(row[0]) != row[1])
            monitor.note(f"Added {rows.add(new):,} new rows from {data}.")
        rows.save(path)
    return path, len(rows)


def _rows_in(data: Path, card: Card, columns: Columns, monitor: Monitor) -> Iterator[tuple[str, str, str]]:
    task = card.task
    notes: list[str] = []
    if not data.exists():
        raise InputError(f"{data}: no such file or folder")
    if task.summarizes and data.is_file() and may_be_in(data, language := str(task.source_language)):
        name = (data.resolve() if ".." in data.parts else data).as_posix()
        found = [
            Example(each.code, summary, origin=printable(f"{name}:{each.line}"))
            for each in functions_in(read_source(data, language, data), language, data)
            if (summary := first_sentence(each.documentation))
        ]
    elif not data.is_dir():
        found = read_answered(data, task, parse_columns(columns), parse_columns(card.settings["columns"]))
    elif task.summarizes:
        _, functions = language_functions(data, task.source_language, notes, monitor, stripped=True)
        found = [row for _, row in documented_functions(functions)]
    else:
        raise InputError(f"{data}: the rows of {task.name} come from a table, not from a folder")
    rows = [prepare_row(task, data.name, numbered)[0] for numbered in enumerate(found)]
    if empty := sum(not all(row.texts) for row in rows):
        notes.append(f"Left out {empty:,} rows with an empty input or answer.")
    for note in notes:
        monitor.note(note)
    return ((row.source, row.target, row.origin) for row in rows if all(row.texts))
