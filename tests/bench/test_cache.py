"""The cache of prepared rows and graphs."""

import shutil

import pytest
from huggingface_hub import constants

from peft_struct.data import cache, workers
from peft_struct.tasks import load_task
from peft_struct.tasks.loading import DataRequest
from peft_struct.training import trainer
from tests.bench.folders import outcome, snapshot
from tests.tasks.files import write

pytestmark = pytest.mark.usefixtures("no_report")


@pytest.fixture(autouse=True)
def folder(tmp_path, monkeypatch):
    monkeypatch.setattr(constants, "HF_ASSETS_CACHE", str(tmp_path / "assets"))
    return cache.cache_folder()


@pytest.fixture
def interrupted(cli, short, tables, tmp_path, monkeypatch):
    """A command that was stopped at its first step, and the outcome that it should reach."""
    data = shutil.copytree(tables["generation"], tmp_path / "data")
    command = ("bench", *short, "--data", data, "--methods", "pass-tuning-plus")
    cli(*command, "--out", tmp_path / "whole")

    def stop(self):
        raise KeyboardInterrupt

    with monkeypatch.context() as patch:
        patch.setattr(trainer.ResumableTrainer, "run", stop)
        cli(*command, "--out", tmp_path / "out", status=1)
    return (*command, "--out", tmp_path / "out"), outcome(tmp_path / "whole")


def test_a_resume_prepares_nothing_and_the_end_leaves_no_row_behind(
    cli, interrupted, folder, tmp_path, monkeypatch
):
    assert any(b"int size()" in content for content in snapshot(folder).values())
    monkeypatch.setattr(DataRequest, "load", lambda *_: pytest.fail("rows were read"))
    monkeypatch.setattr(
        "peft_struct.tasks.prepared.StoredRows._tokenize", lambda *_: pytest.fail("rows were tokenized")
    )
    monkeypatch.setattr("peft_struct.graph.table.build_graph", lambda *_: pytest.fail("a graph was built"))
    cli(*interrupted[0])
    assert outcome(tmp_path / "out") == interrupted[1]
    assert {entry.parent.name for entry in cache.entry_sizes()} == {"graphs"}
    assert not any(b"size" in content for content in snapshot(folder).values())


@pytest.mark.parametrize("name", ["graphs.arrow", "ids.arrow", "texts.arrow", "entry.json"])
def test_a_flipped_bit_is_noticed_and_the_entry_rebuilt(cli, interrupted, folder, tmp_path, name):
    for path in folder.rglob(name):
        content = bytearray(path.read_bytes())
        content[len(content) * 3 // 4] ^= 1
        path.write_bytes(content)
    damaged = {path: path.read_bytes() for path in folder.rglob(name)}
    cli(*interrupted[0])
    assert outcome(tmp_path / "out") == interrupted[1]
    assert damaged and not any(
        path.exists() and path.read_bytes() == content for path, content in damaged.items()
    )


def test_edited_rows_are_read_again(cli, interrupted, tmp_path):
    table = tmp_path / "data" / "train.jsonl"
    table.write_text(table.read_text().replace("size", "sise"))
    assert "other data (in: train)" in cli(*interrupted[0], status=1).stderr


def test_the_cache_is_pruned_by_hand_and_at_its_cap(cli, interrupted, tmp_path, monkeypatch):
    sizes = cache.entry_sizes()
    assert "3 entries" in cli("cache").stdout
    cli("cache", "--prune", "--keep", (sum(sizes.values()) - 10) / 1e9)
    assert list(cache.entry_sizes()) == list(sizes)[:2]
    assert "0 entries" in cli("cache", "--prune").stdout
    monkeypatch.setenv("PEFT_STRUCT_CACHE_GB", "0")
    cli(*interrupted[0])
    assert outcome(tmp_path / "out") == interrupted[1]
    assert not cache.entry_sizes()


def test_a_cache_that_cannot_be_written_changes_nothing(cli, interrupted, tmp_path, monkeypatch):
    monkeypatch.setattr(constants, "HF_ASSETS_CACHE", str(write(tmp_path / "a file", "")))
    cli(*interrupted[0])
    assert outcome(tmp_path / "out") == interrupted[1]


def test_all_cores_give_the_rows_and_graphs_of_one(cli, interrupted, tmp_path, monkeypatch):
    for name in "abcd":
        write(
            tmp_path / "code" / f"{name}.py", f'def {name}(x):\n    """Give {name} of x."""\n    return x\n'
        )
    alone = load_task(data=tmp_path / "code")
    monkeypatch.setattr(workers, "FEWEST_SHARED_ITEMS", 4)
    monkeypatch.setattr(workers, "available_cores", lambda: 2)
    assert load_task(data=tmp_path / "code") == alone
    cache.prune()
    cli(*interrupted[0])
    assert outcome(tmp_path / "out") == interrupted[1]


def test_a_refused_command_leaves_no_row_behind(cli, interrupted):
    cache.prune()
    assert "other settings" in cli(*interrupted[0], "--learning-rate", 0.5, status=1).stderr
    assert not any(entry.parent.name == "rows" for entry in cache.entry_sizes())
