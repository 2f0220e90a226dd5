"""Gradients that are zero but for a few rows, as an embedding's is, without touching the rest."""

from __future__ import annotations

from typing import Any

from ad.ir import Value, made_by
from ad.ops.indexing import Scatter, uniform, window_of, write, write_p
from ad.trace.registry import dispatch, intrinsic
from ad.trace.values.tracers import Array, number_value, wrap


def _scatters(grad: Any) -> list[Scatter] | None:
    """The terms of a traced gradient that was made by adding gathered rows to zeros."""
    if not isinstance(grad, Array):
        return None
    value: Value = grad.value
    terms = []
    while (op := made_by(value, write_p)) and op.attrs["mode"] == "add":
        terms.append(Scatter(window_of(op), op.args[1]))
        value = op.args[0]
    is_zero = not uniform(value).shape and uniform(value).const == 0
    return terms[::-1] if is_zero and any(term.window.gathers for term in terms) else None


@intrinsic
def terms_of(grad: Any) -> tuple[Any, ...]:
    """Arrays that hold all that was added to make `grad`: a few small ones, or else itself."""
    terms = _scatters(grad)
    return (grad,) if terms is None else tuple(wrap(term.value) for term in terms)


@intrinsic
def subtract_(param: Any, rate: Any, grad: Any) -> None:
    """`param -= rate * grad`."""
    terms = _scatters(grad)
    if terms is None or grad.dtype != param.dtype or grad.sizes != param.sizes:
        param -= rate * grad
        return
    value = param.value
    for window, part in terms:
        value = write(value, window, number_value(dispatch(_scaled, rate, wrap(part))), "add")
    param.assign(value)


def _scaled(rate: Any, part: Any) -> Any:
    return -rate * part
