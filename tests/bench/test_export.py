"""`export`, and the model cards of adapters and exports."""

import json
import re
import subprocess
import sys

import pytest
import torch
import transformers
from huggingface_hub import ModelCard
from peft import LoraConfig, get_peft_model

from peft_struct import InputError, export_adapter, load_backbone, load_predictor, lora_config
from tests.methods.models import disturb
from tests.tiny import save_skeleton

CODE = ["int size() { return 1 + x; }", "void f() { if (a != b) g(); }"]


@pytest.fixture
def train(cli, short, tmp_path, monkeypatch):
    monkeypatch.setattr("peft_struct.tasks.kinds.base.Kind.failure", lambda *_: None)

    def run(backbone, method, *options):
        cli(
            "train",
            *short,
            "--backbone",
            backbone,
            "--method",
            method,
            "--learning-rate",
            0.02,
            *options,
            "--beams",
            1,
            "--out",
            tmp_path / "adapter",
        )
        return tmp_path / "adapter"

    return run


def write(folder, text):
    """As someone would who has only transformers."""
    tokenizer, config = (
        transformers.AutoTokenizer.from_pretrained(folder),
        transformers.AutoConfig.from_pretrained(folder),
    )
    kind = (
        transformers.AutoModelForSeq2SeqLM if config.is_encoder_decoder else transformers.AutoModelForCausalLM
    )
    if tokenizer.chat_template:
        batch = tokenizer.apply_chat_template(
            [{"role": "user", "content": text}], add_generation_prompt=True, return_tensors="pt"
        )
    else:
        batch = tokenizer(text if config.is_encoder_decoder else text + "\n", return_tensors="pt")
    ids = kind.from_pretrained(folder).generate(**batch)[
        0, 0 if config.is_encoder_decoder else batch["input_ids"].shape[1] :
    ]
    return tokenizer.decode(ids, skip_special_tokens=True).strip()


@pytest.mark.parametrize(
    ("family", "method"),
    [
        ("t5", "lora"),
        ("plbart", "lora+retrieval"),
        ("chat", "lora"),
        ("gpt2", "lora"),
        ("bart", "bitfit"),
        ("bart", "full"),
    ],
)
def test_an_export_writes_what_the_adapter_does(family, method, train, tiny, cli, tmp_path):
    wide = {"t5": {"initializer_factor": 4.0}, "bart": {"init_std": 1.0}, "plbart": {"init_std": 1.0}}
    backbone = tiny(family, **wide.get(family, {"initializer_range": 1.0}))  # so that it writes something
    adapter = train(backbone, method)
    card = json.loads((adapter / "peft_struct.json").read_text())
    assert ("no retrieval" in cli("export", adapter, tmp_path / "plain").stderr) == ("+" in method)
    expected = [each.prediction for each in load_predictor(adapter, retrieval=False)(CODE)]
    assert [write(tmp_path / "plain", code) for code in CODE] == expected
    assert any(expected)
    weights = [
        load_backbone(each, card["task_type"])[0].state_dict() for each in (backbone, tmp_path / "plain")
    ]
    assert any(not torch.equal(tensor, weights[1][name]) for name, tensor in weights[0].items())
    for file in (tmp_path / "plain").iterdir():
        assert not file.name.startswith("adapter") and str(backbone).encode() not in file.read_bytes()
    assert "only a new or empty" in cli("export", adapter, tmp_path / "plain", status=1).stderr


def test_a_classifier_keeps_its_frame_and_classes_without_this_package(train, tiny, tables, tmp_path):
    adapter = train(tiny("unixcoder"), "lora", "--data", tables["classification"])
    export_adapter(adapter, tmp_path / "plain")
    program = (
        "import json, sys, transformers\n"
        f"print(json.dumps(transformers.pipeline('text-classification', sys.argv[1])({CODE})))\n"
        "assert 'peft_struct' not in sys.modules"
    )
    found = json.loads(
        subprocess.run(
            [sys.executable, "-c", program, tmp_path / "plain"], check=True, capture_output=True
        ).stdout
    )
    expected = load_predictor(adapter)(CODE)
    assert found == [
        {"label": each.prediction, "score": pytest.approx(each.probability, abs=1e-6)} for each in expected
    ]


def test_ctranslate2_converts_a_codet5_and_writes_the_same(train, assets, tmp_path):
    ctranslate2 = pytest.importorskip("ctranslate2")
    adapter = train(
        save_skeleton(assets, "codet5-small", tmp_path / "codet5", initializer_factor=4.0), "lora"
    )
    export_adapter(adapter, tmp_path / "plain")
    ctranslate2.converters.TransformersConverter(str(tmp_path / "plain")).convert(str(tmp_path / "fast"))
    tokenizer = transformers.AutoTokenizer.from_pretrained(tmp_path / "plain")
    sources = [tokenizer.convert_ids_to_tokens(tokenizer.encode(code)) for code in CODE]
    results = ctranslate2.Translator(str(tmp_path / "fast")).translate_batch(
        sources, beam_size=1, max_decoding_length=8
    )
    found = [
        tokenizer.decode(
            tokenizer.convert_tokens_to_ids(each.hypotheses[0]), skip_special_tokens=True
        ).strip()
        for each in results
    ]
    assert found == [each.prediction for each in load_predictor(adapter)(CODE)]
    assert len({*found, ""}) == 3


@pytest.mark.parametrize(
    ("family", "method", "cause"),
    [
        ("bart", "pass-tuning-plus", "a graph network"),
        ("bart", "prefix", "a prefix"),
        ("bart", "adapter", "layers of its own"),
        ("t5", "bitfit", "has none"),
        ("unixcoder", "lora", "no class"),
    ],
)
def test_what_cannot_be_merged_is_refused(family, method, cause, train, tiny, tmp_path):
    with pytest.raises(InputError, match=f"cannot be merged.*{cause}.*load_predictor"):
        export_adapter(train(tiny(family), method), tmp_path / "plain")
    assert not (tmp_path / "plain").exists()


def test_an_adapter_from_your_own_script_is_exported(tiny, tmp_path):
    base, tokenizer = load_backbone(tiny("roberta"), "SEQ_CLS", num_labels=3)
    model = disturb(get_peft_model(base, lora_config(base, "SEQ_CLS"))).eval()
    model.save_pretrained(tmp_path / "adapter")
    export_adapter(tmp_path / "adapter", tmp_path / "plain")
    batch = tokenizer(CODE[0], return_tensors="pt")
    plain = transformers.AutoModelForSequenceClassification.from_pretrained(tmp_path / "plain")
    torch.testing.assert_close(plain(**batch).logits, model(**batch).logits)


@pytest.mark.parametrize(
    ("method", "kind"),
    [("lora+retrieval", "generation"), ("pass-tuning-plus", "classification"), ("full", "pair")],
)
def test_the_card_is_complete_and_its_code_runs(method, kind, train, tiny, tables, tmp_path):
    adapter = train(tiny("plbart"), method, "--data", tables[kind])
    text = ModelCard.load(adapter / "README.md").text
    scores = json.loads((adapter / "peft_struct.json").read_text())["training"]["scores"]["this model"]
    assert all(
        part in text for part in (tiny("plbart").name, kind, method, "learning_rate: 0.02", "batch_size: 4")
    )
    assert f"| This model | {next(iter(scores.values())):.2f} |" in text
    assert "More Information Needed" not in text and str(tmp_path.parent) not in text
    names = {"FOLDER": str(adapter), "TEXT": CODE[0], "CODE": CODE[0], "OTHER_CODE": CODE[1]}
    exec("".join(re.findall(r"```python\n(.*?)```", text, re.S)), names)
    assert names["answer"].source == CODE[0] and ("model" in names) == (method != "full")


def test_a_card_that_was_edited_stays(train, tiny):
    adapter = train(tiny("bart"), "lora")
    (adapter / "README.md").write_text("Mine.")
    stored = json.loads((adapter / "peft_struct.json").read_text())
    del stored["training"]["scores"]
    (adapter / "peft_struct.json").write_text(json.dumps(stored))
    assert (train(tiny("bart"), "lora") / "README.md").read_text() == "Mine."


@pytest.mark.parametrize(
    "settings",
    [
        {"target_modules": ["q_proj", "embed_tokens"]},
        {"target_modules": ["lm_head"]},
        {"target_modules": ["q_proj"], "modules_to_save": ["lm_head"]},
        {"target_modules": ["q_proj"], "trainable_token_indices": [320]},
        {"target_modules": ["q_proj"]},
    ],
)
@pytest.mark.filterwarnings("ignore")
def test_tied_embeddings_added_tokens_and_a_template_are_exported(settings, tiny, tmp_path):
    base, tokenizer = load_backbone(tiny("llama"), "CAUSAL_LM")
    tokenizer.add_tokens(["<new>"])
    tokenizer.chat_template = "{{ messages[0].content }}<new>"
    base.resize_token_embeddings(len(tokenizer))
    model = disturb(get_peft_model(base, LoraConfig(task_type="CAUSAL_LM", **settings))).eval()
    model.save_pretrained(tmp_path / "adapter")
    tokenizer.save_pretrained(tmp_path / "adapter")
    export_adapter(tmp_path / "adapter", tmp_path / "plain")
    saved = transformers.AutoTokenizer.from_pretrained(tmp_path / "plain")
    batch = saved.apply_chat_template([{"role": "user", "content": CODE[0]}], return_tensors="pt")
    assert batch["input_ids"][0, -1] == 320
    plain = transformers.AutoModelForCausalLM.from_pretrained(tmp_path / "plain")
    torch.testing.assert_close(plain(**batch).logits, model(**batch).logits, atol=1e-4, rtol=1e-4)
    assert str(tmp_path.parent) not in (tmp_path / "plain" / "README.md").read_text()
