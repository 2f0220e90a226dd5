"""Matrix products.

A product in a derivative has the attribute `zero_rule`: each of its terms is a `mul0`, so that a
NaN which the program masks meets a zero and adds nothing. A pass that remakes one must keep that.
"""

from __future__ import annotations

import functools
from typing import Any

import numpy as np

from ad.ir import Op, Primitive, Type, Value
from ad.ops.elementwise import Elementwise, mul0, multiply
from ad.ops.indexing import Samples, spread, transpose
from ad.ops.reduction import reduce_sum


def with_zero_rule(op: Op) -> dict[str, Any]:
    """The attributes for the ops in the derivative of `op`."""
    return op.attrs | {"zero_rule": True}


def scalar_product(zero_rule: bool = False) -> Elementwise:
    return mul0 if zero_rule else multiply


class Bilinear(Primitive):
    """An op that is linear in each of its two arguments; subclasses give `vjp`."""

    def jvp(self, op: Op, tangents: list[Any]) -> Value:
        (a, b, *sizes), (da, db) = op.args, tangents[:2]
        pairs = [pair for pair in ((da, b), (a, db)) if None not in pair]
        terms = [self(*pair, *sizes, **with_zero_rule(op)) for pair in pairs]
        return sum(terms[1:], terms[0])

    def has_vjp(self, op: Op, active: list[bool]) -> bool:
        return True


def swap_last(x: Value) -> Value:
    return transpose(x, (*range(x.ndim - 2), x.ndim - 1, x.ndim - 2))


class _Matmul(Bilinear):
    """`a @ b` of equal rank and batch sizes. Late passes may give a third argument, to add."""

    kernel = "matmul"

    def infer(self, a: Value, b: Value, *addend: Value, **_: bool) -> Type:
        assert a.dtype == b.dtype and a.ndim == b.ndim >= 2, (a, b)
        return Type(a.dtype, (*a.shape[:-1], b.shape[-1]))

    def evaluate(
        self, a: np.ndarray, b: np.ndarray, addend: Any = 0, zero_rule: bool = False
    ) -> Any:
        product = a @ b
        if zero_rule and np.isnan(product).any():
            terms = (mul0.evaluate(a[..., k, None], b[..., k, None, :]) for k in range(a.shape[-1]))
            product = sum(terms, np.zeros_like(product))
        return product + addend

    def simplify(self, a: Value, b: Value, *addend: Value, **_: bool) -> Value | None:
        if a.is_float or addend:
            return None
        shape, k = (*a.shape, b.shape[-1]), a.ndim - 1
        return reduce_sum(spread(a, [k + 1], shape) * spread(b, [k - 1], shape), [k])

    def vjp(self, op: Op, cotangents: list[Any], active: list[bool]) -> list[Any]:
        (a, b), (g,) = op.args, cotangents
        return [
            matmul0(g, swap_last(b)) if active[0] else None,
            matmul0(swap_last(a), g) if active[1] else None,
        ]

    def samples(self, rng: np.random.Generator) -> Samples:
        for a, b in (((3, 4), (4, 2)), ((2, 7, 5), (2, 5, 19)), ((1, 9), (9, 1)), ((2, 0), (0, 3))):
            yield self, [rng.normal(size=a), rng.normal(size=b)]


matmul = _Matmul("matmul")


def matmul0(*factors: Value) -> Value:
    """The product of several matrices, from the left, by the zero rule."""
    return functools.reduce(functools.partial(matmul, zero_rule=True), factors)
