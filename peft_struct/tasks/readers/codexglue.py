"""Benchmarks from files in CodeXGLUE's layout."""

import hashlib
import re
from collections.abc import Iterator
from pathlib import Path

from peft_struct.data.labels import read_label
from peft_struct.data.lines import COMPRESSIONS, iter_lines, read_lines, read_parallel
from peft_struct.data.splitting import split_files, squeeze, unused_tables
from peft_struct.data.tables import read_table
from peft_struct.errors import InputError
from peft_struct.tasks.catalog import BENCHMARKS, Benchmark
from peft_struct.tasks.records import Example, Task, TaskData

# The other test splits are known by their sizes, but anyone's split might have a round 1,000 rows.
_TRANSLATE_TEST_DIGEST = "99f4efa47a61af91df117c880ef82b18e320bacae724708d5617002046164151"


def _files(folder: Path, benchmark: Benchmark, column: int = 0) -> dict[str, Path]:
    name = benchmark.file.replace("{column}", benchmark.columns[column])
    return split_files(folder, [name + packed for packed in ("", *COMPRESSIONS)])


def find_folder(benchmark: Benchmark, data: Path) -> Path | None:
    """The folder with the benchmark's files: `data` itself, or the task's own folder under it."""
    parts = Path(benchmark.folder).parts
    below = [Path(*parts[start:]) for start in range(len(parts))]
    # CodeXGLUE's repository keeps each task's files in data/ or dataset/.
    for root in (data, data / "data", data / "dataset"):
        for folder in (*(root / relative for relative in below), root):
            train = _files(folder, benchmark).get("train") if folder.is_dir() else None
            if train and (folder != root or _is_benchmarks_own(train, benchmark)):
                return folder
    return None


def _is_benchmarks_own(train: Path, benchmark: Benchmark) -> bool:
    """Any project may have a train.jsonl or a train.txt, so the name alone says little."""
    if benchmark.layout == "pairs":
        return train.with_name("data.jsonl").exists()
    first = next(read_table(train, benchmark.columns), None) if benchmark.layout == "records" else None
    return first is None or all(column in first for column in benchmark.columns)


def _read_parallel(path: Path, split: str, benchmark: Benchmark) -> list[Example]:
    other = _files(path.parent, benchmark, column=1).get(split)
    if other is not None:
        return [Example(source, target) for source, target in read_parallel(path, other)]
    if split != "test":
        raise InputError(f"{path}: its answers, {path.stem}.{benchmark.columns[1]}, are missing")
    return [Example(line, "") for line in read_lines(path) if line]


def _read_records(path: Path, split: str, task: Task, benchmark: Benchmark) -> Iterator[Example]:
    source, target = benchmark.columns
    answered = True if split != "test" else None
    for record in read_table(path, benchmark.columns):
        if answered is None:
            answered = target in record
        if (
            task.summarizes
            and "language" in record
            and record.text("language").lower() != task.source_language
        ):
            raise InputError(
                f"{record.where}: a {record.text('language')!r} row, but the task is {task.name}"
            )
        answer = record.text(target) if answered or target in record else ""
        yield Example(record.text(source), task.behaviour.parse(answer, task, record.where))


def _read_functions(folder: Path) -> dict[str, str]:
    functions: dict[str, str] = {}
    for record in read_table(folder / "data.jsonl", ("idx", "func")):
        index, code = record.text("idx").strip(), record.text("func")
        if functions.setdefault(index, code) != code:
            raise InputError(f"{record.where}: a second function with the idx {index!r}")
    return functions


def _read_pairs(path: Path, task: Task, functions: dict[str, str]) -> Iterator[Example]:
    labels: dict[str, str | int] = {}
    for number, line in enumerate(iter_lines(path), 1):
        cells = re.split(r"[\s,;]+", line.replace('"', "").strip(), maxsplit=2)
        if not any(cells):
            continue
        if len(cells) < 2:
            raise InputError(f"{path}, line {number}: expected two function ids and a label")
        first, second, label = (*cells, "")[:3]
        for index in (first, second):
            if index not in functions:
                raise InputError(f"{path}, line {number}: data.jsonl has no function {index[:40]!r}")
        if label not in labels:
            labels[label] = read_label(label, task.labels, f"{path}, line {number}")
        yield Example(functions[first], labels[label], functions[second])


def _is_official(test: list[Example], benchmark: Benchmark) -> bool:
    if len(test) != benchmark.test_rows:
        return False
    if benchmark.folder != "translate":
        return True
    texts = sorted(squeeze(text) for row in test for text in row.texts)
    return hashlib.sha256("\n".join(texts).encode()).hexdigest() == _TRANSLATE_TEST_DIGEST


def read_codexglue(task: Task, benchmark: Benchmark, folder: Path) -> TaskData:
    # The two sizes of refine have the same file names, and only their folders tell them apart.
    for name, other in BENCHMARKS.items():
        if other.hub_id == benchmark.hub_id and other.hub_config == folder.name != benchmark.hub_config:
            raise InputError(f"{folder} is the folder of {name}, not of {task.name}")
    functions = _read_functions(folder) if benchmark.layout == "pairs" else {}
    rows, files = {}, _files(folder, benchmark)
    for split, path in files.items():
        if benchmark.layout == "parallel":
            rows[split] = _read_parallel(path, split, benchmark)
        elif benchmark.layout == "records":
            rows[split] = list(_read_records(path, split, task, benchmark))
        else:
            rows[split] = list(_read_pairs(path, task, functions))
        if not rows[split]:
            raise InputError(f"{path}: the {split} split has no rows")
    test = rows.get("test", [])
    official = _is_official(test, benchmark)
    notes = (
        [] if official else ["The test split is not the official one, so published scores do not compare."]
    )
    notes += unused_tables(folder, [*files.values(), *([folder / "data.jsonl"] if functions else [])])
    return TaskData(task, rows["train"], rows.get("validation", ()), test, notes, official_test=official)
