"""Adapters on disk: what they hold, every way of loading them, and the ones that must be refused."""

import json
import subprocess
import sys
from pathlib import Path

import pytest
import torch
import transformers
from huggingface_hub import ModelCard
from packaging.version import Version
from peft import AutoPeftModelForSeq2SeqLM, PeftModel, get_peft_model
from safetensors.torch import load_file, save_file
from torch.testing import assert_close

from peft_struct import InputError, PassTuningConfig, load_backbone
from tests.methods.models import (
    AUTO_CLASSES,
    CASES,
    DEVICE,
    GENERATORS,
    METHODS,
    NEWER,
    ONE_OF_EACH_FAMILY,
    adapted,
    backbone,
    disturb,
    method_config,
    output,
    over,
    trainable,
)
from tests.methods.saving import saved_adapter
from tests.tiny import save_tiny


@over(CASES + NEWER, METHODS)
def test_a_reloaded_adapter_gives_the_same_output(family, task, method, tmp_path):
    model = adapted(family, task, method)
    model.save_pretrained(tmp_path)
    assert {file.name for file in tmp_path.iterdir()} == {
        "adapter_config.json",
        "adapter_model.safetensors",
        "README.md",
    }
    loaded = PeftModel.from_pretrained(backbone(family, task), tmp_path)
    assert torch.equal(output(loaded, task), output(model, task))
    assert not trainable(loaded)


@over(ONE_OF_EACH_FAMILY)
@pytest.mark.parametrize(
    "settings", [{"adapter_name": "layers"}, {"low_cpu_mem_usage": True}, {"is_trainable": True}], ids=str
)
def test_loading_options(family, task, method, settings, tmp_path):
    model = saved_adapter(family, task, method, tmp_path)
    loaded = PeftModel.from_pretrained(backbone(family, task), tmp_path / "adapter", **settings).eval()
    assert_close(output(loaded, task), output(model, task))
    assert bool(trainable(loaded)) == ("is_trainable" in settings)


@over(ONE_OF_EACH_FAMILY[1:3])
def test_each_of_several_adapters_saves_only_itself(family, task, method, tmp_path):
    model = adapted(family, task, method)
    model.add_adapter("other", method_config(method, model, task))
    model.set_adapter("other")
    expected = output(disturb(model, seed=4), task)
    model.save_pretrained(tmp_path)
    first, second = (
        load_file(folder / "adapter_model.safetensors") for folder in (tmp_path, tmp_path / "other")
    )
    assert first.keys() == second.keys()
    loaded = PeftModel.from_pretrained(backbone(family, task), tmp_path)
    loaded.load_adapter(tmp_path / "other", "renamed")
    loaded.set_adapter("renamed")
    assert torch.equal(output(loaded, task), expected)


def test_auto_classes_load_every_adapter_in_a_fresh_process(tmp_path):
    expected = {}
    for family, task in [*ONE_OF_EACH_FAMILY, ("t5", "SEQ_CLS"), ("bart", "FEATURE_EXTRACTION")]:
        for method in METHODS:
            name = f"{family} {task} {method}"
            expected[name] = output(saved_adapter(family, task, method, tmp_path / name), task).cpu()
    subprocess.run(
        [sys.executable, "-m", "tests.methods.saving", tmp_path], check=True, cwd=Path(__file__).parents[2]
    )
    assert_close(load_file(tmp_path / "outputs.safetensors"), expected)


@over([*ONE_OF_EACH_FAMILY, ("t5", "SEQ_CLS"), ("bart", "FEATURE_EXTRACTION")])
def test_transformers_own_loaders_give_the_same_output(family, task, method, tmp_path):
    model = saved_adapter(family, task, method, tmp_path)
    base = backbone(family, task)
    auto_class = getattr(transformers, AUTO_CLASSES[task])
    try:
        base.load_adapter(str(tmp_path / "adapter"))
    except InputError:  # only older releases, and only for a head
        assert task == "SEQ_CLS" and Version(transformers.__version__) < Version("5.27")
        with pytest.raises(InputError, match="task head untrained"):
            auto_class.from_pretrained(tmp_path / "adapter")
        return
    assert_close(output(base, task), output(model, task))
    whole = auto_class.from_pretrained(tmp_path / "adapter")
    assert_close(output(whole.to(DEVICE), task), output(model, task))


@over(GENERATORS[:1])
def test_the_card_says_what_to_install_and_import_and_keeps_additions(family, task, method, tmp_path):
    model, path = adapted(family, task, method), tmp_path / "README.md"
    model.save_pretrained(tmp_path)
    path.write_text(path.read_text() + "\nTrained on our own code.\n")
    model.save_pretrained(tmp_path)
    card = ModelCard.load(path)
    assert card.data.library_name == "peft"
    for phrase in ("pip install", "from peft_struct import", "Trained on our own code."):
        assert card.text.count(phrase) == 1
    assert ("GraphCollator" in card.text) == (method == "pass-tuning-plus")


@over(GENERATORS[:1])
def test_a_newer_format_is_refused(family, task, method, tmp_path):
    adapted(family, task, method).save_pretrained(tmp_path)
    file = tmp_path / "adapter_config.json"
    settings = json.loads(file.read_text())
    assert settings["format_version"] == 1
    assert settings["peft_type"].startswith("PEFT_STRUCT_")
    file.write_text(json.dumps(settings | {"format_version": 3}))
    with pytest.raises(InputError, match=r"format version 3.*Upgrade"):
        PeftModel.from_pretrained(backbone(family, task), tmp_path)


@over(GENERATORS[:1])
def test_an_adapter_that_does_not_fit_is_refused(family, task, method, tmp_path):
    adapted(family, task, method).save_pretrained(tmp_path)
    for other in (backbone("bart", task), backbone(family, task, num_layers=1)):
        with pytest.raises(InputError, match="does not fit"):
            PeftModel.from_pretrained(other, tmp_path)
    with pytest.raises(InputError, match="does not fit"):
        backbone(family, task, num_layers=3).load_adapter(str(tmp_path))
    tensors = load_file(tmp_path / "adapter_model.safetensors")
    tensors.popitem()
    save_file(tensors, tmp_path / "adapter_model.safetensors")
    with pytest.raises(InputError, match="does not fit"):
        PeftModel.from_pretrained(backbone(family, task), tmp_path)


@pytest.mark.parametrize("family", ["plbart", "unixcoder"])
def test_an_adapter_is_refused_under_other_languages(family, tmp_path):
    folder, config = save_tiny(family, tmp_path / "backbone"), PassTuningConfig(task_type="SEQ_2_SEQ_LM")
    get_peft_model(load_backbone(folder, "SEQ_2_SEQ_LM")[0], config)  # using a config does not bind it
    base, _ = load_backbone(folder, "SEQ_2_SEQ_LM", source_language="python")
    get_peft_model(base, config).save_pretrained(tmp_path)
    PeftModel.from_pretrained(load_backbone(folder, "SEQ_2_SEQ_LM", source_language="python")[0], tmp_path)
    with pytest.raises(InputError, match="source_language"):
        PeftModel.from_pretrained(load_backbone(folder, "SEQ_2_SEQ_LM")[0], tmp_path)


def test_plbart_through_the_auto_class_starts_from_the_language_it_was_trained_to_write(tmp_path):
    folder = save_tiny("plbart", tmp_path / "backbone")
    base, tokenizer = load_backbone(folder, "SEQ_2_SEQ_LM", source_language="java", target_language="python")
    get_peft_model(base, PassTuningConfig(task_type="SEQ_2_SEQ_LM")).save_pretrained(tmp_path)
    model = AutoPeftModelForSeq2SeqLM.from_pretrained(str(tmp_path))
    written = model.generate(**tokenizer("int x;", return_tensors="pt"), max_new_tokens=2)
    assert written[0, 0] == tokenizer.convert_tokens_to_ids("__python__")
