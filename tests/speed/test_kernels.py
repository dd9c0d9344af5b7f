"""The CPU's dropout and attention against torch's."""

import pytest
import torch
from torch.nn.functional import dropout, scaled_dot_product_attention

from peft_struct.speed import attention
from peft_struct.speed.dropout import Mask
from peft_struct.speed.kernels import CpuKernels


@pytest.mark.parametrize("rate", [0.1, 0.5])
def test_dropout_keeps_its_rate_and_the_mean_and_each_element_is_independent(rate):
    torch.manual_seed(0)
    values = torch.ones(1001, 1001, requires_grad=True)
    with CpuKernels():
        first, second = dropout(values, rate), dropout(values, rate)
        assert dropout(values, rate, training=False) is values
    assert "Dropout" in first.grad_fn.name()
    assert first.mean().item() == pytest.approx(1, abs=4e-3)
    gone = first == 0
    for others, chance in ((gone, rate), (second == 0, rate**2), (gone.roll(1), rate**2)):
        assert (gone & others).float().mean().item() == pytest.approx(chance, abs=2e-3)
    assert torch.equal(torch.autograd.grad(first.sum(), values)[0], first)


@pytest.mark.parametrize("bias_shape", [(3, 4, 5, 7), (1, 4, 5, 7), (3, 1, 1, 7)])
@pytest.mark.parametrize("key_heads", [4, 2])
def test_attention_with_dropout_has_the_plain_formulas_gradients(bias_shape, key_heads, monkeypatch):
    monkeypatch.setattr(attention, "_CHUNK_SCORES", 1)
    shapes = (3, 4, 5, 8), (3, key_heads, 7, 8), (3, key_heads, 7, 8), bias_shape
    query, key, value, bias = inputs = [torch.randn(shape, requires_grad=True) for shape in shapes]
    torch.manual_seed(0)
    with CpuKernels():
        ours = scaled_dot_product_attention(*inputs, dropout_p=0.25, scale=0.3, enable_gqa=True)
    torch.manual_seed(0)
    keys, values = (each.repeat_interleave(4 // key_heads, 1) for each in (key, value))
    weights = (0.3 * query @ keys.mT + bias).softmax(-1)
    plain = torch.stack([Mask(row.shape, 0.25).factors(row) * row / 0.75 for row in weights]) @ values
    torch.testing.assert_close(ours, plain)
    torch.testing.assert_close(*(torch.autograd.grad(each.sin().sum(), inputs) for each in (ours, plain)))


@pytest.mark.parametrize(
    "options", [{"is_causal": True}, {"attn_mask": torch.arange(6).view(1, 1, 1, 6) < 4}]
)
def test_masks_in_bfloat16(options):
    inputs = torch.randn(3, 2, 2, 6, 8).bfloat16().requires_grad_().unbind()
    with CpuKernels():
        ours = scaled_dot_product_attention(*inputs, **options)
    assert ours.grad_fn.name() == "AttentionBackward"
    torch.testing.assert_close(ours, scaled_dot_product_attention(*inputs, **options), atol=0.03, rtol=0.02)


def test_float32_products_without_gradients():
    linear, inputs = torch.nn.Linear(300, 400), torch.randn(7, 2, 300).transpose(0, 1)
    with CpuKernels():
        with torch.no_grad():
            ours = linear(inputs)
        assert linear(inputs).requires_grad
    torch.testing.assert_close(ours, linear(inputs))
