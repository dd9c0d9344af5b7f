"""What every method promises on every backbone: gradients, generation, precision and switching off."""

import copy
import pickle

import pytest
import torch
from peft import get_peft_model
from torch.testing import assert_close

from peft_struct import InputError
from tests.methods.models import (
    CASES,
    CLASSIFIERS,
    DEVICE,
    GENERATORS,
    METHODS,
    NEWER,
    NEWER_GENERATORS,
    ONE_OF_EACH_FAMILY,
    PREFIX_LENGTH,
    adapted,
    backbone,
    batch,
    disturb,
    fitted,
    gradients,
    method_config,
    output,
    over,
    run,
    trainable,
)

RELATIVES = [
    ("mbart", "SEQ_2_SEQ_LM"),
    *[(family, "SEQ_CLS") for family in ("xlm-roberta", "bert")],
    *[(family, "CAUSAL_LM") for family in ("mistral", "qwen2", "qwen3", "stablelm", "codegen")],
]
CLOSE = {"atol": 2e-4, "rtol": 1e-3}


@over(CASES + RELATIVES + NEWER)
def test_every_trainable_tensor_gets_a_gradient_at_the_first_step(family, task, method):
    base = backbone(family, task)
    original = set(base.parameters())
    model = get_peft_model(base, method_config(method, base, task)).train()
    # LoRA's second factor starts at zero, so its first has a gradient only from the second step on.
    found = {name: gradient for name, gradient in gradients(model, task).items() if "lora_A" not in name}
    assert found
    assert [name for name, gradient in found.items() if gradient is None or not gradient.any()] == []
    assert not original & set(trainable(model).values())


@over(CLASSIFIERS, METHODS)
def test_the_classification_head_trains(family, task, method):
    head = {"t5": "classification_head", "plbart": "classification_head", "roberta": "classifier"}
    found = gradients(adapted(family, task, method), task)
    own = [gradient for name, gradient in found.items() if f".{head.get(family, 'score')}." in name]
    assert own
    assert all(gradient.any() for gradient in own)


@over(CASES + RELATIVES + NEWER)
def test_disabling_and_unloading_give_the_base_model_exactly(family, task, method):
    base = backbone(family, task)
    expected, keys = output(base, task), list(base.state_dict())
    model = adapted(family, task, method, base)
    tuned = output(model, task)
    assert not torch.allclose(tuned, expected, atol=1e-3)
    with model.disable_adapter():
        assert torch.equal(output(model, task), expected)
    assert torch.equal(output(model, task), tuned)
    unloaded = model.unload()
    assert torch.equal(output(unloaded, task), expected)
    assert sorted(unloaded.state_dict()) == sorted(keys)
    assert torch.equal(output(adapted(family, task, method, unloaded), task), tuned)


@over(ONE_OF_EACH_FAMILY + [case for case in NEWER if case[0] != "gemma2"])
def test_eager_attention_agrees_with_sdpa(family, task, method):
    eager = adapted(family, task, method, backbone(family, task, "eager"))
    sdpa = adapted(family, task, method)
    with torch.no_grad():
        for lengths in [(7,), (7, 7)]:  # without padding SDPA is given no mask
            assert_close(run(sdpa, batch(task, lengths)), run(eager, batch(task, lengths)), **CLOSE)
    assert_close(gradients(sdpa, task), gradients(eager, task), **CLOSE)


def generate(model, inputs, **settings):
    """The new tokens, and the scores behind them."""
    steps = {"min_new_tokens": 4, "max_new_tokens": 4, "do_sample": False}
    inputs = fitted(model, inputs)
    result = model.generate(**inputs, **steps, **settings, output_logits=True, return_dict_in_generate=True)
    return result.sequences[:, -4:], torch.stack(result.logits, dim=1)


@over(GENERATORS + NEWER_GENERATORS)
@pytest.mark.parametrize("beams", [1, 3])
def test_generation_is_the_same_without_the_cache(family, task, method, beams):
    model, inputs = adapted(family, task, method), batch(task)
    cached = generate(model, inputs, num_beams=beams)
    assert_close(cached, generate(model, inputs, num_beams=beams, use_cache=False), **CLOSE)
    with model.disable_adapter():
        assert not torch.allclose(cached[1], generate(model, inputs, num_beams=beams)[1], atol=1e-3)


@over(GENERATORS + NEWER_GENERATORS)
def test_a_padded_batch_equals_its_rows_run_alone(family, task, method):
    model = adapted(family, task, method)
    inputs = batch(task, (PREFIX_LENGTH - 1, PREFIX_LENGTH, PREFIX_LENGTH + 1))
    tokens, scores = generate(model, inputs, num_beams=2)
    for row, (ids, mask) in enumerate(zip(inputs["input_ids"], inputs["attention_mask"], strict=True)):
        alone = generate(model, {"input_ids": ids[mask.bool()][None]}, num_beams=2)
        assert_close(alone, (tokens[row : row + 1], scores[2 * row : 2 * row + 2]), **CLOSE)


@over(ONE_OF_EACH_FAMILY + CLASSIFIERS[:2] + NEWER)
@pytest.mark.parametrize("reentrant", [False, True])
@pytest.mark.parametrize("when", ["before", "after"])
@pytest.mark.filterwarnings("ignore:`gradient_checkpointing_enable` is deprecated")
def test_gradient_checkpointing_leaves_gradients_unchanged(family, task, method, reentrant, when):
    expected = gradients(adapted(family, task, method).train(), task)
    base = backbone(family, task)
    if when == "before":
        base.gradient_checkpointing_enable({"use_reentrant": reentrant})
    model = adapted(family, task, method, base).train()
    if when == "after":
        model.gradient_checkpointing_enable({"use_reentrant": reentrant})
    calls = []
    first = next(module for module in base.modules() if type(module).__name__.endswith("Attention"))
    first.register_forward_pre_hook(lambda *_: calls.append(1))
    assert_close(gradients(model, task), expected, atol=1e-5, rtol=1e-3)
    assert len(calls) == 2  # the layer really was run again


@over(ONE_OF_EACH_FAMILY + NEWER)
@pytest.mark.parametrize("attention", ["sdpa", "eager"])
@pytest.mark.parametrize("how", ["weights", "cast afterwards", "autocast"])
def test_bfloat16_with_padding(family, task, method, attention, how):
    inputs = batch(task, labels=True)
    exact = adapted(family, task, method)
    inputs = fitted(exact, inputs)
    expected = exact(**inputs).loss
    base = backbone(family, task, attention)
    model = adapted(family, task, method, base.bfloat16() if how == "weights" else base)
    if how == "cast afterwards":
        model.bfloat16()
    with torch.autocast(torch.device(DEVICE).type, torch.bfloat16, enabled=how == "autocast"):
        loss = model(**inputs).loss
    loss.backward()
    assert_close(loss.float(), expected, atol=0.05, rtol=0.02)
    assert all(parameter.grad.isfinite().all() for parameter in trainable(model).values())
    if how == "weights":
        assert {p.dtype for name, p in trainable(model).items() if "peft_struct" in name} == {torch.float32}


@over(ONE_OF_EACH_FAMILY + NEWER)
def test_several_adapters_keep_apart(family, task, method):
    model = adapted(family, task, method)
    first = output(model, task)
    model.add_adapter("other", method_config(method, model, task))
    assert torch.equal(output(model, task), first)
    model.set_adapter("other")
    assert trainable(model)
    assert all(".other." in name for name in trainable(model))
    second = output(disturb(model, seed=5), task)
    assert not torch.allclose(first, second, atol=1e-3)
    model.set_adapter("default")
    assert torch.equal(output(model, task), first)
    model.set_adapter("other")
    model.delete_adapter("default")
    assert torch.equal(output(model, task), second)
    assert not any(".default." in name for name, _ in model.named_parameters())


@over(GENERATORS[:1])
def test_a_copy_stands_alone(family, task, method):
    model = adapted(family, task, method)
    expected = output(model, task)
    twin = copy.deepcopy(model)
    disturb(model, seed=3)
    assert torch.equal(output(twin, task), expected)
    assert pickle.loads(pickle.dumps(model.peft_config)) == model.peft_config


@over(GENERATORS[:1])
def test_what_is_not_supported_is_refused_and_leaves_the_model_whole(family, task, method):
    model = adapted(family, task, method)
    expected = output(model, task)
    with pytest.raises(InputError, match="cannot be merged"):
        model.merge_and_unload()
    with pytest.raises(InputError, match="adapter_names"):
        model(**batch(task, labels=True), adapter_names=["default", "__base__"])
    assert torch.equal(output(model, task), expected)


@pytest.mark.skipif(DEVICE == "cpu", reason="DataParallel needs PEFT_STRUCT_TEST_DEVICE=cuda")
@over(ONE_OF_EACH_FAMILY + NEWER)
def test_data_parallel_gives_the_same_gradients(family, task, method):
    model, inputs = adapted(family, task, method).train(), batch(task, (7, 7), labels=True)
    inputs = fitted(model, inputs)
    model(**inputs).loss.backward()
    expected = {name: parameter.grad for name, parameter in trainable(model).items()}
    model.zero_grad()
    devices = [0, torch.cuda.device_count() - 1]
    torch.nn.DataParallel(model, devices)(**inputs, use_cache=False).loss.mean().backward()
    assert_close({name: parameter.grad for name, parameter in trainable(model).items()}, expected, **CLOSE)
