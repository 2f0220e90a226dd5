"""Choosing among elements, by condition or by position."""

from __future__ import annotations

from typing import Any

import numpy as np

from ad.ir import BOOL
from ad.lib.convert import broadcast_together, to_value
from ad.lib.reductions import convert
from ad.lib.shapes import diagonal_view
from ad.lib.subscripts import mask_indices
from ad.lib.ufuncs import operand
from ad.ops import elementwise, indexing
from ad.trace.registry import implements, native
from ad.trace.values import promoted, wrap


@implements("numpy.nonzero", "ndarray.nonzero")
@native
def nonzero(a: Any) -> Any:
    mask = convert(to_value(a), BOOL)
    if not mask.shape:
        raise ValueError("Calling nonzero on 0d arrays is not allowed.")
    return tuple(map(wrap, mask_indices(mask)))


@implements("numpy.where")
@native
def where(condition: Any, *choices: Any) -> Any:
    if not choices:
        return nonzero(condition)
    if len(choices) != 2:
        raise ValueError("either both or neither of x and y should be given")
    x, y = map(operand, choices)
    dtype = promoted(x, y)
    values = convert(to_value(condition), BOOL), to_value(x, dtype), to_value(y, dtype)
    values = broadcast_together(*values)
    return wrap(indexing.expand(elementwise.select(*values), elementwise.common_shape(values)))


@implements("numpy.clip", "ndarray.clip")
def clip(
    a: Any,
    a_min: Any = None,
    a_max: Any = None,
    out: Any = None,
    *,
    min: Any = None,
    max: Any = None,
) -> Any:
    low, high = a_min if min is None else min, a_max if max is None else max
    a = np.asarray(a) if low is None else np.maximum(np.asarray(a), low)
    return np.positive(a, out=out) if high is None else np.minimum(a, high, out=out)


@implements("numpy.diag")
def diag(v: Any, k: Any = 0) -> Any:
    v = np.asarray(v)
    if v.ndim == 2:
        return np.diagonal(v, k)
    if v.ndim != 1:
        raise ValueError("Input must be 1- or 2-d.")
    made = np.zeros((len(v) + abs(k),) * 2, v.dtype)
    diagonal_view(made, k)[:] = v
    return made


@implements("numpy.tril")
def tril(m: Any, k: Any = 0) -> Any:
    m = np.asarray(m)
    return np.where(np.tri(*m.shape[-2:], k=k, dtype=bool), m, m.dtype.type(0))


@implements("numpy.triu")
def triu(m: Any, k: Any = 0) -> Any:
    m = np.asarray(m)
    return np.where(np.tri(*m.shape[-2:], k=k - 1, dtype=bool), m.dtype.type(0), m)
