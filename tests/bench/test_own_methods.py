"""Any peft config as a method."""

import json
from dataclasses import dataclass
from enum import Enum

import peft
import pytest
from peft import IA3Config, LoraConfig, PromptTuningConfig

from peft_struct import BottleneckConfig, Options, PassTuningConfig, predict, run_benchmark
from peft_struct.methods.bottleneck import BottleneckModel
from tests.bench.folders import predictions, results, runs
from tests.tasks.files import write

pytestmark = pytest.mark.usefixtures("no_report")


@pytest.mark.parametrize(
    ("family", "kind"), [("plbart", "generation"), ("t5", "classification"), ("llama", "generation")]
)
def test_configs_are_trained_scored_and_loaded_again(tiny, tables, tmp_path, family, kind):
    configs = [
        LoraConfig(use_dora=True, r=2),
        IA3Config(),
        BottleneckConfig(bottleneck_size=3),
        PassTuningConfig(graph="input", gnn_width=8),
        PassTuningConfig(num_virtual_tokens=3),
        *([PromptTuningConfig(num_virtual_tokens=3)] if kind == "generation" else []),
    ]
    options = Options(
        backbone=tiny(family),
        data=tables[kind],
        language="java",
        max_steps=2,
        target_length=5,
        precision="float32",
    )
    _, found = run_benchmark(options, methods=configs, out=tmp_path, quiet=True)
    assert [run["error"] for run in found] == [None] * len(configs)
    assert [run["method"][:-7] for run in found[:5]] == [
        "lora",
        "ia3",
        "bottleneck",
        "pass-tuning",
        "pass-tuning",
    ]
    assert ["exemplar_index" in run for run in found[3:5]] == [False, True]
    labels = results(tmp_path)["task"]["labels"]
    for run in found:
        again = predict(tmp_path / run["folder"], tables[kind] / "test.jsonl", force=True, quiet=True)
        scored = predictions(tmp_path / run["folder"])
        assert [each.prediction for each in again] == [
            labels[row["prediction"]] if labels else row["prediction"] for row in scored
        ]
        assert [each.probability for each in again] == [row["probability"] for row in scored]


def test_a_file_gets_the_same_search_and_resume_and_a_changed_one_is_another_method(cli, short, tmp_path):
    path = write(tmp_path / "My DoRA.json", json.dumps({"peft_type": "LORA", "use_dora": True, "r": 2}))
    command = (
        "bench",
        *short,
        "--methods",
        path,
        "--tune",
        "--learning-rate",
        "my-dora=0.03",
        "--out",
        tmp_path / "out",
    )
    cli(*command)
    assert [trial["learning_rate"] for trial in results(tmp_path / "out")["tuning"][:3]] == [0.03, 0.01, 0.09]
    write(
        path,
        "\ufeff" + json.dumps({"r": 2, "use_dora": True, "peft_type": "lora", "lora_dropout": 0.0}, indent=1),
    )
    assert "finished earlier" in cli(*command).stderr
    write(path, json.dumps({"peft_type": "LORA", "use_dora": True, "r": 4}))
    assert "finished earlier" not in cli(*command).stderr
    small, large = runs(tmp_path / "out").values()
    assert small["method"].startswith("my-dora-")
    assert small["trainable_parameters"] < large["trainable_parameters"]


def test_a_saved_adapters_config_serves_another_backbone(cli, short, tiny, tmp_path):
    cli("train", *short, "--method", "pass-tuning-plus", "--out", tmp_path / "first")
    cli(
        "train",
        *short,
        "--backbone",
        tiny("t5"),
        "--method",
        tmp_path / "first" / "adapter_config.json",
        "--out",
        tmp_path / "b",
    )
    assert json.loads((tmp_path / "b" / "peft_struct.json").read_text())["method"].startswith("first-")
    assert cli("predict", tmp_path / "b", stdin="int f() { }").stdout


def test_a_users_own_registered_method_runs(tiny, tables, tmp_path, monkeypatch):
    @dataclass
    class MyConfig(BottleneckConfig):
        method = Enum("Mine", {"MINE": "MINE"}, type=str).MINE

    monkeypatch.setitem(peft.PEFT_TYPE_TO_CONFIG_MAPPING, "MINE", MyConfig)
    monkeypatch.setitem(peft.PEFT_TYPE_TO_TUNER_MAPPING, "MINE", BottleneckModel)
    monkeypatch.setitem(peft.mapping.PEFT_TYPE_TO_PREFIX_MAPPING, "MINE", BottleneckModel.prefix)
    options = Options(backbone=tiny("bart"), data=tables["generation"], max_steps=2, target_length=4)
    _, [run] = run_benchmark(options, methods=[MyConfig(bottleneck_size=2)], out=tmp_path, quiet=True)
    assert (run["method"][:5], run["error"]) == ("mine-", None)
    assert len(predict(tmp_path / run["folder"], tables["generation"] / "test.jsonl", quiet=True)) == 7


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ('{"peft_type": "LORA", "rank": 4}', "has no setting 'rank'"),
        ('{"r": 4}', "not a method that is registered"),
        ("r = 4", "cannot read the peft config"),
        ('{"peft_type": "ADALORA", "total_step": 3}', "AdaLoRA"),
    ],
)
def test_a_bad_config_is_refused_before_anything_is_written(cli, short, tmp_path, text, cause):
    assert (
        cause
        in cli(
            "bench",
            *short,
            "--methods",
            write(tmp_path / "a.json", text),
            "--out",
            tmp_path / "out",
            status=1,
        ).stderr
    )
    assert not (tmp_path / "out").exists()


@pytest.mark.parametrize(
    ("family", "settings", "cause"),
    [
        ("roberta", {"peft_type": "LORA", "target_modules": ["q_proj"]}, "does not fit this backbone"),
        ("roberta", {"peft_type": "PREFIX_TUNING", "num_virtual_tokens": 4}, "--source-length 508"),
        (
            "t5",
            {"peft_type": "PROMPT_TUNING", "num_virtual_tokens": 4},
            "cannot serve T5ForSequenceClassification",
        ),
    ],
)
def test_a_config_that_does_not_fit_is_one_line_and_leaves_the_folder_free(
    cli, short, tiny, tables, tmp_path, family, settings, cause
):
    given = (
        "--backbone",
        tiny(family),
        "--data",
        tables["classification"],
        "--out",
        tmp_path / "out",
        "--quiet",
    )
    path = write(tmp_path / "a.json", json.dumps(settings))
    [message] = cli("train", *short, *given, "--method", path, status=1).stderr.splitlines()
    assert cause in message
    assert not (tmp_path / "out" / "peft_struct.json").exists()
