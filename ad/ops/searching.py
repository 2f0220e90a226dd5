"""Ops whose results are positions."""

from __future__ import annotations

import numpy as np

from ad.ir import INT, Primitive, Step, Type, Value, as_size, as_value, loop
from ad.ops.elementwise import cast
from ad.ops.indexing import empty, read, row, write
from ad.ops.reduction import reduce_sum
from ad.ops.window import Window


class _Nonzero(Primitive):
    """The positions of the `count` true elements of a vector."""

    def infer(self, mask: Value, count: Value) -> Type:
        return Type(INT, (as_size(count),))

    def evaluate(self, mask: np.ndarray, count: int) -> np.ndarray:
        return np.flatnonzero(mask)

    def expand(self, mask: Value, count: Value) -> Value:
        # Every position is written, and only the true ones are kept: no branch to mispredict.
        def body(i: Value, found: Value, k: Value) -> Step:
            return Step([write(found, Window.row(found.shape, k), i), k + cast(row(mask, i), INT)])

        room = as_size(as_value(mask.shape[0]) + 1)
        found = loop(mask.shape[0], [empty([room], INT), as_value(0)], body).finals[0]
        return read(found, Window.part(found.shape, 0, 0, count))


nonzero = _Nonzero("nonzero")


def true_positions(mask: Value) -> Value:
    return nonzero(mask, reduce_sum(cast(mask, INT)))
