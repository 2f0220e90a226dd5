"""Matrix products."""

from __future__ import annotations

from typing import Any

import numpy as np

from ad.ir import Op, Primitive, Type, Value
from ad.ops.indexing import Samples, spread, transpose
from ad.ops.reduction import reduce_sum


class Bilinear(Primitive):
    """An op that is linear in each of its two arguments; subclasses give `transpose`."""

    def jvp(self, op: Op, tangents: list[Any]) -> Value:
        (a, b, *sizes), (da, db) = op.args, tangents[:2]
        pairs = [pair for pair in ((da, b), (a, db)) if None not in pair]
        terms = [self(*pair, *sizes, **op.attrs) for pair in pairs]
        return sum(terms[1:], terms[0])

    def has_vjp(self, op: Op, active: list[bool]) -> bool:
        return True


def swap_last(x: Value) -> Value:
    return transpose(x, (*range(x.ndim - 2), x.ndim - 1, x.ndim - 2))


class _Matmul(Bilinear):
    """`a @ b` of equal rank and batch sizes. Late passes may give a third argument, to add."""

    kernel = "matmul"

    def infer(self, a: Value, b: Value, *addend: Value) -> Type:
        assert a.dtype == b.dtype and a.ndim == b.ndim >= 2, (a, b)
        return Type(a.dtype, (*a.shape[:-1], b.shape[-1]))

    def evaluate(self, a: np.ndarray, b: np.ndarray, addend: Any = 0) -> np.ndarray:
        return a @ b + addend

    def simplify(self, a: Value, b: Value, *addend: Value) -> Value | None:
        if a.is_float or addend:
            return None
        return self.as_sum(a, b)

    def as_sum(self, a: Value, b: Value) -> Value:
        shape, k = (*a.shape, b.shape[-1]), a.ndim - 1
        return reduce_sum(spread(a, [k + 1], shape) * spread(b, [k - 1], shape), [k])

    def vjp(self, op: Op, cotangents: list[Any], active: list[bool]) -> list[Any]:
        (a, b), (g,) = op.args, cotangents
        return [g @ swap_last(b) if active[0] else None, swap_last(a) @ g if active[1] else None]

    def samples(self, rng: np.random.Generator) -> Samples:
        for a, b in (((3, 4), (4, 2)), ((2, 7, 5), (2, 5, 19)), ((1, 9), (9, 1)), ((2, 0), (0, 3))):
            yield self, [rng.normal(size=a), rng.normal(size=b)]


matmul = _Matmul("matmul")
