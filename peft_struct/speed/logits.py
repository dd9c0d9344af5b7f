"""Logits that are not computed until they are read, and a cross-entropy that never reads them all."""

from collections.abc import Callable
from contextvars import ContextVar
from functools import cached_property
from typing import Any

import torch
from torch import Tensor
from torch.nn import functional
from torch.utils import _pytree

from peft_struct.speed.backward import first_order
from peft_struct.speed.kernels import product_dtype

# While a model runs, the most labels that its loss can count. Without it, a GPU must be waited for.
SCORED: ContextVar[int | None] = ContextVar("scored", default=None)
_CHUNK_LOGITS = {"cpu": 15_000_000}
_CHUNK_LOGITS_ELSEWHERE = 2**26


class _CrossEntropy(torch.autograd.Function):
    """The summed loss of some tokens at a time. Their gradients are taken while their logits are at hand.

    `states` is (tokens, width), `weight` (vocabulary, width), `cast` its values in the dtype of `states`,
    and `bias` (vocabulary,) or None. `labels` and the boolean `counted` are (tokens,).
    """

    @staticmethod
    def forward(
        context: Any,
        states: Tensor,
        weight: Tensor,
        cast: Tensor,
        bias: Tensor | None,
        labels: Tensor,
        counted: Tensor,
    ) -> Tensor:
        exact = torch.promote_types(states.dtype, torch.float32)
        total, of_states = states.new_zeros((), dtype=exact), torch.empty_like(states)
        of_weight = torch.zeros_like(weight, dtype=exact) if context.needs_input_grad[1] else None
        step = max(128, _CHUNK_LOGITS.get(states.device.type, _CHUNK_LOGITS_ELSEWHERE) // len(weight))
        if of_weight is not None:  # each chunk then costs a pass over the weight's gradient
            step = max(step, weight.shape[1])
        for part, wanted, counts, result in zip(
            *(
                each.tensor_split(-(-len(states) // step) or 1)
                for each in (states, labels[:, None], counted[:, None], of_states)
            ),
            strict=True,
        ):
            logits = part @ cast.T
            logits = (logits if bias is None else logits.add_(bias)).log_softmax(1)
            places = torch.arange(len(part), device=part.device)[:, None], wanted
            chosen = logits.gather(1, wanted)
            total -= (chosen * counts).sum(dtype=exact)
            errors = logits.exp_().index_put_(places, chosen.expm1())  # a chance near 1 would round to it
            result.copy_(errors @ cast).mul_(counts)
            if of_weight is not None:
                _add(of_weight, errors.T @ (part * counts))
        context.save_for_backward(of_states, of_weight)
        return total

    @staticmethod
    @first_order
    def backward(context: Any, gradient: Tensor) -> tuple[Tensor | None, ...]:
        scaled = (None if each is None else each * gradient for each in context.saved_tensors)
        return *scaled, None, None, None, None


def _add(total: Tensor, part: Tensor) -> None:
    """A CPU first converts all of `part` to the dtype of `total`, so it gets pieces that fit its cache."""
    rows = 256 if total.is_cpu else len(total)
    for sums, piece in zip(total.split(rows), part.split(rows), strict=True):
        sums += piece


class Logits(Tensor):
    """`states @ weight.T + bias`. It stays unknown through what models do on the way to their loss.

    Anything else computes it, so that a model or a user's own loss may treat it as any other tensor.
    """

    states: Tensor
    weight: Tensor
    cast: Tensor  # the weight's values in the dtype of `states`, from before any step of an optimizer
    bias: Tensor | None

    @cached_property
    def computed(self) -> Tensor:
        with torch.enable_grad():
            weight = self.cast
            if self.weight.requires_grad:
                weight = weight + (self.weight - self.weight.detach()).to(weight.dtype)
            return functional.linear(self.states, weight, self.bias).to(self.dtype)

    def _changed(self, states: Tensor, bias: Tensor | None, dtype: torch.dtype | None = None) -> "Logits":
        return _Link.apply(states, self.weight, self.cast, bias, dtype or self.dtype)

    def _reshaped(self, function: Any, *args: Any, **kwargs: Any) -> Tensor | None:
        """For a function that keeps every element, and each token's together."""
        shape = function(torch.empty(self.shape, device="meta"), *args, **kwargs).shape
        if shape[-1] != self.shape[-1] or any(isinstance(each, torch.dtype) for each in args):
            return None
        return self._changed(self.states.reshape(*shape[:-1], -1), self.bias)

    def _as_float(self, function: Any) -> Tensor:
        return self._changed(self.states, self.bias, torch.float32)

    def _shifted(self, function: Any, other: Any, **kwargs: Any) -> Tensor | None:
        """BART adds a bias after its head."""
        is_bias = type(other) is Tensor and other.shape == (1, self.shape[-1]) and not other.requires_grad
        if kwargs or not is_bias or self.bias is not None:
            return None
        dtype = torch.promote_types(self.dtype, other.dtype)
        return self._changed(self.states, other[0].to(self.states.dtype), dtype)

    def _loss(self, function: Any, target: Tensor, *args: Any, **options: Any) -> Tensor | None:
        ignored, reduction = options.pop("ignore_index", -100), options.pop("reduction", "mean")
        has_options = args or any(isinstance(each, Tensor) or each for each in options.values())
        if has_options or reduction == "none" or self.ndim != 2 or target.shape != self.shape[:1]:
            return None
        counted, most = target != ignored, SCORED.get()
        places = counted.nonzero()[:, 0] if most is None else (~counted).byte().argsort(stable=True)[:most]
        kept = counted[places]
        states = self.states.index_select(0, places)
        total = _CrossEntropy.apply(states, self.weight, self.cast, self.bias, target[places] * kept, kept)
        return total if reduction == "sum" else total / kept.sum()

    @classmethod
    def __torch_function__(cls, function: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        kwargs = kwargs or {}
        if function in _FACTS:
            return torch.Tensor.__torch_function__(function, (Tensor,), args, kwargs)
        if function in _DEFERRED and args and isinstance(args[0], cls) and "computed" not in vars(args[0]):
            result = _DEFERRED[function](args[0], function, *args[1:], **kwargs)
            if result is not None:
                return result
        return cls.__torch_dispatch__(function, types, args, kwargs)

    @classmethod
    def __torch_dispatch__(cls, function: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:  # type: ignore[override]
        args, kwargs = _pytree.tree_map_only(cls, lambda each: each.computed, (args, kwargs or {}))
        return function(*args, **kwargs)


_FACTS = {
    *(
        getattr(Tensor, name).__get__
        for name in ("shape", "ndim", "dtype", "device", "requires_grad", "grad_fn")
    ),
    *(Tensor.size, Tensor.dim, Tensor.__len__, Tensor.__hash__),
}
_DEFERRED: dict[Any, Callable[..., Tensor | None]] = {
    **dict.fromkeys(
        (Tensor.view, Tensor.reshape, Tensor.flatten, Tensor.contiguous, Tensor.clone), Logits._reshaped
    ),
    Tensor.float: Logits._as_float,
    Tensor.add: Logits._shifted,
    functional.cross_entropy: Logits._loss,
}


class _Link(torch.autograd.Function):
    """Makes `Logits`. Its backward pass serves a user's autograd function that is given them."""

    @staticmethod
    def forward(
        context: Any, states: Tensor, weight: Tensor, cast: Tensor, bias: Tensor | None, dtype: torch.dtype
    ) -> Logits:
        context.save_for_backward(states, cast)
        context.set_materialize_grads(False)
        shape = *states.shape[:-1], len(weight)
        logits: Any = Tensor._make_wrapper_subclass(Logits, shape, dtype=dtype, device=states.device)
        logits.states, logits.weight, logits.cast, logits.bias = states, weight, cast, bias
        return logits

    @staticmethod
    def backward(context: Any, gradient: Tensor | None) -> tuple[Tensor | None, ...]:
        if gradient is None:
            return (None,) * 5
        states, cast = context.saved_tensors
        gradient = gradient.to(states.dtype)
        of_weight = gradient.flatten(0, -2).T @ states.flatten(0, -2) if context.needs_input_grad[1] else None
        return gradient @ cast, of_weight, None, None, None


def deferred_logits(head: Any, forward: Callable[..., Tensor], states: Tensor, *tied: Tensor) -> Tensor:
    """Around the `forward` of a linear head. One that has no weight of its own is given it as `tied`."""
    weight, bias = (tied[0], None) if tied else (head.weight, head.bias)
    if (
        not torch.is_grad_enabled()
        or type(weight) is not torch.nn.Parameter
        or getattr(bias, "requires_grad", False)
    ):
        return forward(states, *tied)
    dtype = product_dtype(states)
    cast = weight.detach().to(dtype, copy=weight.requires_grad)
    return _Link.apply(states.to(dtype), weight, cast, None if bias is None else bias.to(dtype), dtype)
