"""The hand-written backward passes cannot be differentiated themselves, and must say so."""

from collections.abc import Callable
from functools import wraps
from typing import Any

import torch


def first_order(backward: Callable[..., Any]) -> Callable[..., Any]:
    """torch's `once_differentiable` stays silent where the incoming gradient is a constant."""

    @wraps(backward)
    def checked(*args: Any) -> Any:
        if torch.is_grad_enabled():
            raise RuntimeError(
                "After speed_up, a model has no second derivatives: create_graph needs the plain one."
            )
        return backward(*args)

    return checked
