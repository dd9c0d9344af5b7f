"""`draft_decoding` against greedy `generate`."""

from peft_struct import draft_decoding
from tests.methods.models import GENERATORS, METHODS, adapted, backbone, batch, fitted, over

NEW_TOKENS = 40
OTHERS = [("mbart", "SEQ_2_SEQ_LM"), ("qwen3", "CAUSAL_LM"), ("mistral", "CAUSAL_LM")]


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
    model = backbone(family, task) if method == "full" else adapted(family, task, method)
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
