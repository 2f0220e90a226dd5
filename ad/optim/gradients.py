"""Limiting and adding gradients in place, in any container."""

from __future__ import annotations

import math
from typing import Any

import numpy as np

from ad.api.arguments.gradient_notes import derivatives, trained
from ad.api.arguments.parameters import FROZEN, TRAINED, arrays, loose_floats
from ad.optim.sparse import terms_of
from ad.trace.registry import intrinsic


def _changeable(grads: Any) -> tuple[Any, ...]:
    """The arrays in `grads`, which must be all there is to it."""
    for name, number in loose_floats(grads):
        if number != 0:  # An integer setting has a zero in the gradient.
            raise TypeError(f"{name!r} is a number, which cannot change in place: use an array")
    if not arrays(grads, TRAINED, FROZEN):
        raise TypeError("the gradients must be a module or a container of float arrays")
    return trained(grads)


def total_norm(grads: Any, norm_type: float = 2) -> float:
    """The norm of all the gradients as one vector, in float64 so that it does not overflow."""
    if not norm_type > 0:
        raise ValueError(f"norm_type must be positive, not {norm_type}")
    total = np.float64(0)
    for grad in trained(grads):
        sizes = np.abs(grad.astype(np.float64))
        if norm_type == math.inf:
            total = np.maximum(total, np.max(sizes, initial=0.0))
        else:
            total = total + np.sum(sizes**norm_type)
    return float(total if norm_type == math.inf else total ** (1 / norm_type))


def clip_grad_norm_(grads: Any, max_norm: float, norm_type: float = 2) -> float:
    """Scale `grads` down to a total norm of at most `max_norm`. Returns the norm before that."""
    if not max_norm >= 0:
        raise ValueError(f"max_norm must not be negative, but is {max_norm}")
    found, norm = _changeable(grads), total_norm(grads, norm_type)
    scale = min(max_norm / (norm + 1e-6), 1.0)
    for grad in found:
        grad *= scale
    return norm


def clip_grad_value_(grads: Any, clip_value: float) -> None:
    """Bring every element of `grads` to within `clip_value` of zero."""
    if not clip_value >= 0:
        raise ValueError(f"clip_value must not be negative, but is {clip_value}")
    for grad in _changeable(grads):
        grad[...] = np.clip(grad, -clip_value, clip_value)


def are_finite(grads: Any) -> bool:
    found = True
    for grad in trained(grads):
        for term in terms_of(grad):
            found &= bool(np.all(np.isfinite(term)))
    return found


@intrinsic
def _paired(total: Any, grads: Any) -> tuple[tuple[Any, Any], ...]:
    theirs, pairs = derivatives(grads), {}
    for name, (x, role, is_state, _) in derivatives(total).items():
        if x is not None and role == TRAINED and not is_state:
            if name not in theirs or theirs[name].value is None:
                raise ValueError(f"the gradient has no array {name!r} to add to the total")
            pairs[id(x)] = x, theirs[name].value
    return tuple(pairs.values())


def accumulate(total: Any, grads: Any, weight: float = 1.0) -> Any:
    """Add `weight` times `grads` to the gradient `total`, in place, and return that.

    If `total` is None, `grads` is scaled and becomes the total.
    """
    own = _changeable(grads)
    if total is None:
        for grad in own:
            grad *= weight
        return grads
    for x, grad in _paired(total, grads):
        x += weight * grad
    return total
