"""`speed_up` against the plain model, which is the reference for every saving."""

import copy

import torch

from peft_struct import speed_up
from tests.methods.models import (
    CLASSIFIERS,
    GENERATORS,
    METHODS,
    adapted,
    backbone,
    batch,
    fitted,
    over,
    trainable,
)

OTHERS = [("mbart", "SEQ_2_SEQ_LM"), ("bert", "SEQ_CLS"), ("qwen3", "CAUSAL_LM"), ("mistral", "CAUSAL_LM")]


def ragged(model, task):
    inputs = batch(task, lengths=(9, 4, 6), labels=True)
    if task == "SEQ_2_SEQ_LM":
        inputs["labels"][1, 3:] = -100
        inputs["labels"][2, 2:] = -100
    return fitted(model, inputs)


def step(model, inputs, loss_of=lambda output: output.loss):
    model.train().zero_grad()
    loss = loss_of(model(**inputs))
    loss.backward()
    return {"loss": loss.detach(), **{name: each.grad for name, each in trainable(model).items()}}


def assert_same(plain, inputs, **options):
    fast = speed_up(copy.deepcopy(plain))
    torch.testing.assert_close(
        step(fast, inputs, **options), step(plain, inputs, **options), atol=2e-5, rtol=2e-4
    )
    return fast


def tokens_seen(model, inputs):
    """The rows and columns of what each stack's last feed-forward layer gets."""
    shapes = []
    hooks = [
        module.register_forward_pre_hook(lambda _, args: shapes.append(tuple(args[0].shape[:2])))
        for path, module in model.named_modules()
        if ".1." in path.removesuffix(".1.DenseReluDense.wo")
        and path.endswith((".wo", ".fc2", ".down_proj", "intermediate.dense"))
    ]
    step(model, inputs)
    for hook in hooks:
        hook.remove()
    return shapes


@over(GENERATORS + CLASSIFIERS + OTHERS, [*METHODS, "full"])
def test_loss_and_gradients_are_the_plain_models_with_no_work_on_padding(family, task, method):
    plain = backbone(family, task) if method == "full" else adapted(family, task, method)
    inputs = ragged(plain, task)
    fast = assert_same(plain, inputs)
    decoder = [(1, 5 + 3 + 2 if task == "SEQ_2_SEQ_LM" else 27)] * plain.config.is_encoder_decoder
    assert tokens_seen(fast, inputs) == [(1, 9 + 4 + 6), *decoder]
