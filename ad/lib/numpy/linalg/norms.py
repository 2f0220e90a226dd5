"""Norms of vectors and matrices."""

from __future__ import annotations

import math
from typing import Any

import numpy as np

from ad.lib.convert import to_axes
from ad.trace.registry import implements
from ad.trace.values.specialise import static


def _vector_norm(size: Any, order: Any, axes: Any, keepdims: bool) -> Any:
    if order == math.inf:
        return np.max(size, axes, keepdims=keepdims, initial=0)
    if order == -math.inf:
        return np.min(size, axes, keepdims=keepdims)
    if order == 0:
        return np.sum((size != 0).astype(size.dtype), axes, keepdims=keepdims)
    if order == 1:
        return np.sum(size, axes, keepdims=keepdims)
    return np.sum(size**order, axes, keepdims=keepdims) ** (1 / order)


def _matrix_norm(x: Any, order: Any, axes: Any, keepdims: bool) -> Any:
    if order in (2, -2, "nuc"):
        values = np.linalg.svd(np.moveaxis(x, axes, (-2, -1)), compute_uv=False)
        result = (
            np.min(values[..., -1:], -1)
            if order == -2
            else np.sum(values[..., : 1 if order == 2 else None], -1)
        )
        return np.expand_dims(result, axes) if keepdims else result
    if order not in (1, -1, math.inf, -math.inf):
        raise ValueError("Invalid norm order for matrices.")
    sums = np.sum(np.abs(x), axes[0 if abs(order) == 1 else 1], keepdims=True)
    return _vector_norm(sums, math.copysign(math.inf, order), axes, keepdims)


def _inexact(x: Any) -> Any:
    x = np.asarray(x)
    return x if x.dtype.kind in "fc" else x.astype(float)


@implements("numpy.linalg.vector_norm")
def vector_norm(x: Any, /, *, axis: Any = None, keepdims: bool = False, ord: Any = 2) -> Any:
    x, order = _inexact(x), static(ord, "The order of a norm")
    axis = axis if axis is None else to_axes(axis, x.ndim)
    if isinstance(order, str):
        raise ValueError(f"Invalid norm order '{order}' for vectors")
    if order not in (2, None):
        return _vector_norm(np.abs(x), float(order), axis, keepdims)
    squares = x.real * x.real + x.imag * x.imag if x.dtype.kind == "c" else x * x
    return np.sqrt(np.sum(squares, axis, keepdims=keepdims))


@implements("numpy.linalg.norm")
def norm(x: Any, ord: Any = None, axis: Any = None, keepdims: bool = False) -> Any:
    axes, order = to_axes(axis, np.ndim(x)), static(ord, "The order of a norm")
    if (axis is not None or order is not None) and len(axes) not in (1, 2):
        raise ValueError("Improper number of dimensions to norm.")
    if order is None or (len(axes) == 2 and order in ("fro", "f")):
        return vector_norm(x, axis=axes, keepdims=keepdims)
    if len(axes) == 1:
        return vector_norm(x, axis=axes, keepdims=keepdims, ord=order)
    return _matrix_norm(_inexact(x), order, axes, keepdims)


@implements("numpy.linalg.matrix_norm")
def matrix_norm(x: Any, /, *, keepdims: bool = False, ord: Any = "fro") -> Any:
    return norm(x, ord, (-2, -1), keepdims)
