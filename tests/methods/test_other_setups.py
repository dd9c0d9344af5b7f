"""Models that are padded, compiled, offloaded or on a device other than the one that the tests run on."""

import os
import stat

import pytest
import torch
from peft import get_peft_model
from safetensors.torch import load_file, save_file
from torch.testing import assert_close
from transformers import Seq2SeqTrainer, Seq2SeqTrainingArguments

from peft_struct import GraphCollator, InputError, load_backbone
from peft_struct.methods.pass_tuning import message_passing
from tests.methods.models import (
    METHODS,
    OUR_METHODS,
    PREFIX_METHODS,
    adapted,
    backbone,
    batch,
    method_config,
    output,
)
from tests.tiny import save_tiny, tiny_tokenizer

SEQ2SEQ = "SEQ_2_SEQ_LM"


@pytest.mark.parametrize("method", PREFIX_METHODS)
def test_a_left_padded_row_equals_the_row_alone(method):
    model, inputs = adapted("llama", "CAUSAL_LM", method), batch("CAUSAL_LM", (9, 4))
    with torch.no_grad():
        assert_close(model(**inputs).logits[1:, -4:], model(inputs["input_ids"][1:, -4:]).logits)


@pytest.mark.parametrize("method", METHODS)
def test_a_compiled_model_is_refused_at_once(method):
    model = torch.compile(backbone("bart", SEQ2SEQ), backend="eager")
    with pytest.raises(InputError, match=r"torch\.compile on the result"):
        get_peft_model(model, method_config(method, model, SEQ2SEQ))


def offloaded(folder, family):
    memory = {"cpu": 20_000}
    return load_backbone(
        save_tiny(family, folder),
        SEQ2SEQ,
        device_map="auto",
        max_memory=memory,
        offload_folder=folder / "disk",
    )[0]


@pytest.mark.parametrize("method", METHODS)
def test_an_offloaded_model_is_refused_at_once(tmp_path, method):
    model = offloaded(tmp_path, "bart")
    with pytest.raises(InputError, match="offloads weights"):
        get_peft_model(model, method_config(method, model, SEQ2SEQ))


@pytest.mark.parametrize("family", ["roberta", "unixcoder"])
def test_the_roberta_generators_refuse_offloading_and_a_static_cache(tmp_path, family):
    with pytest.raises(InputError, match="offloads weights"):
        offloaded(tmp_path, family)
    model, tokenizer = load_backbone(tmp_path, SEQ2SEQ)
    with pytest.raises(InputError, match="static cache"):
        model.generate(**tokenizer("x", return_tensors="pt"), cache_implementation="static", max_new_tokens=2)


def test_no_kernel_is_fetched_unless_asked_for(tmp_path):
    folder = save_tiny("plbart", tmp_path)
    assert not load_backbone(folder, SEQ2SEQ)[0].train().use_kernels


def test_dgl_is_never_tried_on_apple_silicon(monkeypatch):
    monkeypatch.setattr(torch, "zeros", lambda *_, **__: pytest.fail("a trial would abort the process"))
    assert message_passing.edge_backend("auto", torch.device("mps")) is message_passing.TorchEdges
    with pytest.raises(InputError, match="CPU and on CUDA only"):
        message_passing.edge_backend("dgl", torch.device("mps"))


@pytest.mark.parametrize("method", OUR_METHODS)
def test_transformers_loader_refuses_an_adapter_that_lacks_any_one_tensor(tmp_path, method):
    model = adapted("roberta", "SEQ_CLS", method)
    model.save_pretrained(tmp_path)
    path = tmp_path / "adapter_model.safetensors"
    tensors = {name: tensor.clone() for name, tensor in load_file(path).items()}
    base = backbone("roberta", "SEQ_CLS")
    base.load_adapter(str(tmp_path))
    assert_close(output(base, "SEQ_CLS"), output(model, "SEQ_CLS"))
    for lost in sorted(tensors)[:: -(-len(tensors) // 8)]:
        save_file({name: tensor for name, tensor in tensors.items() if name != lost}, path)
        with pytest.raises(InputError, match="lacks 1 of its tensors"):
            backbone("roberta", "SEQ_CLS").load_adapter(str(tmp_path))


def test_saved_weights_get_the_umasks_mode(tmp_path):
    earlier = os.umask(0o027)
    try:
        adapted("bart", SEQ2SEQ, "bitfit").save_pretrained(tmp_path)
    finally:
        os.umask(earlier)
    assert {stat.S_IMODE(path.stat().st_mode) for path in tmp_path.iterdir()} == {0o640}


def test_predict_with_generate_shows_a_decoder_only_model_the_prompt_alone(tmp_path):
    model = adapted("llama", "CAUSAL_LM", "pass-tuning-plus")
    collate = GraphCollator(tiny_tokenizer(), "python", task_type="CAUSAL_LM", cache=False)
    sources = ["x = 1", "def f(a):\n    return a + a"]
    arguments = Seq2SeqTrainingArguments(
        tmp_path, predict_with_generate=True, report_to="none", use_cpu=model.device.type == "cpu"
    )
    trainer = Seq2SeqTrainer(model, arguments, collate, processing_class=tiny_tokenizer())
    found = trainer.predict(
        [{"source": code, "target": "SECRET"} for code in sources], max_new_tokens=4
    ).predictions
    wanted = model.generate(**collate(sources).to(model.device), max_new_tokens=4)

    def written(rows):
        return [[token for token in row if token > 2] for row in rows.tolist()]

    assert written(found) == written(wanted)
