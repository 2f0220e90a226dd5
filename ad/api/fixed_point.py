"""`fixed_point`."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

from ad.api.arguments.flatten import Flat, is_numeric, without_writes
from ad.driver.immediate import immediately
from ad.errors import TraceError
from ad.ir import FLOAT, Value, as_value, state
from ad.lib.convert import to_value
from ad.ops.effects import is_ordered
from ad.ops.elementwise import cast, maximum
from ad.trace.registry import dispatch
from ad.trace.values.specialise import as_index
from ad.transforms.autodiff.fixed_point import solve
from ad.transforms.autodiff.subroutine import Subroutine

TOLERANCES = {4: 1e-5, 8: 1e-10}  # By the width of the narrowest float.


def _fixed_point(step: Any, start: Any, args: Any, tol: Any, max_steps: Any) -> Any:
    line, flat = state.line, Flat(start, is_numeric)
    point = [x if x.is_float else cast(x, FLOAT) for x in flat.values]
    if not point:
        raise TypeError("fixed_point must start from a number, an array or a container of them")

    def once(*values: Value) -> list[Value]:
        with without_writes("The step of `fixed_point`"):
            result = dispatch(step, flat.like(values), *args)
            state.line = line
            results = flat.matching(result, "the result of the step", point)
        if any(y is None for y in results):
            raise TypeError("the step of fixed_point must return the next iterate, not None")
        return results

    body = Subroutine.of(point, once)
    if any(is_ordered(op) for op in body.block.walk()):
        raise TraceError(
            "The step of `fixed_point` draws, prints or calls back, but its derivative repeats it.",
            "Move that out of the step, or write the iteration as a `while` loop.",
        )
    if tol is None:
        computed = (y for op in body.block.walk() for y in op.results if y.is_float)
        tol = TOLERANCES[min(x.dtype.itemsize for x in (*point, *computed))]
    limit = maximum(as_value(as_index(max_steps)), 0)
    return flat.like(solve(body, point, to_value(tol, FLOAT), limit))


def fixed_point(
    step: Callable[..., Any],
    start: Any,
    *args: Any,
    tol: float | None = None,
    max_steps: int = 10_000,
) -> Any:
    """Iterate `x = step(x, *args)` from `start` until it converges, or raise `RuntimeError`.

    The derivative, in `args` and in whatever `step` closes over, is that of the solution itself:
    it iterates too, and keeps no tape of the steps. `step` must contract near the solution.
    """
    return immediately(_fixed_point, step, start, args, tol, max_steps)
