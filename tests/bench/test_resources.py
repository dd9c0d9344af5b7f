import subprocess
import sys
import time

import pytest
import torch
from peft import get_peft_model

from peft_struct import GraphCollator, draft_decoding, load_backbone, progress, speed_up
from peft_struct.bench.presets import PRESETS
from peft_struct.bench.settings import Options, resolve_settings, row_limits
from peft_struct.tasks import get_task
from peft_struct.training.memory import SAMPLE_SECONDS, PeakMemory
from peft_struct.training.methods import METHODS
from peft_struct.training.precision import autocast, move_to_device, resolve_precision

CPU = torch.device("cpu")
MEGABYTE = 2**20


def test_peak_memory_outlasts_its_tensor_and_is_not_inherited():
    with PeakMemory(CPU) as large:
        block = torch.ones(200 * MEGABYTE, dtype=torch.uint8)
        time.sleep(25 * SAMPLE_SECONDS)
        del block
        assert large.bytes > 190 * MEGABYTE
    with PeakMemory(CPU) as small:
        block = torch.ones(40 * MEGABYTE, dtype=torch.uint8)
        assert 0.9 * block.numel() < small.bytes < 100 * MEGABYTE


@pytest.mark.parametrize(
    ("flags", "expected"), [({"avx512_f": True}, "float32"), ({"avx512_bf16": True}, "bfloat16")]
)
def test_auto_precision_needs_real_instructions(monkeypatch, flags, expected):
    monkeypatch.setattr(torch.cpu, "get_capabilities", lambda: flags)
    assert resolve_precision("auto", CPU, "unused") == expected


def test_rounding_frozen_linear_layers_once_changes_no_output(tiny):
    model, _ = load_backbone(tiny("bart", init_std=0.3, tie_word_embeddings=False), "SEQ_2_SEQ_LM")
    trained = model.requires_grad_(False).model.encoder.layers[0].fc1.requires_grad_()
    ids = torch.tensor([[0, 9, 8, 7, 2]])
    with autocast("bfloat16", CPU):
        before = model(input_ids=ids, labels=ids).logits
        move_to_device(model, "bfloat16", CPU)
        assert torch.equal(model(input_ids=ids, labels=ids).logits, before)
    assert model.lm_head.weight.dtype == torch.bfloat16
    assert trained.weight.dtype == model.get_input_embeddings().weight.dtype == torch.float32


@pytest.mark.parametrize(
    ("preset", "given", "limits"),
    [
        ("quick", {}, (1000, 100)),
        ("quick", {"max_steps": 500}, (4000, 100)),
        ("quick", {"epochs": 1}, (None, 100)),
        ("quick", {"limit": 300}, (300, 300)),
        ("quick", {"limit": 300, "eval_limit": 0}, (300, None)),
        ("paper", {}, (None, None)),
    ],
)
def test_a_preset_never_withholds_rows_that_training_would_reach(preset, given, limits):
    assert row_limits(Options(backbone="plbart", **given), PRESETS[preset]) == limits


def test_the_budget_of_train_grows_with_the_data():
    settings = resolve_settings(Options(backbone="plbart", preset="standard"), get_task("concode"), "float32")
    assert (settings.steps(40), settings.steps(8000)) == (300, 5000)


def test_without_a_terminal_progress_is_logged_with_time_left_and_text_stays_text(capsys, monkeypatch):
    monkeypatch.setattr(progress, "LOG_SECONDS", 0)
    monitor = progress.Monitor()
    with monitor.bar("training", 10, start=4) as update:
        update(5, "loss 1.5")
    monitor.note("[red]a\x1b[2Jb")
    logged, noted = capsys.readouterr().err.splitlines()
    assert logged.startswith("training 5/10, 0:00:")
    assert logged.endswith(" left loss 1.5")
    assert noted == "[red]a\\x1b[2Jb"


def test_on_a_terminal_a_bar_goes_on_after_one_within_it(capsys, monkeypatch):
    monkeypatch.setenv("TTY_COMPATIBLE", "1")
    monkeypatch.setenv("TERM", "xterm")
    monitor = progress.Monitor()
    with monitor.bar("training", 10):
        with monitor.bar("predicting", 7):
            assert "predicting" in capsys.readouterr().err
        capsys.readouterr()
        monitor.note("scored")  # draws the bars again
        shown = capsys.readouterr().err
    assert "training" in shown and "predicting" not in shown


def test_help_loads_no_torch():
    script = (
        "import sys; from peft_struct.cli import main\n"
        "for name in ('bench', 'train', 'predict'): main([name, '--help'], standalone_mode=False)\n"
        "sys.exit('torch' in sys.modules)"
    )
    subprocess.run([sys.executable, "-c", script], check=True, capture_output=True)


@pytest.mark.parametrize("method", ["lora", "pass-tuning", "pass-tuning-plus", "bitfit", "adapter", "prefix"])
@pytest.mark.parametrize("family", ["t5", "bart", "llama"])
def test_a_tied_embedding_shares_the_heads_bfloat16_copy(tiny, family, method):
    task = "CAUSAL_LM" if family == "llama" else "SEQ_2_SEQ_LM"
    model, tokenizer = load_backbone(tiny(family, tie_word_embeddings=True), task)
    model = get_peft_model(model, METHODS[method].config(model, task, 4)).eval()
    batch = GraphCollator(tokenizer, "java", cache=False, task_type=task)(
        [{"source": "int f() {}", "target": "f"}]
    )
    if not METHODS[method].graphs:
        del batch["code_graph"]
    plain = model(**batch).loss
    move_to_device(model, "bfloat16", CPU)
    assert model.get_input_embeddings().weight is model.get_output_embeddings().weight
    assert model.get_input_embeddings()(batch["input_ids"]).dtype == torch.float32
    with autocast("bfloat16", CPU):
        assert model(**batch).loss.item() == pytest.approx(plain.item(), rel=0.02)
        speed_up(model).train()(**batch).loss.backward()
        model.eval().generate(
            **{name: batch[name] for name in batch if name != "labels"},
            max_new_tokens=2,
            custom_generate=draft_decoding,
        )
