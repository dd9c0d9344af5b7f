import sysconfig

import pytest

from peft_struct.errors import InputError
from peft_struct.tasks import load_task
from tests.tasks.files import all_rows, write


def test_the_running_library_gives_thousands_of_distinct_rows_without_their_summaries():
    data = load_task()
    rows = all_rows(data)
    assert data.task.name == "summarize:stdlib"
    assert len(data.train) > 2000
    assert min(len(data.validation), len(data.test)) > 200
    assert len({row.source for row in rows}) == len({row.target for row in rows}) == len(rows)
    assert not any(row.target.rstrip(".") in " ".join(row.source.split()) for row in rows)


def test_modules_are_read_not_imported_and_stay_in_one_split(tmp_path, monkeypatch):
    monkeypatch.setattr(sysconfig, "get_path", lambda name: str(tmp_path))
    with pytest.raises(InputError, match="no Python sources"):
        load_task()
    library = ["json/a.py", "json/b.py", "decimal.py", "_pydecimal.py", "os.py"]
    for number, name in enumerate([*library, "site-packages/x.py", "test/test_os.py", "json/tests/a.py"]):
        write(tmp_path / name, f'1 / 0\ndef f():\n    "Give the number {number}."\n    return {number}\n')
    data = load_task()
    splits = {"".join(row.source[-1] for row in rows) for rows in (data.train, data.validation, data.test)}
    assert splits == {"01", "32", "4"}
