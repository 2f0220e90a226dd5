"""Matrix and vector products."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import numpy as np

from ad.ir import BOOL, INT, Size, Value
from ad.lib.convert import broadcast, broadcast_shape, to_value
from ad.lib.numpy.ufuncs import deliver
from ad.ops.effects import fit
from ad.ops.elementwise import cast
from ad.ops.indexing import reshape, transpose
from ad.ops.reduction import reduce_sum
from ad.ops.window import elements
from ad.trace.registry import dispatch, implements, intrinsic


def _misaligned(m: int, n: int) -> ValueError:
    return ValueError(f"matmul: the operands have a mismatch in their core dimension ({m} != {n})")


def operands(a: Any, b: Any, dtype: Any = None) -> tuple[Value, Value]:
    x, y = to_value(a, dtype), to_value(b, dtype)
    dtype = np.result_type(x.dtype, y.dtype)
    return cast(x, dtype), cast(y, dtype)


def _product(a: Value, b: Value) -> Value:
    """`a @ b` for vectors, or for matrices with the same leading sizes."""
    if a.dtype == BOOL:
        return _product(cast(a, INT), cast(b, INT)) > 0
    return reduce_sum(a * b) if a.ndim == 1 else a @ b


def contract(a: Value, b: Value, left: Sequence[int], right: Sequence[int]) -> Value:
    """Sum products over the paired axes, as one product of two matrices."""
    sizes: list[Size] = list(b.shape)
    for j, k in zip(left, right, strict=True):
        sizes[k] = a.shape[j]
    b = fit(b, sizes, _misaligned)
    rows, columns = (
        [k for k in range(x.ndim) if k not in summed] for x, summed in ((a, left), (b, right))
    )
    m, n = [a.shape[k] for k in rows], [b.shape[k] for k in columns]
    a, b = transpose(a, [*rows, *left]), transpose(b, [*right, *columns])
    inner = elements(b.shape[: len(right)])
    if not m and not n:
        return _product(reshape(a, [inner]), reshape(b, [inner]))
    product = _product(reshape(a, [elements(m), inner]), reshape(b, [inner, elements(n)]))
    return reshape(product, [*m, *n])


def _dot(a: Value, b: Value) -> Value:
    return contract(a, b, [a.ndim - 1], [max(b.ndim - 2, 0)])


@implements("numpy.matmul", "numpy.linalg.matmul")
@intrinsic
def matmul(x1: Any, x2: Any, out: Any = None, *, dtype: Any = None) -> Any:
    a, b = operands(x1, x2, dtype)
    if not (a.ndim and b.ndim):
        raise ValueError("matmul: an input operand does not have enough dimensions")
    if b.ndim <= 2 or a.ndim == 1:
        return deliver(_dot(a, b), out)
    b = fit(b, (*b.shape[:-2], a.shape[-1], b.shape[-1]), _misaligned)
    batch = broadcast_shape(a.shape[:-2], b.shape[:-2])
    return deliver(_product(*(broadcast(x, batch + x.shape[-2:]) for x in (a, b))), out)


@implements("numpy.dot", "ndarray.dot")
@intrinsic
def dot(a: Any, b: Any, out: Any = None) -> Any:
    x, y = operands(a, b)
    return deliver(_dot(x, y), out) if x.ndim and y.ndim else dispatch(np.multiply, a, b, out=out)


@implements("numpy.inner")
@intrinsic
def inner(a: Any, b: Any) -> Any:
    x, y = operands(a, b)
    if not (x.ndim and y.ndim):
        return dispatch(np.multiply, a, b)
    return deliver(contract(x, y, [x.ndim - 1], [y.ndim - 1]), None)


@intrinsic
def flat(x: Any) -> Any:
    value = to_value(x)
    return deliver(reshape(value, [elements(value.shape)]), None)


@implements("numpy.vdot")
def vdot(a: Any, b: Any) -> Any:
    return flat(a) @ flat(b)


@implements("numpy.outer", "numpy.linalg.outer")
def outer(a: Any, b: Any, out: Any = None) -> Any:
    return np.multiply(flat(a)[:, None], flat(b), out=out)
