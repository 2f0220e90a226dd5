"""Iteration to a fixed point with an implicit derivative, for `ad.fixed_point` and root finders."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

from ad.errors import TraceError
from ad.ir import FLOAT, Value, as_value
from ad.lib.convert import to_value
from ad.ops.effects import is_ordered
from ad.ops.elementwise import maximum
from ad.trace.context import without_writes
from ad.trace.registry import dispatch, intrinsic
from ad.trace.values.specialise import as_index
from ad.trace.values.tracers import wrap
from ad.transforms.autodiff.fixed_point import solve, solved
from ad.transforms.autodiff.subroutine import Subroutine

TOLERANCES = {4: 1e-5, 8: 1e-10}  # By the width of the narrowest float.


def iterate(
    step: Callable[..., list[Value]],
    start: list[Value],
    tol: Any,
    max_steps: Any,
    subject: str,
    is_solved: bool = False,
) -> list[Value]:
    """The fixed point of `step`, which errors call `subject`. If `is_solved`, it is `start`."""
    with without_writes(subject):
        body = Subroutine.of(start, step)
    if any(is_ordered(op) for op in body.block.walk()):
        raise TraceError(
            f"{subject} draws, prints or calls back, but its derivative repeats it.",
            "Move that out of the function, or write the iteration as a `while` loop.",
        )
    if tol is None:
        computed = (y for op in body.block.walk() for y in op.results if y.is_float)
        tol = TOLERANCES[min(x.dtype.itemsize for x in (*start, *computed))]
    limit = maximum(as_value(as_index(max_steps)), 0)
    return (solved if is_solved else solve)(body, start, to_value(tol, FLOAT), limit)


@intrinsic
def as_fixed_point(step: Any, point: Any) -> Any:
    """`point`, which a root finder has found, with its derivative as a fixed point of `step`."""

    def once(x: Value) -> list[Value]:
        return [to_value(dispatch(step, wrap(x)), x.dtype)]

    subject = "The function of a root finder"
    return wrap(iterate(once, [to_value(point)], None, 200, subject, is_solved=True)[0])
