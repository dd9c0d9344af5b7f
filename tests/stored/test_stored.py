"""What each earlier format version stored must open, whole. `make.py` wrote the folders here."""

import json
import shutil
from pathlib import Path

import datasets
import pytest
from huggingface_hub import constants
from peft import PeftModel

from caps_pretrain.corpus.shards import open_corpus
from caps_pretrain.training.run import pretrain
from peft_struct import InputError, RetrievalIndex, load_backbone
from peft_struct.bench.benchmark import run_benchmark
from peft_struct.bench.layout import predictions_file
from peft_struct.bench.prediction import predict
from tests.stored.make import BACKBONE, RUN, RUN_METHODS, TASK, located, locating_options, logits, retrieved
from tests.tiny import put_in_hub_cache, save_tiny


@pytest.fixture(
    params=sorted(Path(__file__).parent.glob("*/expected.json")), ids=lambda path: path.parent.name
)
def expected(request, tmp_path, monkeypatch):
    """Work in a copy of one stored folder."""
    monkeypatch.chdir(shutil.copytree(request.param.parent, tmp_path / "stored"))
    monkeypatch.setattr(constants, "HF_HUB_CACHE", str(put_in_hub_cache("backbone", BACKBONE, tmp_path)))
    return json.loads(request.param.read_text())


def test_each_adapter_gives_the_outputs_it_gave(expected):
    assert {path.name for path in Path("adapters").iterdir()} == set(expected["logits"])
    bare = logits(*load_backbone(BACKBONE, TASK))
    for name, wanted in expected["logits"].items():
        model, tokenizer = load_backbone(BACKBONE, TASK)
        found = logits(PeftModel.from_pretrained(model, f"adapters/{name}"), tokenizer)
        assert found == pytest.approx(wanted, abs=1e-4), name
        assert found != pytest.approx(bare, abs=1e-3), name


@pytest.mark.parametrize("method", RUN_METHODS)
def test_each_run_predicts_what_it_predicted(expected, method):
    folder = Path("run", f"{method}-seed0")
    [run] = [
        run for run in json.loads(Path("run/results.json").read_text())["runs"] if run["method"] == method
    ]
    rows = predictions_file(Path("run"), run)
    stored = [json.loads(line) for line in rows.read_text().splitlines()]
    found = predict(folder, rows, quiet=True)
    assert [row.prediction for row in found] == [str(row["prediction"]) for row in stored]
    assert {row.prediction for row in found} == {"0", "1"}


def test_a_run_folder_is_kept_extended_and_reported(expected):
    before = json.loads(Path("run/results.json").read_text())["runs"]
    _, runs = run_benchmark(RUN, methods=[*RUN_METHODS, "bitfit"], out="run", quiet=True)
    assert all(old.items() <= new.items() for old, new in zip(before, runs[:-1], strict=True))
    assert runs[-1]["status"] == "finished"
    report = Path("run/report.md").read_text()
    assert all(run["method"] in report for run in runs)
    assert ("lora (protocol 1)" in report) == ("protocol" not in before[0])
    assert "bitfit (protocol" not in report and "(protocol 2)" not in report


@pytest.mark.parametrize(
    "file", sorted(Path(__file__).parent.glob("*/retrieving.json")), ids=lambda path: path.parent.name
)
def test_an_index_has_its_rows_and_its_adapter_predicts_what_it_did(file, tmp_path, monkeypatch):
    monkeypatch.chdir(shutil.copytree(file.parent, tmp_path / "stored"))
    monkeypatch.setattr(constants, "HF_HUB_CACHE", str(put_in_hub_cache("backbone", BACKBONE, tmp_path)))
    stored, index = json.loads(file.read_text()), RetrievalIndex.load("retrieving-index.parquet")
    assert list(map(list, index)) == stored["rows"]
    assert retrieved() == stored["predictions"]
    # Stored features must still be those that a query is given.
    fresh = RetrievalIndex(index, index.language, index.target_language)
    assert all(index.nearest(f"{row.source};") == fresh.nearest(f"{row.source};") for row in index)


@pytest.mark.parametrize(
    "file", sorted(Path(__file__).parent.glob("*/locating.json")), ids=lambda path: path.parent.name
)
def test_a_head_that_locates_finds_what_it_found(file, tmp_path, monkeypatch):
    monkeypatch.chdir(shutil.copytree(file.parent, tmp_path / "stored"))
    monkeypatch.setattr(constants, "HF_HUB_CACHE", str(put_in_hub_cache("backbone", BACKBONE, tmp_path)))
    assert located() == [pytest.approx(each, abs=1e-4) for each in json.loads(file.read_text())]


def test_an_earlier_head_that_locates_is_scored_again_and_reported_apart(tmp_path, monkeypatch):
    monkeypatch.chdir(shutil.copytree(Path(__file__).parent / "locating-2", tmp_path / "stored"))
    monkeypatch.setattr(constants, "HF_HUB_CACHE", str(put_in_hub_cache("backbone", BACKBONE, tmp_path)))
    rows = Path("locating/predictions/lora-seed0.jsonl")
    before = [json.loads(line)["probability"] for line in rows.read_text().splitlines()]
    rows.unlink()
    run_benchmark(locating_options(), methods=["lora"], seeds=2, out="locating", quiet=True)
    after = [json.loads(line)["probability"] for line in rows.read_text().splitlines()]
    assert after == pytest.approx(before, abs=1e-4)
    assert "lora (protocol 2)" in Path("locating/report.md").read_text()


def test_a_corpus_gives_its_rows_and_trains(expected, tmp_path):
    loaded = datasets.load_dataset("corpus", cache_dir=tmp_path / "datasets")
    for split, rows in expected["corpus"].items():
        assert list(open_corpus("corpus").rows(split, "java")) == list(loaded[split]) == rows
    backbone = save_tiny("bart", tmp_path / "long")
    pretrain("corpus", "model", backbone=backbone, steps=1, batch_size=1, eval_rows=0, quiet=True)
    assert json.loads(Path("model/pretraining.json").read_text())["finished"]


@pytest.mark.parametrize(
    ("name", "key", "use"),
    [
        ("run/results.json", "format_version", lambda: run_benchmark(RUN, methods=["lora"], out="run")),
        ("run/lora-seed0/peft_struct.json", "format_version", lambda: predict("run/lora-seed0", "rows.csv")),
        ("corpus/corpus.json", "format_version", lambda: open_corpus("corpus")),
        ("corpus/corpus.json", "target_version", lambda: open_corpus("corpus")),
    ],
)
def test_a_newer_version_is_refused(expected, name, key, use):
    Path(name).write_text(json.dumps(json.loads(Path(name).read_text()) | {key: 99}))
    with pytest.raises(InputError, match=r"version 99.*upgrade peft-struct"):
        use()
