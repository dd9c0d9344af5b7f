"""Benchmarks from the Hugging Face Hub."""

import sys
from collections.abc import Sequence
from typing import Any

from peft_struct.data.tables import cell_text
from peft_struct.errors import InputError
from peft_struct.tasks.catalog import Benchmark
from peft_struct.tasks.records import Example, Task, TaskData


class _MappedRows(Sequence[Example]):
    """A memory-mapped split, whose rows become Python objects only when asked for."""

    def __init__(self, dataset: Any, task: Task, benchmark: Benchmark) -> None:
        self._task = task
        self._name = f"{benchmark.hub_id}, {dataset.split} split"
        for column in benchmark.columns:
            if column not in dataset.column_names:
                raise InputError(
                    f"{self._name}: no column {column!r}; pass CodeXGLUE's own files with --data"
                )
        table = dataset.with_format("arrow")[:]
        self._columns = [table[column] for column in benchmark.columns]

    def __len__(self) -> int:
        return len(self._columns[0])

    def __getitem__(self, index: Any) -> Any:
        # Interned, because BigCloneBench's 900,000 pairs repeat some 9,000 functions.
        source, target, *second = (sys.intern(cell_text(column[index].as_py())) for column in self._columns)
        answer = self._task.behaviour.parse(target, self._task, f"{self._name}, row {index}")
        return Example(source, answer, *second)


def fetch(benchmark: Benchmark) -> Any:
    """The benchmark's data sets by split, downloaded unless `datasets` has them."""
    import datasets

    try:
        loaded = datasets.load_dataset(benchmark.hub_id, benchmark.hub_config)
    # The failure may come from any of datasets, the Hub's client and its HTTP library.
    except Exception as error:
        cause = str(error).strip().partition("\n")[0] or type(error).__name__
        raise InputError(
            f"cannot fetch {benchmark.hub_id} ({cause}); pass a folder of CodeXGLUE's files with --data"
        ) from error
    if "train" not in loaded:
        raise InputError(f"{benchmark.hub_id} has no train split; pass CodeXGLUE's own files with --data")
    return loaded


def read_hub(task: Task, benchmark: Benchmark) -> TaskData:
    rows = {str(split): _MappedRows(dataset, task, benchmark) for split, dataset in fetch(benchmark).items()}
    test = rows.get("test", ())
    official = len(test) == benchmark.test_rows
    return TaskData(task, rows["train"], rows.get("validation", ()), test, official_test=official)
