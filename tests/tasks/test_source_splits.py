"""Source code that its user has sorted into train, valid and test folders."""

import re

import pytest

from peft_struct import InputError
from peft_struct.tasks import load_task
from tests.tasks.files import write

pytestmark = pytest.mark.parametrize("task", [None, "summarize:java", "varmisuse", "varmisuse:locate"])


def project(folder, name, files=4):
    for number in range(files):
        method = f"int in_{name}_{number}(int left, int right) {{ return left + right; }}"
        write(folder / f"A{number}.java", f"class A {{\n/** Adds the two numbers. */\n{method}\n}}")


def projects_by_split(data):
    return [{re.search("in_(.+?)_", row.source)[1] for row in rows} for rows in data.splits.values()]


def test_each_folder_is_its_split(tmp_path, task):
    for name in ("Train", "dev", "test"):
        project(tmp_path / name / "src", name)
    data = load_task(task, tmp_path)
    assert projects_by_split(data) == [{"Train"}, {"dev"}, {"test"}]
    assert "The splits are the folders Train, dev, test." in data.notes


def test_a_repository_with_a_test_folder_is_split_by_file(tmp_path, task):
    for name in ("src", "test"):
        project(tmp_path / name, name)
    for name in ("train", "valid"):
        write(tmp_path / name / "notes.txt", "no code")
    assert projects_by_split(load_task(task, tmp_path))[0] == {"src", "test"}


def test_a_file_beside_the_three_splits_is_refused(tmp_path, task):
    for number, name in enumerate(("train", "valid", "test", ".")):
        project(tmp_path / name, number, files=1)
    with pytest.raises(InputError, match=r"A0\.java lies in none"):
        load_task(task, tmp_path)


def test_a_split_that_gives_no_row_is_named(tmp_path, task):
    for name in ("train", "test"):
        project(tmp_path / name, name)
    write(tmp_path / "valid" / "A.java", "class A { void nothing() { } }")
    with pytest.raises(InputError, match="valid: it is a split, and has none of the"):
        load_task(task, tmp_path)


@pytest.mark.parametrize(
    ("other", "expected"),
    [("test", [{"train"}, {"train"}, {"test"}]), ("valid", [{"train"}, {"valid"}, {"train"}])],
)
def test_a_missing_folder_is_held_out_of_training(tmp_path, task, other, expected):
    for name in ("train", other):
        project(tmp_path / name, name)
    data = load_task(task, tmp_path)
    assert projects_by_split(data) == expected
    sources = [row.source for rows in data.splits.values() for row in rows]
    assert len(sources) == len({*sources}) == (16 if data.task.twins else 8)
