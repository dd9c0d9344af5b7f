"""Choosing the reader for a task's name and a path."""

import platform
import re
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from pathlib import Path

from peft_struct.analysis import resolve_language
from peft_struct.data.history import commits
from peft_struct.data.labels import parse_labels
from peft_struct.data.sources import code_files
from peft_struct.data.splitting import tables_in, unused_tables
from peft_struct.errors import InputError
from peft_struct.progress import Monitor
from peft_struct.tasks.catalog import (
    BENCHMARKS,
    DEFAULT_TASK,
    EDITS_TASK,
    LOCATE_TASK,
    MISUSE_TASKS,
    get_task,
    named_task,
)
from peft_struct.tasks.kinds import KINDS
from peft_struct.tasks.kinds.base import Description
from peft_struct.tasks.readers.bugs import read_bugs
from peft_struct.tasks.readers.codexglue import find_folder, read_codexglue
from peft_struct.tasks.readers.columns import Columns, parse_columns
from peft_struct.tasks.readers.edits import read_edits
from peft_struct.tasks.readers.fixes import fixes_to_train_on, read_fixes
from peft_struct.tasks.readers.hub import fetch, read_hub
from peft_struct.tasks.readers.misuse import read_misuse
from peft_struct.tasks.readers.own_data import read_own_data, table_files
from peft_struct.tasks.readers.repository import mine_folder
from peft_struct.tasks.readers.stdlib import read_stdlib, stdlib_files
from peft_struct.tasks.records import TaskData
from peft_struct.tasks.selection import add_training_rows, select_rows

# Such as train.xlsx, train.jsonl.zip and the Hub's train-00000-of-00002.parquet.
_TRAINING_TABLE = re.compile(r"train(\.|[-_]\d)")


def load_task(
    name: str | None = None,
    data: str | Path | None = None,
    *,
    limit: int | None = None,
    eval_limit: int | None = None,
    max_chars: int | None = None,
    columns: Columns = None,
    language: str | None = None,
    target_language: str | None = None,
    labels: Sequence[str] | str | None = None,
    needs_test: bool = True,
    fixes: str | Path | None = None,
) -> TaskData:
    """A task with its training, validation and test rows, none of them empty.

    Args:
        name: One of `TASKS`; or, for your own data, `generation`, `classification`, `pair`,
            `regression`, `multilabel` or `summarize`.
            Without it, the task is read off `data`, or is `summarize:stdlib`.
        data: A folder in CodeXGLUE's layout, a table, a folder of train/valid/test tables, or a
            folder of source code or git repository. Without it, a benchmark comes from the Hub.
        limit: The most rows in a split. The sample is fixed, and part of that for any larger limit.
        eval_limit: The same, in place of `limit`, for the validation and test splits.
        max_chars: Keep only rows with no side longer than this. It applies before `limit`.
        columns: A table's columns, as `{"source": "code", "target": "doc"}` or `"source=code,target=doc"`.
            The parts are `source`, `second`, `target` and `label`.
        language: The programming language of your own sources, if they are code.
        target_language: The same for your own targets.
        labels: Your classes in order, with the positive of two second; a list, or joined by commas.
        needs_test: If false, data with validation answers but no test answers keeps its splits, and
            `test` is empty.
        fixes: For `varmisuse:locate`, a table of real fixes. Training gets all of them, whatever `limit`.
    """
    request = DataRequest(
        name,
        data,
        limit,
        eval_limit,
        max_chars,
        columns,
        language,
        target_language,
        labels,
        needs_test,
        fixes=fixes,
    )
    return request.load(Monitor(quiet=True))


@dataclass(frozen=True)
class DataRequest:
    """The arguments of `load_task`, and whether the task is to collapse white space."""

    name: str | None
    data: str | Path | None
    limit: int | None
    eval_limit: int | None
    max_chars: int | None
    columns: Columns
    language: str | None
    target_language: str | None
    labels: Sequence[str] | str | None
    needs_test: bool
    collapses: bool = False
    is_budgeted: bool = False  # whether `limit` is only as far as training gets, and not the user's
    is_searched: bool = False  # rows for the index alone, where one that cannot be prepared is left out
    fixes: str | Path | None = None

    def load(self, monitor: Monitor) -> TaskData:
        for option in ("limit", "eval_limit", "max_chars"):
            if (value := getattr(self, option)) is not None and value < 1:
                raise InputError(f"{option} must be at least 1, not {value}")
        name, path = self._name, self._path
        if self.fixes is not None and name != LOCATE_TASK:
            raise InputError(f"--fixes is for --task {LOCATE_TASK}")
        fixes = None if self.fixes is None else read_fixes(Path(self.fixes).expanduser())
        language = resolve_language(self.language) if self.language else None
        if name == EDITS_TASK:
            found = read_edits(get_task(name), self._repository(), language, monitor)
        elif name in MISUSE_TASKS:
            fits = path.is_dir() if path else language in (None, "python")
            if self.columns or self.target_language or self.labels or not fits:
                raise InputError(f"{name} takes only a folder of source code as --data, and its --language")
            found = (read_bugs if name == LOCATE_TASK else read_misuse)(
                get_task(name), path, language, monitor
            )
        else:
            given = self._describe()
            found = _fetch(name, given) if path is None else _read(path, name, given, monitor)
        found.task = replace(found.task, collapses=self.collapses)
        data = select_rows(
            found,
            self.limit,
            self.eval_limit or self.limit,
            self.max_chars,
            self.needs_test,
            monitor,
            self.is_searched,
        )
        if fixes is not None:
            add_training_rows(data, *fixes_to_train_on(fixes, found))
        return data

    def key(self) -> object:
        """Changes whenever `load` could give other rows: with the request, or with a file that it reads."""
        if self._name == EDITS_TASK:
            return [ascii(self), str(self._repository().resolve()), commits(self._repository())]
        files = []
        for file in (*self._files(), *([Path(self.fixes).expanduser()] if self.fixes else [])):
            with suppress(OSError):  # reading it fails too, and says why
                facts = file.stat()
                files.append([str(file.resolve()), facts.st_size, facts.st_mtime_ns, facts.st_ctime_ns])
        return [ascii(self), platform.python_version(), files]

    @property
    def _name(self) -> str | None:
        return self.name.strip().lower() if self.name else None if self.data is not None else DEFAULT_TASK

    @property
    def _path(self) -> Path | None:
        return None if self.data is None else Path(self.data).expanduser()

    def _repository(self) -> Path:
        if self.columns or self.target_language or self.labels or not (self._path and self._path.is_dir()):
            raise InputError(f"{EDITS_TASK} takes only a git repository as --data, and its --language")
        return self._path

    def _files(self) -> list[Path]:
        task = None if self._name in MISUSE_TASKS else self._describe().task
        benchmark, path = BENCHMARKS.get(task.name) if task else None, self._path
        if path is None and benchmark:
            return [
                Path(each["filename"]) for split in fetch(benchmark).cache_files.values() for each in split
            ]
        if path is None:
            return [file for _, file in stdlib_files()]
        if not path.is_dir():
            return [path]
        folder = find_folder(benchmark, path) if benchmark else None
        listed = sorted(file for file in folder.iterdir() if file.is_file()) if folder else []
        sources = (
            []
            if folder or (self._name not in MISUSE_TASKS and "train" in table_files(path))
            else code_files(path)
        )
        return [*listed, *tables_in(path), *(path / file for file in sources)]

    def _describe(self) -> Description:
        name, columns, classes = self._name, parse_columns(self.columns), parse_labels(self.labels)
        language, target_language = (
            resolve_language(side) if side else None for side in (self.language, self.target_language)
        )
        if name == "summarize" and language:
            name = f"summarize:{language}"
        if (task := named_task(name)) is None:
            return Description(None, KINDS.get(name or ""), columns, language, target_language, classes)
        for side, asked, fixed in (
            ("sources", language, task.source_language),
            ("targets", target_language, task.target_language),
        ):
            if asked and asked != fixed:
                raise InputError(f"the {side} of {task.name} are {fixed or 'not code'}, so cannot be {asked}")
        if classes:
            raise InputError(f"labels are for your own classes, not for {task.name}")
        return Description(task, task.behaviour, columns, task.source_language, task.target_language)


def _fetch(name: str | None, given: Description) -> TaskData:
    if given.columns:
        raise InputError("columns are those of your own table; pass it with --data")
    if given.task and given.task.name == DEFAULT_TASK:
        return read_stdlib(given.task)
    if given.task and given.task.name in BENCHMARKS:
        return read_hub(given.task, BENCHMARKS[given.task.name])
    raise InputError(f"the task {name} has no public data set; pass your own with --data")


def _read(data: Path, name: str | None, given: Description, monitor: Monitor) -> TaskData:
    task = given.task
    if not data.exists():
        raise InputError(f"{data}: no such file or folder")
    if task and task.name == DEFAULT_TASK:
        raise InputError(f"{DEFAULT_TASK} takes no --data; for your own code, use --task summarize:python")
    benchmark = BENCHMARKS.get(task.name) if task else None
    if task and benchmark and not given.columns and (folder := find_folder(benchmark, data)):
        return read_codexglue(task, benchmark, folder)
    if "train" in table_files(data):
        if task and benchmark and not given.columns and (fits := _benchmarks_in(data)):
            raise InputError(
                f"{data} is laid out for {', '.join(fits)}, not for {task.name}; "
                "to use it all the same, name its columns with --columns"
            )
        if name == "summarize" and not task:
            raise InputError(f"{data}: say which language its code is in, with --language")
        return read_own_data(data, given)
    if task and benchmark and not task.summarizes:
        expected = benchmark.file.format(split="train", column=benchmark.columns[0])
        if benchmark.layout != "parallel":
            expected += " with " + ("data.jsonl" if task.paired else " and ".join(benchmark.columns))
        raise InputError(f"{data}: no {expected} in it or in {benchmark.folder}/ under it")
    if given.columns or given.labels or (given.kind and not task):
        raise InputError(f"{data}: no train.jsonl, train.csv or train.parquet in it")
    if name is None and (fits := _benchmarks_in(data)):
        raise InputError(f"{data} is in CodeXGLUE's layout; choose with --task among {', '.join(fits)}")
    tables = tables_in(data)
    if training := [path.name for path in tables if _TRAINING_TABLE.match(path.name.lower())]:
        raise InputError(
            f"{data}: {training[0]} looks like the training split, which is read only from a table named "
            "as train.jsonl, train.csv.gz or train.parquet; pass that file itself, or rename or move it"
        )
    found = mine_folder(data, given.language, monitor)
    # A repository's package.json is no table that anyone meant to train on.
    found.notes += unused_tables(data, [path for path in tables if path.suffix.lower() == ".json"])
    return found


def _benchmarks_in(data: Path) -> list[str]:
    return [name for name, benchmark in BENCHMARKS.items() if find_folder(benchmark, data)]
