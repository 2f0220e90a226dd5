"""Rounding, comparing with a tolerance, differences and integrals."""

from __future__ import annotations

from typing import Any

import numpy as np

from ad.lib.convert import to_axis
from ad.lib.joining import along
from ad.lib.reductions import result
from ad.trace.registry import implements
from ad.trace.static import static


@implements("numpy.round", "numpy.around", "ndarray.round")
def around(a: Any, decimals: Any = 0, out: Any = None) -> Any:
    a, decimals = np.asarray(a), static(decimals)
    scale = 10.0 ** abs(decimals)
    if decimals < 0:
        return result((np.rint(a / scale) * scale).astype(a.dtype), out)
    return result(np.rint(a * scale) / scale if a.dtype.kind == "f" else +a, out)


def _edge(a: Any, axis: int, values: Any) -> Any:
    if np.ndim(values):
        return values
    return np.broadcast_to(values, a.shape[:axis] + (1,) + a.shape[axis + 1 :])


@implements("numpy.diff")
def diff(a: Any, n: int = 1, axis: int = -1, prepend: Any = None, append: Any = None) -> Any:
    a, n = np.asarray(a), static(n)
    if n < 0:
        raise ValueError(f"order must be non-negative but got {n}")
    if n == 0:
        return a
    axis = to_axis(axis, a.ndim)
    if prepend is not None:
        a = np.concatenate((_edge(a, axis, prepend), a), axis)
    if append is not None:
        a = np.concatenate((a, _edge(a, axis, append)), axis)
    later, earlier = along(a, axis, slice(1, None)), along(a, axis, slice(None, -1))
    return diff(later != earlier if a.dtype.kind == "b" else later - earlier, n - 1, axis)
