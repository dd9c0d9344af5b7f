import json
import shutil

import pytest
from peft import AutoPeftModelForSeq2SeqLM
from safetensors.torch import load_file, save_file
from transformers import AutoModelForSeq2SeqLM

from peft_struct import load_predictor
from peft_struct.backbones.checkpoints import locate
from peft_struct.bench.prediction import predict
from peft_struct.bench.settings import Options
from peft_struct.bench.training import train_adapter
from peft_struct.tasks.kinds.base import Output
from peft_struct.tasks.kinds.generation import Generation
from tests.bench.folders import runs, snapshot
from tests.tasks.files import write, write_table


def answers(result):
    return [json.loads(line) for line in result.stdout.splitlines()]


@pytest.fixture(scope="module")
def adapter(cli, short, tmp_path_factory):
    folder = tmp_path_factory.mktemp("train") / "mon adaptateur"
    result = cli("train", *short, "--method", "pass-tuning-plus", "--out", folder)
    assert f"Wrote the adapter to {folder}" in result.stdout
    return folder


def test_train_writes_a_stock_adapter(adapter):
    assert set(snapshot(adapter)) == {
        "README.md",
        "adapter_config.json",
        "adapter_model.safetensors",
        "peft_struct.json",
    }
    assert AutoPeftModelForSeq2SeqLM.from_pretrained(adapter).active_peft_config.num_virtual_tokens == 4


def test_train_again_keeps_the_adapter_and_other_settings_are_refused(cli, short, adapter):
    before = snapshot(adapter)
    cli("train", *short, "--method", "pass-tuning-plus", "--out", adapter)
    assert (
        "method was pass-tuning-plus, now lora"
        in cli("train", *short, "--method", "lora", "--out", adapter, status=1).stderr
    )
    assert "has no results.json" in cli("bench", *short, "--out", adapter, status=1).stderr
    assert snapshot(adapter) == before


def test_a_diverged_training_gives_one_line_and_no_usable_adapter(cli, short, tmp_path):
    command = ("train", *short, "--method", "lora", "--out", tmp_path)
    assert cli(*command, "--learning-rate", 1e30, "--quiet", status=1).stderr.startswith("Error: diverged")
    assert "has no peft_struct.json" in cli("predict", tmp_path, stdin="int f() { }", status=1).stderr
    cli(*command)  # as the message advises


@pytest.mark.parametrize(
    ("family", "kind"), [("bart", "generation"), ("llama", "generation"), ("roberta", "classification")]
)
def test_a_few_rows_are_learned_and_come_back_from_the_folder(tiny, tables, tmp_path, family, kind):
    train = tables[kind] / "train.jsonl"
    for split in ("train", "valid"):
        write(tmp_path / "data" / f"{split}.jsonl", train.read_text())
    spread = {"init_std" if family == "bart" else "initializer_range": 0.2}
    options = Options(
        backbone=tiny(family, **spread),
        data=tmp_path / "data",
        max_steps=120,
        batch_size=12,
        learning_rate=0.02,
        target_length=16,
        beams=2,
        precision="float32",
    )
    folder, _ = train_adapter(options, method="full", out=tmp_path / "out", quiet=True)
    rows = [json.loads(line) for line in train.read_text().splitlines()]
    assert [item.prediction for item in predict(folder, train)] == [
        row.get("target", row.get("label")) for row in rows
    ]
    if family == "bart":
        assert AutoModelForSeq2SeqLM.from_pretrained(folder).config.model_type == "bart"


def test_a_file_a_folder_and_standard_input_give_the_same(cli, adapter, tmp_path, monkeypatch):
    code = "class A {\n  int size() {\n    return 1;\n  }\n  void run(int x) {\n    x++; // </s>\n  }\n}\n"
    (tmp_path / "A.java").write_text(code)
    monkeypatch.chdir(tmp_path)
    piped = answers(cli("predict", adapter, stdin=code))
    assert [item["name"] for item in piped] == ["stdin:2", "stdin:5"]
    for path in ("A.java", "."):
        found = answers(cli("predict", adapter, path))
        assert [item["name"] for item in found] == ["A.java:2", "A.java:5"]
        assert [item["prediction"] for item in found] == [item["prediction"] for item in piped]
    lines = cli("predict", adapter, "A.java", "--format", "text").stdout.split("\n")
    assert len(lines) == 3
    assert all(line.isprintable() for line in lines)


def test_a_long_input_is_cut_and_said_to_be(cli, adapter):
    result = cli("predict", adapter, stdin=json.dumps({"source": "int f() { " + "g(); " * 2000 + "}"}))
    assert answers(result)[0]["cut"]
    assert "1 of 1 inputs were cut" in result.stderr


def test_a_moved_backbone_is_accepted_and_another_is_not(cli, adapter, tiny, tmp_path):
    home = locate(json.loads((adapter / "peft_struct.json").read_text())["backbone"]).name
    moved = shutil.copytree(home, tmp_path / "moved")
    command, code = ("predict", adapter), "int f() { return 1; }"
    assert cli(*command, "--backbone", moved, stdin=code).stdout == cli(*command, stdin=code).stdout
    assert "other weights" in cli(*command, "--backbone", tiny("bart"), stdin=code, status=1).stderr


@pytest.mark.parametrize(
    ("name", "damage", "cause"),
    [
        ("adapter_model.safetensors", lambda data: data[:-20], "truncated or damaged"),
        ("adapter_model.safetensors", None, "is missing"),
        ("adapter_config.json", lambda data: data[:40], "cannot load the adapter"),
        ("peft_struct.json", lambda data: data[:40], "is damaged"),
        (
            "peft_struct.json",
            lambda data: data.replace(b'"format_version": 3', b'"format_version": 99'),
            "version 99",
        ),
        ("peft_struct.json", lambda data: data.replace(b'"beams"', b'"rays"'), "is damaged"),
        (
            "peft_struct.json",
            lambda data: json.dumps(json.loads(data) | {"training": None}).encode(),
            "not finished",
        ),
        ("peft_struct.json", None, "has no peft_struct.json"),
    ],
)
def test_a_damaged_adapter_gives_one_line(cli, adapter, tmp_path, name, damage, cause):
    path = shutil.copytree(adapter, tmp_path / "copy") / name
    if damage is None:
        path.unlink()
    else:
        path.write_bytes(damage(path.read_bytes()))
    result = cli("predict", path.parent, stdin="int f() { }", status=1)
    [message] = result.stderr.splitlines()
    assert cause in message
    assert result.stdout == ""


def test_predict_reads_the_column_that_was_trained_on(cli, short, tmp_path):
    rows = [{"code": f"int f{number};", "doc": f"number {number}"} for number in range(10)]
    table, out = write_table(tmp_path / "rows.csv", rows), tmp_path / "out"
    cli(
        "train",
        *short,
        "--data",
        table,
        "--columns",
        "source=doc,target=code",
        "--method",
        "none",
        "--out",
        out,
    )
    assert [item["source"] for item in answers(cli("predict", out, table))] == [row["doc"] for row in rows]


def test_train_uses_every_training_row_and_the_given_validation_rows(cli, short, tables, tmp_path):
    data = shutil.copytree(tables["generation"], tmp_path / "data", ignore=shutil.ignore_patterns("test.*"))
    notes = cli("train", *short, "--data", data, "--out", tmp_path / "out").stderr
    assert "12 train, 5 validation, 0 test rows" in notes


@pytest.mark.parametrize(
    ("method", "kind", "lost"), [("lora", "generation", "lora_B"), ("full", "classification", "head")]
)
def test_an_adapter_that_lacks_tensors_is_refused(cli, short, tables, tmp_path, method, kind, lost):
    cli("bench", *short, "--data", tables[kind], "--methods", method, "--out", tmp_path)
    [path] = tmp_path.glob("*/*.safetensors")
    kept = {name: tensor.clone() for name, tensor in load_file(path).items() if lost not in name}
    save_file(kept, path, metadata={"format": "pt"})
    [message] = cli("predict", path.parent, "--force", stdin="int f() { }", status=1).stderr.splitlines()
    assert lost in message


def test_multi_line_predictions_are_scored_as_they_were_written(cli, tiny, tmp_path):
    rows = [{"source": f"add {name}", "target": f"def {name}():\n\treturn 1"} for name in "abcdef"]
    table = write_table(tmp_path / "data" / "train.jsonl", rows)
    write_table(tmp_path / "data" / "valid.jsonl", rows)
    options = (
        "--method",
        "full",
        "--max-steps",
        200,
        "--learning-rate",
        0.02,
        "--beams",
        1,
        "--target-length",
        20,
    )
    cli(
        "train",
        "--backbone",
        tiny("bart", init_std=0.2),
        "--data",
        table.parent,
        *options,
        "--out",
        tmp_path / "out",
    )
    assert not any(item["unfinished"] for item in answers(cli("predict", tmp_path / "out", table)))
    (tmp_path / "out.txt").write_bytes(
        cli("predict", tmp_path / "out", table, "--format", "text").stdout_bytes
    )
    scored = cli(
        "score",
        "--task",
        "generation",
        "--predictions",
        tmp_path / "out.txt",
        "--references",
        table,
        "--json",
    )
    assert json.loads(scored.stdout)["exact_match"] == 100


def test_unfinished_and_empty_outputs_are_counted(cli, short, tmp_path, monkeypatch):
    cli("bench", *short, "--methods", "none", "--out", tmp_path)
    result = cli("predict", tmp_path / "none-seed0", stdin="int f() { }")
    assert answers(result)[0]["unfinished"]
    assert "1 of 1 outputs stopped unfinished at 8 tokens" in result.stderr
    monkeypatch.setattr("peft_struct.backbones.codec.Codec.can_write", lambda *_: True)
    monkeypatch.setattr("peft_struct.backbones.codec.Codec.decode", lambda self, ids: "")
    assert "Unfinished and empty" in cli("bench", *short, "--methods", "lora", "--out", tmp_path).stdout
    assert runs(tmp_path)["lora", 0]["outputs"] == {"unfinished": 7, "empty": 7}


def test_python_targets_are_refused_for_a_tokenizer_that_drops_line_breaks(cli, short, tiny, tmp_path):
    rows = [
        {"source": f"int f{n};", "target": f"def f(a):\n    if a:\n        return a\n    return {n}"}
        for n in range(9)
    ]
    options = (
        "--data",
        write_table(tmp_path / "a.jsonl", rows),
        "--target-language",
        "python",
        "--out",
        tmp_path / "out",
    )
    assert (
        "cannot write 9 of the 9"
        in cli("train", *short, "--backbone", tiny("plbart"), *options, status=1).stderr
    )


def test_plbarts_language_tokens_do_not_follow_a_folders_name(cli, short, tiny, tmp_path):
    named = shutil.copytree(tiny("plbart"), tmp_path / "plbart-java-cs")
    for backbone, other in ((named, tiny("plbart")), (tiny("plbart"), named)):
        out = tmp_path / f"from-{backbone.name}"
        cli("train", *short, "--backbone", backbone, "--method", "lora", "--out", out)
        tokens = [
            load_predictor(out, backbone=each)._evaluator.codec.source_frame for each in (backbone, other)
        ]
        assert tokens[0] == tokens[1]
        assert len(tokens[0][1]) == (1 if backbone == named else 2)


@pytest.mark.parametrize(
    ("beams_are_right", "given", "used"), [(True, None, 4), (False, None, 1), (False, 4, 4)]
)
def test_train_keeps_beams_only_where_they_help(tiny, tmp_path, monkeypatch, beams_are_right, given, used):
    rows = [{"source": f"int f{number}();", "target": "the same four words"} for number in range(24)]
    for split, part in (("train", rows[:12]), ("valid", rows[12:])):
        write(tmp_path / "data" / f"{split}.jsonl", "".join(json.dumps(row) + "\n" for row in part))
    calls = []

    def decode(self, model, batch, codec, task, beams):
        calls.append(beams)
        return [Output("the same four words" if beams > 1 and beams_are_right else "other")] * len(
            batch["input_ids"]
        )

    monkeypatch.setattr(Generation, "decode", decode)
    options = Options(backbone=tiny("bart"), data=tmp_path / "data", max_steps=1, beams=given)
    folder, scores = train_adapter(options, method="lora", out=tmp_path / "out", quiet=True)
    assert scores["exact_match"] == 100 * beams_are_right
    calls.clear()
    assert train_adapter(options, method="lora", out=folder, quiet=True)[1] == scores
    predict(folder, tmp_path / "data" / "valid.jsonl", quiet=True)
    assert set(calls) == {used}
    predict(folder, tmp_path / "data" / "valid.jsonl", quiet=True, beams=3)
    assert calls[-1] == 3
