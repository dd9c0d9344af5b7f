"""What a GPU or a Mac would meet, brought about on a CPU."""

import json
import time

import pytest
import torch
import transformers
from torch.testing import assert_close

from peft_struct import InputError
from peft_struct.training.precision import autocast, resolve_precision
from tests.bench.folders import runs, weights

pytestmark = pytest.mark.usefixtures("no_report")
BART = transformers.models.bart.modeling_bart.BartEncoder


def on_encoding(monkeypatch, action):
    """Call `action` with the number of rows in each pass through the encoder."""
    forward = BART.forward

    def watched(self, input_ids=None, **kwargs):
        action(len(input_ids))
        return forward(self, input_ids, **kwargs)

    monkeypatch.setattr(BART, "forward", watched)


def test_out_of_memory_is_one_line_whose_advice_works(cli, short, tiny, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    command = ("train", *short, "--backbone", tiny("bart"), "--method", "lora", "--checkpoint-seconds", 0)
    cli(*command, "--out", "roomy")
    passes = []

    def fill_up(rows):
        passes.extend([rows] if torch.is_grad_enabled() else [])
        if rows > 2 and len(passes) > 1:
            raise torch.OutOfMemoryError("CUDA out of memory. Tried to allocate 2.00 GiB")

    on_encoding(monkeypatch, fill_up)
    [message] = cli(*command, "--quiet", status=1).stderr.splitlines()
    assert "--accumulation" in message
    assert "resumes after step 1" in cli(*command, "--accumulation", 2).stderr
    [folder] = (tmp_path / "runs").iterdir()
    assert_close(weights(folder), weights(tmp_path / "roomy"), atol=1e-4, rtol=0)
    assert len(cli("predict", folder, stdin="int f() { }\n" * 9).stdout.splitlines()) == 9


@pytest.mark.parametrize(
    ("family", "changes", "capability", "expected"),
    [
        ("plbart", {}, (7, 5), "float16"),
        ("roberta", {}, (7, 0), "float16"),
        ("t5", {}, (7, 5), "float32"),
        ("plbart", {}, (6, 1), "float32"),
    ],
)
def test_a_gpu_without_bfloat16_gets_float16_where_that_is_safe(
    tiny, monkeypatch, family, changes, capability, expected
):
    monkeypatch.setattr(torch.cuda, "is_bf16_supported", lambda including_emulation: False)
    monkeypatch.setattr(torch.cuda, "get_device_capability", lambda device: capability)
    assert resolve_precision("auto", torch.device("cuda"), tiny(family, **changes)) == expected


def test_float16_is_refused_for_t5(tiny):
    with pytest.raises(InputError, match="can overflow"):
        resolve_precision("float16", torch.device("cpu"), tiny("t5"))


def test_float16_scales_its_loss_and_follows_float32(cli, short, tiny, tmp_path):
    command = (
        "bench",
        *short,
        "--backbone",
        tiny("bart", init_std=0.3),
        "--methods",
        "lora",
        "--max-steps",
        12,
    )
    curves = []
    for precision in ("float32", "float16"):
        cli(*command, "--precision", precision, "--out", tmp_path / precision)
        curves.append([loss for _, loss in runs(tmp_path / precision)["lora", 0]["loss_curve"]])
    assert curves[1] == pytest.approx(curves[0], rel=0.02)
    assert curves[1] != curves[0]


def test_a_step_whose_float16_gradients_overflow_is_skipped(cli, short, tmp_path, monkeypatch):
    scaler = torch.amp.GradScaler
    monkeypatch.setattr(torch.amp, "GradScaler", lambda device, **_: scaler(device, init_scale=2.0**40))
    cli("train", *short, "--method", "lora", "--precision", "float16", "--out", tmp_path)
    assert not any(tensor.any() for name, tensor in weights(tmp_path).items() if "lora_B" in name)


def test_warming_up_is_charged_to_no_method(cli, short, tmp_path, monkeypatch):
    clock, waits = time.monotonic, []
    monkeypatch.setattr(time, "monotonic", lambda: clock() + sum(waits))
    on_encoding(monkeypatch, lambda rows: waits or waits.append(10_000))
    for method, cost in (("lora", "train_seconds"), ("none", "predict_examples_per_second")):
        waits[:] = []
        cli("bench", *short, "--methods", method, "--out", tmp_path)
        value = runs(tmp_path)[method, 0][cost]
        assert waits
        assert (value if cost == "train_seconds" else 7 / value) < 5_000


def test_attention_plans_no_kernel_for_each_shape():
    with autocast("float32", torch.device("cpu")):
        assert not torch.backends.cuda.cudnn_sdp_enabled()
    assert torch.backends.cuda.cudnn_sdp_enabled()


def test_the_user_chooses_the_device(cli, short, tmp_path, monkeypatch):
    monkeypatch.setattr(
        torch.accelerator,
        "current_accelerator",
        lambda check_available=False: torch.device("mps") if check_available else None,
    )
    assert "finds only cpu and mps" in cli("train", *short, "--device", "cuda", status=1).stderr
    assert "float32, cpu" in cli("train", *short, "--device", "cpu", "--out", tmp_path).stderr


def test_an_unsupported_backbone_is_refused_from_its_config(cli, short, tmp_path):
    (tmp_path / "config.json").write_text(json.dumps({"model_type": "mamba"}))
    result = cli(
        "train", *short, "--backbone", tmp_path, "--method", "prefix", "--out", tmp_path / "out", status=1
    )
    assert "cannot serve MambaForCausalLM" in result.stderr
