"""The ops that turn an indeterminate derivative into NaN.

`ad.transforms.autodiff.shadows` explains the method, and puts them in. A value's shadow is a
second value whose derivatives are not zero wherever a singular point is in play. In the program
itself these ops do nothing; their derivatives are the same ops with the attribute `armed`.
"""

from __future__ import annotations

import math
from typing import Any

import numpy as np

from ad.ir import MultiPrimitive, Op, Type, Value, constant
from ad.ops import elementwise as e
from ad.ops.indexing import Linear, Samples, broadcast_scalar, zeros_like


def _sample(x: Value) -> Value:
    same, shadow = forked(x)
    root = e.sqrt(same)
    return joined(e.cos(root), e.select(e.equal(root, 0), shadow + kink(x, n=0), 0))


def _armed(op: Op) -> dict[str, Any]:
    return op.attrs | {"armed": True}


class _Fork(MultiPrimitive, Linear):
    """`x` and its shadow, which if armed is zero only where `x` is. It is `join` transposed.

    A shadow `at_source` is masked at once, except at singular points, so it can afford to be NaN,
    which stays visible even if it is added to a derivative. Elsewhere it is `abs(x)`.
    """

    def infer(self, x: Value, **_: bool) -> list[Type]:
        return [Type(x.dtype, x.shape)] * 2

    def evaluate(self, x: Any, armed: bool, at_source: bool) -> Any:
        return x, np.where(armed & (x != 0), np.nan if at_source else np.abs(x), 0).astype(x.dtype)

    def decompose(self, x: Value, armed: bool, at_source: bool) -> list[Value]:
        if not armed:
            return [x, zeros_like(x)]
        return [x, e.select(e.equal(x, 0), x, math.nan) if at_source else e.absolute(x)]

    def jvp(self, op: Op, tangents: list[Any]) -> list[Value]:
        return self(tangents[0], **_armed(op))

    def vjp(self, op: Op, cotangents: list[Any], active: list[bool]) -> list[Any]:
        g, shadow = cotangents
        if shadow is None:
            return [g]
        return [join(zeros_like(shadow) if g is None else g, shadow, **_armed(op))]

    def samples(self, rng: np.random.Generator) -> Samples:
        yield _sample, [rng.uniform(1, 2, 3)]


class _Join(Linear):
    """`x`. If armed, it is NaN where `x` is finite and yet its shadow is not zero."""

    def infer(self, x: Value, shadow: Value, **_: bool) -> Type:
        return Type(x.dtype, x.shape)

    def evaluate(self, x: Any, shadow: Any, armed: bool, at_source: bool) -> Any:
        return np.where(armed & (shadow != 0) & np.isfinite(x), np.nan, x)

    def decompose(self, x: Value, shadow: Value, armed: bool, at_source: bool) -> Value:
        is_lost = e.not_equal(shadow, 0) & (e.absolute(x) < math.inf)
        return e.select(is_lost, math.nan, x) if armed else x

    def jvp(self, op: Op, tangents: list[Any]) -> Any:
        d, shadow = tangents
        if shadow is None:
            return d
        return self(zeros_like(op.result) if d is None else d, shadow, **_armed(op))

    def vjp(self, op: Op, cotangents: list[Any], active: list[bool]) -> list[Any]:
        return fork(cotangents[0], **_armed(op)) if active[1] else cotangents

    samples = _Fork.samples


class _Kink(Linear):
    """Derivative `n` of a function that is zero with its derivative, and has no second one."""

    def infer(self, x: Value, n: int) -> Type:
        return Type(x.dtype, x.shape)

    def evaluate(self, x: Any, n: int) -> Any:
        return np.full_like(x, 0 if n < 2 else np.nan)

    def decompose(self, x: Value, n: int) -> Value:
        return broadcast_scalar(constant(0 if n < 2 else math.nan, x.dtype), x.shape)

    def jvp(self, op: Op, tangents: list[Any]) -> Value:
        return e.mul0(tangents[0], self(op.args[0], n=op.attrs["n"] + 1))

    def vjp(self, op: Op, cotangents: list[Any], active: list[bool]) -> list[Any]:
        return [self.jvp(op, cotangents)]

    samples = _Fork.samples


fork, join, kink = _Fork("fork"), _Join("join"), _Kink("kink")


def forked(x: Value) -> list[Value]:
    """`x`, for a source to use, and the start of a shadow."""
    return fork(x, armed=False, at_source=True)


def joined(x: Value, shadow: Value) -> Value:
    """`x`, at the end of its `shadow`."""
    return join(x, shadow, armed=False, at_source=False)
