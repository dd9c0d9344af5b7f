"""`draft_decoding` against greedy `generate`."""

import copy
from concurrent.futures import ThreadPoolExecutor

import peft
import pytest
import torch
import transformers

from peft_struct import InputError, draft_decoding, speed_up
from peft_struct.decoding import batch as decoding_batch
from peft_struct.decoding import encoder, frozen
from peft_struct.decoding.drafts import Drafter, Odds
from peft_struct.decoding.passes import CACHE
from peft_struct.decoding.steering import Steering
from tests.methods.models import (
    DEVICE,
    GENERATORS,
    METHODS,
    VOCABULARY,
    adapted,
    backbone,
    batch,
    disturb,
    fitted,
    output,
    over,
)

T5, BART, PLBART, LLAMA = GENERATORS
NEW_TOKENS = 40
OTHERS = [("mbart", "SEQ_2_SEQ_LM"), ("qwen3", "CAUSAL_LM"), ("mistral", "CAUSAL_LM")]
OTHERS += [("starcoder2", "CAUSAL_LM"), ("phi3", "CAUSAL_LM")]


def generate(model, inputs, **options):
    """The ids, and the tokens that each pass read."""
    passes, stack = [], model.get_decoder()
    hook = stack.register_forward_hook(lambda _, args, output: passes.append(output[0][..., 0].numel()))
    ids = model.generate(**inputs, **{"max_new_tokens": NEW_TOKENS, "do_sample": False, **options})
    hook.remove()
    return ids, passes


def answers(model, inputs, ids):
    return ids[:, 1:] if model.config.is_encoder_decoder else ids[:, inputs["input_ids"].shape[1] :]


def lively(model, task):
    """Inputs, and options under which a random model's rows vary and end at different times."""
    inputs = fitted(model, batch(task, lengths=(9, 4, 6, 7)))
    written = answers(model, inputs, generate(model, inputs, repetition_penalty=50.0)[0])
    return inputs, {"repetition_penalty": 50.0, "eos_token_id": [int(written[0, 9]), int(written[2, 20])]}


@over(GENERATORS + OTHERS, [*METHODS, "full"])
def test_the_output_is_greedy_decodings_whatever_the_drafts(family, task, method):
    model = backbone(family, task, sliding_window=None)
    model = model if method == "full" else adapted(family, task, method, model)
    inputs, varied = lively(model, task)
    for options in ({}, varied):
        expected, slow = generate(model, inputs, **options)
        right = answers(model, inputs, expected)
        spoilt = right.clone()
        spoilt[:, 5::7], spoilt[1] = 3, 4
        for drafts in (None, spoilt, right):
            ids, passes = generate(model, inputs, custom_generate=draft_decoding, drafts=drafts, **options)
            assert ids.tolist() == expected.tolist()
        assert 3 * len(passes) < len(slow)


def assert_same(model, inputs, **options):
    """With the right answers as drafts. Returns the passes that each took."""
    expected, slow = generate(model, inputs, **options)
    drafts = answers(model, inputs, expected)
    ids, fast = generate(model, inputs, custom_generate=draft_decoding, drafts=drafts, **options)
    assert ids.tolist() == expected.tolist()
    return len(fast), len(slow)


@pytest.mark.parametrize("case", [T5, BART, LLAMA])
@pytest.mark.parametrize(
    "setup", ["eager", "one row", "no mask", "sped up", "begun", "bias", "rounds", "processors", "one token"]
)
def test_other_setups(case, setup, monkeypatch):
    model = adapted(*case, "prefix", backbone(*case, "eager" if setup == "eager" else "sdpa"))
    inputs, options = lively(model, case[1])
    if setup in ("one row", "no mask"):
        inputs = {"input_ids": inputs["input_ids"][:1].repeat(1 + (setup == "no mask"), 1)}
    elif setup == "sped up":
        speed_up(model)
    elif setup == "begun" and case is not LLAMA:
        options["decoder_input_ids"] = inputs["input_ids"][:, :3]
    elif setup == "bias" and case is BART:
        model.final_logits_bias.normal_()
    elif setup == "rounds":
        monkeypatch.setattr(decoding_batch, "_CPU_ROUND", 6)
    elif setup == "processors":
        options |= {"no_repeat_ngram_size": 2, "min_new_tokens": 15, "forced_eos_token_id": 7}
    fast, slow = assert_same(
        model, inputs, **options, max_new_tokens=1 if setup == "one token" else NEW_TOKENS
    )
    assert fast < slow or slow == 1


def test_no_draft_passes_the_last_position():
    model = backbone(*BART, max_position_embeddings=24)
    inputs = batch(BART[1], (9,))
    written = generate(model, inputs, repetition_penalty=50.0, max_new_tokens=20)[0][0, 1:].tolist()
    options = {"repetition_penalty": 50.0, "eos_token_id": written[-1], "drafts": [written * 3]}
    assert generate(model, inputs, custom_generate=draft_decoding, **options)[0][0, 1:].tolist() == written


class AfterFive(transformers.StoppingCriteria):
    def __call__(self, input_ids, scores, **options):
        return input_ids.new_full((len(input_ids),), input_ids.shape[1] > 14, dtype=torch.bool)


def gpt2():
    config = transformers.GPT2Config(vocab_size=VOCABULARY, n_embd=16, n_head=2, n_layer=1, pad_token_id=1)
    return transformers.GPT2LMHeadModel(config).to(DEVICE).eval()


def prompted():
    config = peft.PromptTuningConfig(task_type="CAUSAL_LM", num_virtual_tokens=3)
    return disturb(peft.get_peft_model(backbone(*LLAMA), config)).eval()


@pytest.mark.filterwarnings("ignore::UserWarning")
@pytest.mark.parametrize(
    ("make", "options"),
    [
        (lambda: backbone("mistral", "CAUSAL_LM", sliding_window=4), {}),
        (lambda: backbone(*LLAMA), {"stopping_criteria": [AfterFive()]}),
        (lambda: backbone(*LLAMA), {"prefix_allowed_tokens_fn": lambda row, ids: [5 + row, 9]}),
        (lambda: adapted(*LLAMA, "lora"), {"adapter_names": ["default", "__base__"]}),
        (prompted, {}),
        (gpt2, {}),
    ],
)
def test_what_drafts_do_not_fit_is_decoded_as_usual(make, options):
    model, inputs = make(), batch("CAUSAL_LM")
    expected = model.generate(**inputs, max_new_tokens=12, **options)
    assert model.generate(**inputs, max_new_tokens=12, custom_generate=draft_decoding, **options).equal(
        expected
    )


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"num_beams": 2}, "is greedy"),
        ({"do_sample": True}, "is greedy"),
        ({"drafts": [[5]]}, "1 entries for a batch of 2"),
        ({"drafts": ["text", "text"]}, "token ids"),
        ({"drafts": [[5], [VOCABULARY]]}, "token ids"),
        ({"drafts": [5, 6]}, "token ids"),
    ],
)
def test_refusals(options, message):
    with pytest.raises(InputError, match=message):
        generate(backbone(*T5), batch(T5[1]), custom_generate=draft_decoding, **options)


def test_a_row_may_have_no_draft_or_several_and_finished_rows_leave():
    model = adapted(*T5, "lora")
    inputs, options = lively(model, T5[1])
    expected, slow = generate(model, inputs, **options)
    right = expected[:, 1:].tolist()
    drafts = [[], [[3, 4, 5], right[1]], [*right[2], -100], right[3]]
    ids, fast = generate(model, inputs, custom_generate=draft_decoding, drafts=drafts, **options)
    assert ids.equal(expected)
    assert len(fast) <= 10
    assert sum(generate(model, inputs, custom_generate=draft_decoding, **options)[1]) < sum(slow)


def test_threads_share_a_model():
    model = adapted(*BART, "pass-tuning-plus")
    inputs = [fitted(model, batch(BART[1], (length, 4))) for length in range(5, 11)]
    options = {"max_new_tokens": 20, "repetition_penalty": 50.0}
    expected = [model.generate(**each, **options).tolist() for each in inputs]

    def decode(each):
        return model.generate(**each, **options, custom_generate=draft_decoding).tolist()

    with ThreadPoolExecutor(3) as pool:
        assert list(pool.map(decode, inputs)) == expected


def test_a_draft_follows_the_input_past_an_edit_and_then_the_output():
    drafter = Drafter([[10, 11, 12, 13, 11, 14, 15]], Odds(24))
    guesses = [drafter.draft(3)]
    for token in (10, 11, 99, 13, 11, 14, 15, 99):
        drafter.write(token)
        guesses.append(drafter.draft(3))
    assert guesses[:7] == [
        [10, 11, 12],
        [11, 12, 13],
        [12, 13, 11],
        [13, 11, 14],
        [11, 14, 15],
        [14, 15],
        [15],
    ]
    assert guesses[8] == [13, 11, 14]


def test_drafts_shorten_where_they_fail_and_in_larger_batches():
    def length(rows, is_right):
        odds = Odds(24)
        for match in list(range(9)) * 500 * (is_right is not None):
            odds.count(match, is_right)
        return odds.lengths([8] * rows, [64] * rows)[0]

    assert 0 == length(1, False) < length(32, None) < length(1, None) < length(1, True)


@over(GENERATORS, [*METHODS, "full"])
def test_a_frozen_model_gives_the_same_outputs_with_lora_merged(family, task, method, monkeypatch):
    monkeypatch.setattr(frozen, "FEWEST_WEIGHTS", 1)
    plain = backbone(family, task) if method == "full" else adapted(family, task, method)
    frozen.freeze(model := copy.deepcopy(plain), torch.float32)
    assert not any("lora_" in name for name, _ in model.named_parameters())
    is_blocked = isinstance(model.get_output_embeddings(), frozen.BlockedLinear)
    assert is_blocked == (DEVICE == "cpu" and frozen.has_blocked_products(torch.float32))
    torch.testing.assert_close(output(model, task), output(plain, task), atol=1e-4, rtol=1e-4)
    inputs, options = lively(plain, task)
    ids = generate(model, inputs, custom_generate=draft_decoding, **options)[0]
    assert ids.equal(generate(plain, inputs, **options)[0])


@pytest.mark.skipif(DEVICE != "cpu" or not frozen.has_blocked_products(torch.float32), reason="for x86 CPUs")
@over([T5, BART, PLBART], METHODS)
def test_a_frozen_encoder_reads_rows_of_like_length_together(family, task, method, monkeypatch):
    monkeypatch.setattr(encoder, "_CALL_TOKENS", 2)
    plain, shapes = adapted(family, task, method), []
    frozen.freeze(model := copy.deepcopy(plain), torch.float32)
    inputs = fitted(plain, batch(task, (4, 12, 3, 11), labels=True))
    last = [each for each in model.get_encoder().modules() if "Norm" in type(each).__name__][-1]
    with last.register_forward_hook(lambda _, args, __: shapes.append(args[0].shape[:2])), torch.no_grad():
        torch.testing.assert_close(model(**inputs).logits, plain(**inputs).logits, atol=1e-4, rtol=1e-4)
    assert shapes == [(2, 12), (2, 4)]
    del inputs["labels"]
    for options in ({"num_beams": 2}, {"custom_generate": draft_decoding}):
        assert generate(model, inputs, **options)[0].equal(generate(plain, inputs, **options)[0])


needs_int8 = pytest.mark.skipif(not frozen.has_int8_products(), reason="the processor has no VNNI")


@needs_int8
@pytest.mark.parametrize("dtype", [torch.float32, torch.bfloat16])
def test_an_int8_layer_is_near_its_linear_for_tokens_of_any_size(dtype):
    if not frozen.has_blocked_products(dtype):
        pytest.skip("the processor has no bfloat16")
    torch.manual_seed(0)
    linear = torch.nn.Linear(96, 40, bias=dtype == torch.float32).requires_grad_(False)
    inputs = (torch.randn(96, 500, 1) * torch.logspace(-4, 4, 500)[:, None]).permute(2, 1, 0)
    inputs[0, 0] = 0
    found, wanted = frozen.Int8Linear(linear, dtype)(inputs), linear(inputs)
    assert ((found - wanted).norm(dim=-1) <= 0.025 * wanted.norm(dim=-1)).all()


@needs_int8
@over(GENERATORS, ["lora", "pass-tuning-plus"])
def test_in_int8_drafts_still_give_greedy_decodings_output(family, task, method, monkeypatch):
    monkeypatch.setattr(frozen, "FEWEST_WEIGHTS", 1)
    plain = adapted(family, task, method).cpu()
    frozen.freeze(model := copy.deepcopy(plain), torch.float32, int8=True)
    assert isinstance(model.get_output_embeddings(), frozen.Int8Linear)
    inputs, options = lively(plain, task)
    inputs = {name: each.cpu() for name, each in inputs.items()}
    ids = generate(model, inputs, custom_generate=draft_decoding, **options)[0]
    assert ids.equal(generate(model, inputs, **options)[0])


def test_int8_is_refused_where_its_sums_could_saturate(monkeypatch):
    monkeypatch.setattr(torch.cpu, "get_capabilities", dict)
    with pytest.raises(InputError, match="VNNI"):
        frozen.freeze(backbone(*T5), torch.float32, int8=True)


@pytest.mark.parametrize(
    ("written", "favoured"),
    [
        ([], [1]),
        ([1, 2], [3]),
        ([9, 3], []),
        ([9, 3, 4], []),
        ([9, 2, 3, 4], [5]),
        ([2, 3, 4, 5, 2, 3, 4], []),
    ],
)
def test_steering_follows_an_answer_rejoins_it_and_never_loops(written, favoured):
    scores = Steering([([1, 2, 3, 4, 5, 6], 2.0)], start=1)(torch.tensor([[0, *written]]), torch.zeros(1, 10))
    assert scores[0].nonzero()[:, 0].tolist() == favoured


def test_merging_keeps_an_update_that_is_below_bfloat16s_step():
    model = peft.get_peft_model(
        backbone(*T5, d_ff=2048), peft.LoraConfig(r=1, lora_alpha=1, target_modules=["wo"])
    )
    block = model.get_encoder().block[0].layer[1].DenseReluDense
    block.wo.base_layer.weight.data = torch.ones_like(block.wo.weight, dtype=torch.bfloat16)
    block.wo.lora_A["default"].weight.data.fill_(1)
    block.wo.lora_B["default"].weight.data.fill_(1e-3)
    frozen.freeze(model, torch.float16)
    assert block.wo.weight.float().mean().item() == pytest.approx(1.001, abs=1e-4)


def test_a_callers_cache_is_filled():
    cache = transformers.DynamicCache()
    options = {CACHE: cache, "min_new_tokens": 5, "max_new_tokens": 5}
    generate(backbone(*LLAMA), batch(LLAMA[1]), custom_generate=draft_decoding, **options)
    assert cache.get_seq_length() == 9 + 4
