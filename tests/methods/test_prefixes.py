"""The prefix mechanism: what it computes, where it reaches and what it leaves alone."""

from concurrent.futures import ThreadPoolExecutor

import pytest
import torch
import transformers
from peft import get_peft_model
from torch.testing import assert_close

from peft_struct import DeepPrefixConfig, InputError, PassTuningConfig, lora_config
from peft_struct.methods.prefixing.layer import PrefixLayer
from tests.methods.models import (
    CASES,
    DEVICE,
    GENERATORS,
    PREFIX_LENGTH,
    PREFIX_METHODS,
    VOCABULARY,
    adapted,
    backbone,
    batch,
    disturb,
    gradients,
    output,
    over,
)

SEQ2SEQ = "SEQ_2_SEQ_LM"


@over(CASES, PREFIX_METHODS)
def test_the_keys_and_values_of_every_site_get_a_gradient(family, task, method):
    found = gradients(adapted(family, task, method), task)
    (by_site,) = [gradient for name, gradient in found.items() if name.endswith((".projection", ".prefix"))]
    assert len(by_site) == (2 if family in ("roberta", "llama") else 6)
    assert by_site.flatten(2).any(2).all()


@pytest.mark.filterwarnings("ignore:`past_key_values` is deprecated")
def test_a_prefix_equals_the_same_keys_and_values_in_the_cache():
    """transformers' own cache is the independent account of what a prefix means."""
    model = adapted("llama", "CAUSAL_LM", "prefix")
    ids = batch("CAUSAL_LM", (7,))["input_ids"]
    cache = transformers.DynamicCache()
    for layer, prefix in enumerate(PrefixLayer.of(model)()):
        cache.update(*prefix.view(2, 1, PREFIX_LENGTH, 2, 6).transpose(2, 3), layer)
    positions = torch.arange(7, device=DEVICE)[None]
    expected = backbone("llama", "CAUSAL_LM")(ids, past_key_values=cache, position_ids=positions).logits
    assert_close(model(input_ids=ids).logits, expected, atol=1e-4, rtol=1e-4)


@over(GENERATORS, ["prefix"])
def test_no_position_sees_a_later_one(family, task, method):
    model, ids = adapted(family, task, method), batch(task, (8,))["input_ids"]
    changed = torch.cat([ids[:, :5], ids[:, 5:] + 1], dim=1)
    if task == SEQ2SEQ:
        first, second = (model(input_ids=ids, decoder_input_ids=row).logits for row in (ids, changed))
    else:
        first, second = (model(input_ids=row).logits for row in (ids, changed))
    assert_close(first[:, :5], second[:, :5])
    assert not torch.allclose(first[:, 5:], second[:, 5:])


@over(GENERATORS[:3], PREFIX_METHODS)
def test_the_encoder_called_alone_has_its_prefix(family, task, method):
    model = adapted(family, task, method)
    expected = model(**batch(task, labels=True)).encoder_last_hidden_state
    assert_close(model.get_encoder()(**batch(task)).last_hidden_state, expected)


def test_a_layer_called_alone_is_refused():
    model = adapted("bart", SEQ2SEQ, "prefix")
    with pytest.raises(InputError, match="without its prefix"):
        model.get_encoder().layers[0](torch.zeros(1, 3, 16, device=DEVICE), None)


@over(GENERATORS, ["pass-tuning"])
def test_the_prefix_is_computed_once_a_step_and_not_for_each_token(family, task, method):
    model, calls = adapted(family, task, method), []
    PrefixLayer.of(model).register_forward_hook(lambda *_: calls.append(1))
    gradients(model, task)
    assert len(calls) == 1
    model.generate(**batch(task), min_new_tokens=8, max_new_tokens=8, num_beams=2)
    assert len(calls) <= 3


@pytest.mark.parametrize("cache", [None, "static"])
def test_generation_follows_a_change_of_weights(cache):
    def scores(model, **settings):
        steps = {"max_new_tokens": 3, "output_logits": True, "return_dict_in_generate": True}
        return model.generate(**batch("CAUSAL_LM", (6,)), **steps, **settings, disable_compile=True).logits

    model = adapted("llama", "CAUSAL_LM", "pass-tuning")
    before = scores(model, cache_implementation=cache)
    after = scores(disturb(model, seed=2), cache_implementation=cache)
    assert not torch.allclose(before[-1], after[-1], atol=1e-3)
    assert_close(after, scores(model, use_cache=False), atol=1e-4, rtol=1e-4)


def test_inference_mode_does_not_spoil_later_training():
    model = adapted("t5", SEQ2SEQ, "pass-tuning")
    with torch.inference_mode():
        model.generate(**batch(SEQ2SEQ), max_new_tokens=2)
    assert all(gradient is not None for gradient in gradients(model, SEQ2SEQ).values())


def test_threads_can_share_a_model():
    model = adapted("t5", SEQ2SEQ, "pass-tuning")

    def loss(length):
        return model(**batch(SEQ2SEQ, (length, 3), labels=True)).loss.item()

    with ThreadPoolExecutor(4) as pool:
        assert list(pool.map(loss, range(4, 12))) == pytest.approx([loss(n) for n in range(4, 12)])


def test_two_active_adapters_join_their_prefixes():
    model = adapted("t5", SEQ2SEQ, "prefix")
    model.add_adapter("short", DeepPrefixConfig(task_type=SEQ2SEQ, num_virtual_tokens=2))
    model.base_model.set_adapter(["default", "short"])
    assert PrefixLayer.of(model)()[0].shape[1] == PREFIX_LENGTH + 2


def test_a_model_that_shares_the_config_is_untouched():
    base = backbone("bart", SEQ2SEQ)
    other = type(base)(base.config).to(DEVICE).eval()
    expected, settings = output(other, SEQ2SEQ), base.config.to_dict()
    adapted("bart", SEQ2SEQ, "pass-tuning", base)
    assert torch.equal(output(other, SEQ2SEQ), expected)
    assert base.config.to_dict() == settings
    assert base.config._attn_implementation == "sdpa"


def test_a_model_without_the_attention_interface_is_named_and_takes_lora():
    model = transformers.MambaForCausalLM(
        transformers.MambaConfig(hidden_size=8, num_hidden_layers=1, vocab_size=VOCABULARY)
    )
    with pytest.raises(InputError, match=r"MambaForCausalLM.*AttentionInterface"):
        get_peft_model(model, PassTuningConfig(task_type="CAUSAL_LM"))
    found = gradients(disturb(get_peft_model(model, lora_config(model, "CAUSAL_LM")).to(DEVICE)), "CAUSAL_LM")
    assert found and all(gradient.any() for gradient in found.values())


def test_an_unsupported_attention_implementation_is_refused_before_and_after_wrapping():
    base = backbone("llama", "CAUSAL_LM")
    base.config._attn_implementation = "flex_attention"
    with pytest.raises(InputError, match=r"flex_attention.*sdpa"):
        adapted("llama", "CAUSAL_LM", "pass-tuning", base)
    model = adapted("llama", "CAUSAL_LM", "pass-tuning")
    model.config._attn_implementation = "flash_attention_2"
    with pytest.raises(InputError, match=r"flash_attention_2.*sdpa"):
        output(model, "CAUSAL_LM")
