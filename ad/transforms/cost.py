"""Rough times of ops, in simple instructions: good enough to decide what is worth doing."""

from __future__ import annotations

from collections.abc import Iterable

from ad.ir import Cond, Op, Value
from ad.ops.elementwise import Elementwise
from ad.ops.linalg.matmul import matmul
from ad.ops.reduction import reduction
from ad.ops.window import estimate

#: Arrays up to this size are scalar code, and vectorise only across the trips of a loop.
SMALL = 16
#: One instruction handles this much of a larger array.
VECTOR_BYTES = 64
_UNKNOWN_TRIPS = 30


def vectors(x: Value) -> float:
    return estimate(x.shape) * x.dtype.itemsize / VECTOR_BYTES


def is_small(x: Value) -> bool:
    return estimate(x.shape) <= SMALL


def runs(op: Op) -> float:
    """How often each block of a loop or a cond runs."""
    if isinstance(op, Cond):
        return 0.5
    count = op.args[0].const
    return _UNKNOWN_TRIPS if count is None or count > 1 << 60 else float(count)


def duration(ops: Iterable[Op]) -> float:
    return sum(map(_duration, ops))


def _duration(op: Op) -> float:
    if op.blocks:
        return runs(op) * sum(duration(block.ops) for block in op.blocks)
    if op.prim is matmul:
        return vectors(op.result) * estimate(op.args[0].shape[-1:])
    if not (isinstance(op.prim, Elementwise) or op.prim is reduction):
        return 1
    x = op.args[0] if op.prim is reduction else op.result
    return getattr(op.prim, "cost", 1) * (estimate(x.shape) if is_small(x) else vectors(x))
