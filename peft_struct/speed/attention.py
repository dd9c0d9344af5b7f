"""Attention for the CPU, on the matrix products that the linear layers use.

torch's fused kernel takes neither dropout nor a bias that is trained, and it multiplies with MKL, which
leaves the bfloat16 instructions of some processors unused. Like that kernel, this one keeps no scores.
"""

from collections.abc import Iterator
from typing import Any

import torch
from torch import Tensor

from peft_struct.speed.backward import first_order
from peft_struct.speed.dropout import Mask

_CHUNK_SCORES = 2**19  # about as many as stay in a core's cache


class Attention(torch.autograd.Function):
    """All four tensors have one dtype.

    Args:
        query: (batch, heads, queries, head size).
        key, value: (batch, key heads, keys, head size).
        bias: Added to the scores, (batch or 1, heads or 1, queries or 1, keys); or None.
    """

    @staticmethod
    def forward(
        context: Any,
        query: Tensor,
        key: Tensor,
        value: Tensor,
        bias: Tensor | None,
        scale: float,
        rate: float,
    ) -> Tensor:
        context.save_for_backward(query, key, value, bias)
        context.scale, context.masks = scale, []
        output = _empty(query, value.shape[-1])
        for rows, _, _, values, weights in _chunks(query, key, value, bias, scale):
            mask = Mask(weights.shape, rate) if rate else None
            context.masks.append(mask)
            part = torch.bmm(weights.mul_(mask.factors(weights)) if mask else weights, values)
            output[rows] = (part.mul_(mask.scale) if mask else part).view_as(output[rows])
        return output

    @staticmethod
    @first_order
    def backward(context: Any, gradient: Tensor) -> tuple[Tensor | None, ...]:
        query, key, value, bias = context.saved_tensors
        results = [_empty(each, each.shape[-1]) for each in (query, key, value)]
        of_bias = torch.zeros_like(bias, dtype=torch.float32) if context.needs_input_grad[3] else None
        chunks = _chunks(query, key, value, bias, context.scale)
        for mask, (rows, queries, keys, values, weights) in zip(context.masks, chunks, strict=True):
            incoming = gradient[rows].reshape(len(values), -1, values.shape[-1])
            incoming = incoming * mask.scale if mask else incoming.contiguous()
            of_weights, kept = torch.bmm(incoming, values.mT), weights
            if mask:
                kept = mask.factors(weights)
                of_weights.mul_(kept)
                kept.mul_(weights)
            of_scores = torch.ops.aten._softmax_backward_data(of_weights, weights, -1, weights.dtype)
            parts = (
                torch.bmm(of_scores, keys).mul_(context.scale),
                torch.bmm(of_scores.mT, queries),
                torch.bmm(kept.mT, incoming),
            )
            for result, part in zip(results, parts, strict=True):
                result[rows] = part.view_as(result[rows])
            if of_bias is not None:
                own = of_bias[rows] if len(of_bias) > 1 else of_bias
                own += of_scores.view(-1, *query.shape[1:3], key.shape[2]).sum_to_size(own.shape)
        return *results, of_bias, None, None


def _empty(like: Tensor, size: int) -> Tensor:
    """(batch, heads, tokens, size), stored token by token as the linear layers want it."""
    batch, heads, tokens, _ = like.shape
    return like.new_empty(batch, tokens, heads, size).transpose(1, 2)


def _chunks(
    query: Tensor, key: Tensor, value: Tensor, bias: Tensor | None, scale: float
) -> Iterator[tuple[slice, Tensor, Tensor, Tensor, Tensor]]:
    """Some rows at a time: their scaled queries, keys, values and attention weights, by row and key head."""
    batch, heads, length, size = query.shape
    step = max(1, _CHUNK_SCORES // (heads * length * key.shape[2]))
    for rows in (slice(start, start + step) for start in range(0, batch, step)):
        keys, values = (each[rows].contiguous().flatten(0, 1) for each in (key, value))
        queries = query[rows].clone(memory_format=torch.contiguous_format).view(len(keys), -1, size)
        scores = torch.bmm(queries.mul_(scale) if scale != 1 else queries, keys.mT)
        if bias is not None:
            scores.view(-1, heads, length, key.shape[2]).add_(bias[rows] if len(bias) > 1 else bias)
        # On short rows, the softmax of bfloat16 is several times slower.
        yield rows, queries, keys, values, scores.float().softmax(-1).to(scores.dtype)
