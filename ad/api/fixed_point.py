"""`fixed_point`."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

from ad.api.arguments.flatten import Flat, is_numeric
from ad.driver.immediate import immediately
from ad.ir import FLOAT, Value, keeping_line
from ad.lib.fixed_point import iterate
from ad.ops.elementwise import cast
from ad.trace.registry import dispatch


def _fixed_point(step: Any, start: Any, args: Any, tol: Any, max_steps: Any) -> Any:
    flat = Flat(start, is_numeric)
    point = [x if x.is_float else cast(x, FLOAT) for x in flat.values]
    if not point:
        raise TypeError("fixed_point must start from a number, an array or a container of them")

    def once(*values: Value) -> list[Value]:
        with keeping_line():
            result = dispatch(step, flat.like(values), *args)
        results = flat.matching(result, "the result of the step", point)
        if any(y is None for y in results):
            raise TypeError("the step of fixed_point must return the next iterate, not None")
        return results

    return flat.like(iterate(once, point, tol, max_steps, "The step of `fixed_point`"))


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
