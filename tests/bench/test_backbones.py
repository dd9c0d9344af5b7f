"""The commands on other architectures, on instruction models, and on large or 4-bit backbones."""

import json
import subprocess
import sys

import pytest
import torch
import transformers
from peft import get_peft_model

from peft_struct import GraphCollator, InputError, load_backbone, load_predictor, plus_config
from peft_struct.backbones.codec import Codec
from peft_struct.backbones.fingerprint import fingerprint
from peft_struct.backbones.layout import linear_layers
from peft_struct.tasks.collation import encode_row
from peft_struct.training import placement
from peft_struct.training.trainer import ResumableTrainer
from tests.methods.models import disturb, trainable

CODE = ["int size() { return 1 + x; }", "void f() { }"]
pytestmark = pytest.mark.usefixtures("no_report")


def card(folder):
    return json.loads((folder / "peft_struct.json").read_text())


@pytest.fixture
def trained_models(monkeypatch):
    """Each model that is trained, as the dtypes of its trained and of its frozen weights."""
    seen, run = [], ResumableTrainer.run

    def watch(self):
        weights = list(self.model.parameters())
        seen.append(
            tuple({each.dtype for each in weights if each.requires_grad == kind} for kind in (True, False))
        )
        return run(self)

    monkeypatch.setattr(ResumableTrainer, "run", watch)
    return seen


@pytest.mark.parametrize(
    ("family", "kind", "methods"),
    [
        ("gpt2", "generation", "lora,pass-tuning,pass-tuning-plus"),
        ("mamba", "generation", "lora,full"),
        ("modernbert", "classification", "lora,pass-tuning-plus"),
        ("distilbert", "classification", "none,lora"),
    ],
)
def test_predict_repeats_what_bench_scored(family, kind, methods, cli, short, tiny, tables, tmp_path):
    cli(
        "bench",
        *short,
        "--backbone",
        tiny(family),
        "--data",
        tables[kind],
        "--methods",
        methods,
        "--out",
        tmp_path,
    )
    for method in methods.split(","):
        rows = [
            json.loads(line)
            for line in (tmp_path / f"predictions/{method}-seed0.jsonl").read_text().splitlines()
        ]
        found = load_predictor(tmp_path / f"{method}-seed0", force=True)([row["source"] for row in rows])
        field = "prediction" if kind == "generation" else "probability"
        assert [getattr(each, field) for each in found] == pytest.approx([row[field] for row in rows])


def test_a_config_that_does_not_fit_is_refused_without_the_weights(cli, short, tiny, tmp_path):
    (tmp_path / "config.json").write_bytes((tiny("gpt2") / "config.json").read_bytes())
    (tmp_path / "own.json").write_text('{"peft_type": "LORA", "target_modules": ["q_proj"]}')
    options = "--backbone", tmp_path, "--method", tmp_path / "own.json", "--out", tmp_path / "out"
    assert "does not fit this backbone" in cli("train", *short, *options, status=1).stderr


def test_an_instruction_model_gets_its_template_and_a_loss_on_the_answer(cli, short, tiny, tmp_path):
    options = *short, "--backbone", tiny("chat"), "--method", "pass-tuning-plus", "--out", tmp_path
    assert "chat template" in cli("train", *options).stderr
    evaluator = load_predictor(tmp_path)._evaluator
    tokenizer, codec = evaluator.codec.tokenizer, evaluator.codec
    messages = [{"role": "user", "content": CODE[0]}]
    prompt = tokenizer.apply_chat_template(messages, add_generation_prompt=True)["input_ids"]
    end = tokenizer.convert_tokens_to_ids("<|end|>")
    assert codec.encode_source(CODE[0], 99).ids == prompt
    assert codec.encode_source("<|end|>", 99).ids.count(end) == prompt.count(end)
    batch = evaluator.collator.with_text([encode_row(codec, evaluator.task, CODE[:1], "size")])
    assert tokenizer.decode(batch["labels"][batch["labels"] >= 0]) == "size<|end|>"
    assert end in evaluator.model.generation_config.eos_token_id
    assert "leave out --no-chat-template" in cli("train", *options, "--no-chat-template", status=1).stderr

    pipeline = transformers.pipeline(
        "text-generation", str(with_named_backbone(tmp_path, tiny("chat"))), device="cpu"
    )
    [found] = pipeline(messages, max_new_tokens=8, do_sample=False)
    assert (
        found["generated_text"][-1]["content"].strip()
        == load_predictor(tmp_path, beams=1)(CODE[:1])[0].prediction
    )


def with_named_backbone(folder, backbone):
    """As if the backbone were on the Hub, where a pipeline finds it by name."""
    config = json.loads((folder / "adapter_config.json").read_text())
    (folder / "adapter_config.json").write_text(
        json.dumps(config | {"base_model_name_or_path": str(backbone)})
    )
    return folder


def test_an_adapter_from_before_templates_keeps_its_bare_prompt(cli, short, tiny, tmp_path):
    options = *short, "--backbone", tiny("chat"), "--method", "lora", "--out", tmp_path
    cli("train", *options, "--no-chat-template")
    stored = card(tmp_path)
    del stored["task"]["chats"], stored["settings"]["chat_template"], stored["settings"]["load_in_4bit"]
    (tmp_path / "peft_struct.json").write_text(json.dumps(stored))
    codec = load_predictor(tmp_path)._evaluator.codec
    assert codec.source_frame == Codec(None, codec.tokenizer, "CAUSAL_LM").source_frame
    assert "pass --no-chat-template" in cli("train", *options, status=1).stderr
    assert (
        "load_in_4bit was False"
        in cli("train", *options, "--no-chat-template", "--load-in-4bit", status=1).stderr
    )
    cli("train", *options, "--no-chat-template")


@pytest.mark.parametrize(("family", "kind"), [("llama", "generation"), ("roberta", "classification")])
def test_a_large_backbone_never_exists_in_float32(
    family, kind, cli, short, tiny, tables, tmp_path, monkeypatch, trained_models
):
    options = *short, "--backbone", tiny(family), "--data", tables[kind], "--precision", "bfloat16"
    cli("bench", *options, "--methods", "lora", "--out", tmp_path)
    assert torch.float32 in trained_models.pop()[1]
    monkeypatch.setattr(placement, "LARGE_PARAMETERS", 0)
    asked, load = [], transformers.PreTrainedModel.from_pretrained.__func__
    watch = classmethod(lambda *args, **kwargs: (asked.append(kwargs["dtype"]), load(*args, **kwargs))[1])
    monkeypatch.setattr(transformers.PreTrainedModel, "from_pretrained", watch)
    cli("bench", *options, "--methods", "pass-tuning,pass-tuning-plus", "--out", tmp_path)
    assert [each[0] for each in trained_models] == [{torch.float32}] * 2
    for method in ("lora", "pass-tuning-plus"):
        assert len(load_predictor(tmp_path / f"{method}-seed0", precision="bfloat16", force=True)(CODE)) == 2
    assert set(asked) == {torch.bfloat16}
    cli("bench", *options, "--methods", "none,full", "--out", tmp_path)
    assert asked[-1] == torch.float32


@pytest.mark.parametrize("family", ["t5", "bart", "roberta", "gpt2"])
def test_the_files_give_the_fingerprint_of_the_weights(family, tiny, tmp_path):
    model, tokenizer = load_backbone(tiny(family), "SEQ_CLS")
    assert fingerprint(model, from_files=True) == fingerprint(model)
    model.save_pretrained(tmp_path, max_shard_size="20KB"), tokenizer.save_pretrained(tmp_path)
    assert fingerprint(load_backbone(tmp_path, "SEQ_CLS", dtype=torch.bfloat16)[0], True) == fingerprint(
        model
    )
    assert fingerprint(load_backbone(tiny(family, seed=1), "SEQ_CLS")[0], True) != fingerprint(model)


@pytest.mark.parametrize(
    ("family", "kind", "precision"),
    [
        ("llama", "generation", "bfloat16"),
        ("gpt2", "generation", "float32"),
        ("t5", "generation", "float32"),
        ("roberta", "classification", "float32"),
    ],
)
def test_four_bits_train_and_predict(
    family, kind, precision, cli, short, tiny, tables, tmp_path, trained_models
):
    pytest.importorskip("bitsandbytes")
    options = (
        *short,
        "--backbone",
        tiny(family),
        "--data",
        tables[kind],
        "--load-in-4bit",
        "--precision",
        precision,
    )
    cli("bench", *options, "--methods", "lora,pass-tuning-plus", "--max-steps", 8, "--out", tmp_path / "run")
    assert [(trained, torch.uint8 in frozen) for trained, frozen in trained_models] == [
        ({torch.float32}, True)
    ] * 2
    for run in json.loads((tmp_path / "run/results.json").read_text())["runs"]:
        rows = [json.loads(line) for line in (tmp_path / "run" / run["predictions"]).read_text().splitlines()]
        found = load_predictor(tmp_path / "run" / run["folder"], precision=precision, force=True)(
            [row["source"] for row in rows]
        )
        field = "prediction" if kind == "generation" else "probability"
        assert [getattr(each, field) for each in found] == pytest.approx([row[field] for row in rows])
    assert "4-bit weights" in cli("export", tmp_path / "run/lora-seed0", tmp_path / "plain", "--force").stderr
    assert (
        "every weight"
        in cli("train", *options, "--method", "full", "--out", tmp_path / "full", status=1).stderr
    )


def test_four_bit_gradients_are_those_of_the_rounded_weights_also_after_an_evaluation(tiny):
    library = pytest.importorskip("bitsandbytes")
    folder = tiny("llama", hidden_size=64, intermediate_size=128)
    (small, tokenizer), (plain, _) = (
        load_backbone(folder, "CAUSAL_LM", load_in_4bit=True),
        load_backbone(folder, "CAUSAL_LM"),
    )
    for path in linear_layers(small):
        weight = small.get_submodule(path).weight
        plain.get_submodule(path).weight.data = library.functional.dequantize_4bit(
            weight.data, weight.quant_state
        )
    batch, found = (
        GraphCollator(tokenizer, "java", task_type="CAUSAL_LM")([{"source": CODE[0], "target": "x"}]),
        [],
    )
    for base in (plain, small):
        torch.manual_seed(0)
        model = disturb(get_peft_model(base, plus_config(base, "CAUSAL_LM", lora_rank=2)))
        with torch.no_grad():
            model.eval()(**batch)
        model.train()(**batch).loss.backward()
        found.append({name: each.grad for name, each in trainable(model).items()})
    torch.testing.assert_close(*found, atol=1e-5, rtol=1e-3)
    with pytest.raises(InputError, match="quantized"):
        model.merge_adapter()


def test_bitsandbytes_is_imported_without_a_kernel_from_the_hub():
    pytest.importorskip("bitsandbytes")
    program = (
        "import kernels, os, torch\nkernels.get_kernel = lambda *_, **__: os._exit(3)\n"
        "from peft_struct.backbones.quantizing import import_without_kernels\nimport_without_kernels()\n"
        "import bitsandbytes, kernels as again\nassert again is kernels"
    )
    assert subprocess.run([sys.executable, "-c", program]).returncode == 0
