import json
import logging
import os
import shutil

import pytest
import torch
import transformers
from peft import TaskType
from safetensors.torch import load_file, save_file

from peft_struct import InputError, load_backbone
from tests.tiny import FAMILIES, save_tiny


@pytest.fixture
def own_copy(checkpoint, tmp_path):
    return lambda name: shutil.copytree(checkpoint(name), tmp_path / "módel copy")


def change_config(folder, **changes):
    file = folder / "config.json"
    file.write_text(json.dumps(json.loads(file.read_text()) | changes))


@pytest.mark.parametrize("name", [*FAMILIES, "codet5-small", "plbart-base"])
def test_a_padded_batch_with_an_end_token_in_its_code_is_classified(name, checkpoint):
    model, tokenizer = load_backbone(checkpoint(name), TaskType.SEQ_CLS)
    rows = ['close("</s>", "<pad>");', "x"]
    labels = torch.tensor([0, 1])
    output = model(**tokenizer(rows, padding=True, return_tensors="pt"), labels=labels)
    assert output.logits.shape == (2, 2)
    torch.testing.assert_close(output.loss, torch.nn.functional.cross_entropy(output.logits, labels))
    torch.testing.assert_close(output.logits[1:], model(**tokenizer(rows[1:], return_tensors="pt")).logits)


def test_regression_must_be_asked_for(own_copy):
    folder = own_copy("t5")
    change_config(folder, id2label={"0": "LABEL_0"}, label2id={"LABEL_0": 0})
    assert load_backbone(folder, "SEQ_CLS")[0].config.num_labels == 2
    with pytest.raises(InputError, match="at least two labels"):
        load_backbone(folder, "SEQ_CLS", num_labels=1)
    model, _ = load_backbone(folder, "SEQ_CLS", num_labels=1, problem_type="regression")
    assert model.classification_head.out_proj.out_features == 1


@pytest.mark.parametrize("name", ["t5", "plbart", "unixcoder"])
def test_a_saved_classifier_keeps_its_head(name, checkpoint, tmp_path):
    names = {0: "low", 1: "medium", 2: "high"}
    model, tokenizer = load_backbone(checkpoint(name), "SEQ_CLS", id2label=names, source_language="py")
    model.save_pretrained(tmp_path)
    tokenizer.save_pretrained(tmp_path)
    again, tokenizer_again = load_backbone(tmp_path, "SEQ_CLS")
    assert again.config.id2label == names
    expected = model(**tokenizer("x = 1", return_tensors="pt")).logits
    torch.testing.assert_close(again(**tokenizer_again("x = 1", return_tensors="pt")).logits, expected)
    resized, _ = load_backbone(tmp_path, "SEQ_CLS", num_labels=5)
    assert resized(**tokenizer("x = 1", return_tensors="pt")).logits.shape == (1, 5)


def test_features_never_come_from_a_random_pooler(checkpoint, own_copy):
    assert load_backbone(checkpoint("roberta"), "FEATURE_EXTRACTION")[0].pooler is not None
    folder = own_copy("roberta")
    transformers.RobertaForMaskedLM.from_pretrained(folder).save_pretrained(folder)
    model, tokenizer = load_backbone(folder, "FEATURE_EXTRACTION")
    assert model(**tokenizer("x", return_tensors="pt")).pooler_output is None


def test_weights_are_float32_unless_asked(own_copy):
    folder = own_copy("llama")
    load_backbone(folder, "CAUSAL_LM", dtype=torch.bfloat16)[0].save_pretrained(folder)
    assert load_backbone(folder, "CAUSAL_LM")[0].dtype == torch.float32
    assert load_backbone(folder, "CAUSAL_LM", dtype="auto")[0].dtype == torch.bfloat16


@pytest.mark.parametrize("file", ["config.json", "generation_config.json"])
def test_generation_settings_for_prose_do_not_apply(file, checkpoint, own_copy):
    def generate(folder):
        model, tokenizer = load_backbone(folder, "SEQ_2_SEQ_LM")
        return model.generate(**tokenizer("x = 1", return_tensors="pt"), max_new_tokens=12).tolist()

    folder = own_copy("bart")
    (folder / "generation_config.json").unlink()
    prose = {"no_repeat_ngram_size": 2, "num_beams": 4, "forced_bos_token_id": 7, "forced_eos_token_id": 2}
    (folder / file).write_text(json.dumps(json.loads((checkpoint("bart") / file).read_text()) | prose))
    model = transformers.AutoModelForSeq2SeqLM.from_pretrained(folder)
    assert model.generation_config.no_repeat_ngram_size == 2
    assert generate(folder) == generate(checkpoint("bart"))
    assert generate(folder)[0][1] != 7


@pytest.mark.parametrize(
    ("source", "target", "tokens"),
    [
        (None, None, ["__java__", "__java__"]),
        ("java", "C#", ["__java__", "__java__"]),
        ("python", None, ["__python__", "__en_XX__"]),
        (None, "ruby", ["__en_XX__", "__python__"]),
    ],
)
def test_plbart_generates_from_the_token_it_trains_from(source, target, tokens, checkpoint, tmp_path):
    loaded = load_backbone(
        checkpoint("plbart"), "SEQ_2_SEQ_LM", source_language=source, target_language=target
    )
    for part in loaded:
        part.save_pretrained(tmp_path)
    for model, tokenizer in (loaded, load_backbone(tmp_path, "SEQ_2_SEQ_LM")):
        batch = tokenizer("a", text_target="b", return_tensors="pt")
        training_start = model.prepare_decoder_input_ids_from_labels(batch.pop("labels"))[0, 0]
        assert model.generate(**batch, max_new_tokens=1)[0, 0] == training_start
        assert tokenizer.convert_ids_to_tokens([batch["input_ids"][0, -1], training_start]) == tokens


def test_a_padded_batch_of_prompts_continues_as_each_alone(tmp_path):
    model, tokenizer = load_backbone(save_tiny("llama", tmp_path, initializer_range=1.0), "CAUSAL_LM")
    together = model.generate(
        **tokenizer(["x", "x = a + b"], padding=True, return_tensors="pt"), max_new_tokens=4
    )
    alone = model.generate(**tokenizer("x", return_tensors="pt"), max_new_tokens=4)
    assert torch.equal(together[0, -4:], alone[0, -4:])


@pytest.mark.parametrize(
    ("name", "task"),
    [
        ("bart", "SEQ_2_SEQ_LM"),
        ("t5", "SEQ_CLS"),
        ("roberta", "FEATURE_EXTRACTION"),
        ("roberta", "SEQ_2_SEQ_LM"),
    ],
)
def test_a_missing_backbone_weight_is_an_error(name, task, own_copy):
    file = own_copy(name) / "model.safetensors"
    weights = load_file(file)
    del weights[next(key for key in sorted(weights) if ".1." in key)]
    save_file(weights, file)
    with pytest.raises(InputError, match="1 of the weights"):
        load_backbone(file.parent, task)


def test_weights_of_another_shape_are_an_error(own_copy):
    folder = own_copy("roberta")
    change_config(folder, intermediate_size=8)
    with pytest.raises(InputError, match=r"another shape, such as .*intermediate"):
        load_backbone(folder, "SEQ_CLS")


@pytest.mark.parametrize("name", ["bart", "plbart"])
@pytest.mark.parametrize("damage", ["remove", "truncate"])
@pytest.mark.parametrize("pattern", ["model.safetensors", "config.json", "tokenizer"])
def test_a_damaged_folder_is_one_line(name, damage, pattern, own_copy):
    folder = own_copy(name)
    for file in [*folder.glob(f"{pattern}*"), *(folder.glob("*.model") if pattern == "tokenizer" else ())]:
        if damage == "remove":
            file.unlink()
        else:
            file.write_bytes(file.read_bytes()[:50])
    with pytest.raises(InputError, match=r"^[^\n]*módel copy[^\n]*$"):
        load_backbone(folder, "SEQ_2_SEQ_LM")


def test_a_config_saved_with_a_byte_order_mark_is_named(own_copy):
    file = own_copy("bart") / "config.json"
    file.write_text(file.read_text(), encoding="utf-8-sig")
    with pytest.raises(InputError, match=r"config\.json.*not a valid JSON"):
        load_backbone(file.parent, "SEQ_2_SEQ_LM")


@pytest.mark.parametrize(
    ("change", "cause"),
    [({"vocab_size": "320"}, "vocab_size.*expected int"), ({"activation_function": "GELU"}, "entry 'GELU'")],
)
def test_a_wrong_value_in_the_config_is_named(change, cause, own_copy):
    folder = own_copy("bart")
    change_config(folder, **change)
    with pytest.raises(InputError, match=cause):
        load_backbone(folder, "SEQ_2_SEQ_LM")


def test_a_weights_file_may_hold_only_tensors(own_copy):
    folder = own_copy("bart")
    (folder / "model.safetensors").unlink()
    torch.save({"saved_in": folder}, folder / "pytorch_model.bin")
    with pytest.raises(InputError, match="more than tensors"):
        load_backbone(folder, "SEQ_2_SEQ_LM")


def test_a_checkpoints_own_code_is_not_run(own_copy):
    folder = own_copy("bart")
    (folder / "custom.py").write_text("raise SystemExit('ran')")
    change_config(folder, model_type="custom", auto_map={"AutoConfig": "custom.Config"})
    with pytest.raises(InputError, match="custom code"):
        load_backbone(folder, "SEQ_2_SEQ_LM")


@pytest.mark.parametrize(
    ("name", "task", "message"),
    [
        ("llama", "SEQ_2_SEQ_LM", "is a decoder-only model"),
        ("bart", "CAUSAL_LM", "not a decoder-only model"),
        ("roberta", "CAUSAL_LM", "not a decoder-only model"),
        ("bart", "TOKEN_CLS", "unknown task type"),
    ],
)
def test_a_task_that_the_model_cannot_do_is_refused(name, task, message, checkpoint):
    with pytest.raises(InputError, match=message):
        load_backbone(checkpoint(name), task)


def test_loading_is_quiet_and_leaves_no_setting_behind(checkpoint, capfd, caplog, monkeypatch):
    folder = checkpoint("roberta")
    monkeypatch.delenv("DISABLE_SAFETENSORS_CONVERSION", raising=False)
    monkeypatch.setattr(logging.getLogger("transformers"), "propagate", True)
    stock, switches = transformers.AutoModelForSequenceClassification.from_pretrained, []

    def spy(*args, **kwargs):
        switches.append(os.environ.get("DISABLE_SAFETENSORS_CONVERSION"))
        return stock(*args, **kwargs)

    monkeypatch.setattr(transformers.AutoModelForSequenceClassification, "from_pretrained", spy)
    capfd.readouterr()
    with caplog.at_level(logging.WARNING, "transformers"):
        load_backbone(folder, "SEQ_CLS")
        assert (*capfd.readouterr(), caplog.text) == ("", "", "")
        spy(folder)
        assert "classifier" in caplog.text
    assert switches == ["1", None]
