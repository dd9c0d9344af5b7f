"""An encoder that reads the rows of a batch in groups of like length, and so spares itself most padding."""

from collections.abc import Callable
from typing import Any

from torch import Tensor

from peft_struct.methods.pass_tuning.input_layer import STATES
from peft_struct.methods.upstream import by_name

_CALL_TOKENS = 64  # a further call takes about as long as this many tokens
_ROW_INPUTS = ("input_ids", "attention_mask")
_MORE_OUTPUTS = ("output_hidden_states", "output_attentions")


def in_groups(encoder: Any, forward: Callable[..., Any], *args: Any, **kwargs: Any) -> Any:
    """Around the encoder's `forward`. States past the end of a row's group are zeros."""
    named = by_name(encoder, args, kwargs)
    tensors = {name for name, value in named.items() if isinstance(value, Tensor)}
    is_plain = tensors == {*_ROW_INPUTS} and named["attention_mask"].shape == named["input_ids"].shape
    wants_more = any(named.get(name) or getattr(encoder.config, name) for name in _MORE_OUTPUTS)
    if not is_plain or wants_more or named.get("return_dict") is False:
        return forward(*args, **kwargs)
    mask = named["attention_mask"] != 0
    lengths, order = (mask.shape[1] - mask.flip(1).int().argmax(1)).sort(descending=True, stable=True)
    states, starts = None, _group_starts(lengths.tolist())
    if len(starts) == 1:
        return forward(*args, **kwargs)
    for rows, width in zip(order.tensor_split(starts[1:]), lengths[starts].tolist(), strict=True):
        own = {name: named[name][rows, :width] for name in _ROW_INPUTS}
        if named.get(STATES):
            own[STATES] = named[STATES][0][rows], *named[STATES][1:]
        output = forward(**named | own)
        part = output.last_hidden_state
        states = part.new_zeros(*mask.shape, part.shape[2]) if states is None else states
        states[rows, :width] = part
    return type(output)(last_hidden_state=states)


def _group_starts(lengths: list[int]) -> list[int]:
    """The cheapest way to cut falling `lengths` into runs, each padded to its first."""
    best: list[tuple[int, list[int]]] = [(0, [])]
    for end in range(1, len(lengths) + 1):
        cost, start = min((best[at][0] + _CALL_TOKENS + lengths[at] * (end - at), at) for at in range(end))
        best.append((cost, [*best[start][1], start]))
    return best[-1][1]
