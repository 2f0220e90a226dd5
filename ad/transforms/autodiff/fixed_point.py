"""Fixed points, differentiated by the implicit function theorem.

At `x = step(x, c)` a tangent solves `dx = A dx + B dc` and a cotangent `w = A.T w + g`, where `A`
and `B` are the Jacobians of `step`. Both are fixed points again, which gives every higher order.
"""

from __future__ import annotations

import functools
from collections.abc import Sequence
from typing import Any

import numpy as np

from ad.ir import FLOAT, TRUE, Block, Op, Step, Value, bind, building, constant, loop, recording
from ad.ops.effects import marker, require
from ad.ops.elementwise import absolute, cast, cos, maximum
from ad.ops.indexing import Samples, conform
from ad.ops.reduction import reduction
from ad.transforms.autodiff.custom_rules import Ruled, filled
from ad.transforms.autodiff.forward import push_forward
from ad.transforms.autodiff.reverse import Pullback
from ad.transforms.autodiff.subroutine import Subroutine


def _largest(values: Sequence[Value]) -> Value:
    tops = [reduction(absolute(x), kind="maximum", axes=tuple(range(x.ndim))) for x in values]
    return functools.reduce(maximum, (cast(top, FLOAT) for top in tops), constant(0.0))


def _unsettled(steps: int) -> Exception:
    return RuntimeError(f"fixed_point did not converge in {steps} steps")


def _derivative_unsettled(steps: int) -> Exception:
    return RuntimeError(f"the derivative of fixed_point did not converge in {steps} steps")


def solve(
    step: Subroutine, start: Sequence[Value], tol: Value, limit: Value, is_linear: bool = False
) -> list[Value]:
    """Iterate `step` until it moves nothing by more than `tol * (1 + max(abs(x)))`.

    A derivative has no natural scale, so if `is_linear` the 1 is left out.
    """

    def body(index: Value, _: Value, *old: Value) -> Step:
        new = [conform(y, x.shape) for y, x in zip(step.emit(old, step.captured), old)]
        scale = _largest(new) if is_linear else _largest(new) + 1
        is_moving = _largest([y - x for y, x in zip(new, old)]) > tol * scale
        return Step([is_moving, *new], (), is_moving)

    is_moving, *point = loop(limit, [TRUE, *start], body).finals
    require(~is_moving, _derivative_unsettled if is_linear else _unsettled, limit)
    return solved(step, point, tol, limit)


def solved(step: Subroutine, point: Sequence[Value], tol: Value, limit: Value) -> list[Value]:
    """`point`, with the derivative that it has as a fixed point of `step`."""
    return bind(fixed, [*point, tol, limit, *step.captured], {"count": len(point), "step": step})


class _Fixed(Ruled):
    """The arguments are a fixed point of `step`, the tolerance, the limit and what it captured."""

    def varies_with(self, op: Op) -> Sequence[Value]:
        return op.args[len(op.results) + 2 :]

    def _stepped(self, op: Op, active: Sequence[bool]) -> tuple[list[Value], list[Value]]:
        """One step from the solution: markers for it and the `active` values, and the results."""
        count = len(op.results)
        point, on = [marker(x) for x in op.results], active[count + 2 :]
        captured = [marker(c) if varies else c for c, varies in zip(self.varies_with(op), on)]
        results = op.attrs["step"].emit(point, captured)
        inputs = point + [c for c, varies in zip(captured, on) if varies]
        return inputs, [conform(y, x.shape) for y, x in zip(results, point)]

    def _solve(self, op: Op, linear: Any) -> list[Value]:
        tol, limit = op.args[len(op.results) :][:2]
        start = filled([None] * len(op.results), op.results)
        return solve(Subroutine.of(op.results, linear), start, tol, limit, is_linear=True)

    def jvp(self, op: Op, tangents: list[Any]) -> list[Value]:
        moves = [d for d in tangents[len(op.results) + 2 :] if d is not None]

        def linear(*guess: Value) -> list[Value]:
            with building(Block()) as block:
                inputs, results = self._stepped(op, [d is not None for d in tangents])
            return push_forward(block, inputs, [[*guess, *moves]], results)[0]

        return self._solve(op, linear)

    def has_vjp(self, op: Op, active: list[bool]) -> bool:
        return True

    def vjp(self, op: Op, cotangents: list[Any], active: list[bool]) -> list[Any]:
        with recording() as ops:
            inputs, results = self._stepped(op, active)
        count, given = len(op.results), filled(cotangents, op.results)
        around = Pullback(ops, inputs[:count], results)
        total = self._solve(op, lambda *w: [g + term for g, term in zip(given, around(w))])
        terms = iter(Pullback(ops, inputs[count:], results)(total))
        return [next(terms) if on and k >= count + 2 else None for k, on in enumerate(active)]

    def samples(self, rng: np.random.Generator) -> Samples:
        def root(c: Value) -> Value:
            step = Subroutine.of([c], lambda x: [0.3 * cos(x * c)])
            return solve(step, [c], constant(1e-14), constant(99))[0]

        yield root, [rng.uniform(-1, 1, 3)]


fixed = _Fixed("fixed_point")
