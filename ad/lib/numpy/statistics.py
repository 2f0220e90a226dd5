"""Means, spreads and correlations."""

from __future__ import annotations

from typing import Any

import numpy as np

from ad.lib.convert import detached, to_axes
from ad.lib.declining import decline
from ad.lib.numpy.reductions import UNSET, count_of, result
from ad.trace.registry import implements


def _count(a: Any, axis: Any, keepdims: bool, where: Any) -> Any:
    dtype = a.real.dtype
    if where is True:
        return np.asarray(count_of(a, axis), dtype)
    return np.sum(np.broadcast_to(where, a.shape), axis, keepdims=keepdims).astype(dtype)


def inexact(a: Any) -> Any:
    """`a` as an array of floats."""
    a = np.asarray(a)
    return a if a.dtype.kind in "fc" else a.astype(float)


def _averaged(a: Any, dtype: Any) -> Any:
    """`a` in the dtype in which its mean is taken."""
    if dtype is not None and np.dtype(dtype).kind not in ("c" if np.iscomplexobj(a) else "fc"):
        decline(f"`dtype={np.dtype(dtype)}`")
    return inexact(a) if dtype is None else np.asarray(a, dtype)


def _squared(x: Any) -> Any:
    return x.real * x.real + x.imag * x.imag if np.iscomplexobj(x) else x * x


@implements("numpy.mean", "ndarray.mean")
def mean(
    a: Any,
    axis: Any = None,
    dtype: Any = None,
    out: Any = None,
    keepdims: bool = False,
    *,
    where: Any = True,
) -> Any:
    a = _averaged(a, dtype)
    total = np.sum(a, axis, a.dtype, keepdims=keepdims, where=where)
    return result(total / _count(a, axis, keepdims, where), out)


def _spread(name: str, is_root: bool, skips_nan: bool) -> None:
    @implements(f"numpy.{name}", *[f"ndarray.{name}"] * (not skips_nan))
    def spread(
        a: Any,
        axis: Any = None,
        dtype: Any = None,
        out: Any = None,
        ddof: Any = 0,
        keepdims: bool = False,
        *,
        where: Any = True,
        mean: Any = None,
        correction: Any = None,
    ) -> Any:
        if correction is not None and ddof != 0:
            raise ValueError("ddof and correction can't be provided simultaneously.")
        if dtype is not None and np.dtype(dtype).kind == "c":
            decline("a complex `dtype`")
        may_have_nan = skips_nan and np.asarray(a).dtype.kind in "fc"
        a = _averaged(a, dtype)
        if may_have_nan:
            a, where = _filled(a, 0), ~np.isnan(a) & where
        centre = np.mean(a, axis, keepdims=True, where=where) if mean is None else mean
        total = np.sum(_squared(a - centre), axis, dtype, keepdims=keepdims, where=where)
        lost = np.asarray(ddof if correction is None else correction, total.dtype)
        freedom = _count(a, axis, keepdims, where) - lost
        if may_have_nan:
            freedom = np.where(freedom > 0, freedom, np.nan)
        variance = total / np.maximum(freedom, 0)
        return result(np.sqrt(variance) if is_root else variance, out)


for _prefix in ("", "nan"):
    _spread(_prefix + "var", False, bool(_prefix))
    _spread(_prefix + "std", True, bool(_prefix))


def _weights_along(weights: Any, a: Any, axis: Any) -> Any:
    """Weights for all of `a` or for its reduced axes, at its shape."""
    w = np.asarray(weights)
    if axis is None and (w.ndim != a.ndim or w.shape != a.shape):
        raise TypeError("Axis must be specified when shapes of a and weights differ.")
    axes = to_axes(None if w.ndim == a.ndim else axis, a.ndim)
    if w.ndim != len(axes) or w.shape != tuple([a.shape[k] for k in axes]):
        raise ValueError(
            "Shape of weights must be consistent with shape of a along specified axis."
        )
    w = np.moveaxis(w.reshape(w.shape + (1,) * (a.ndim - w.ndim)), tuple(range(w.ndim)), axes)
    return np.broadcast_to(w, a.shape)


@implements("numpy.average")
def average(
    a: Any, axis: Any = None, weights: Any = None, returned: bool = False, *, keepdims: bool = False
) -> Any:
    a = inexact(a)
    to_axes(axis, a.ndim)
    w = np.ones_like(a) if weights is None else _weights_along(weights, a, axis)
    w = w.astype(np.result_type(a, w))
    total = np.sum(w, axis, keepdims=keepdims)
    if weights is not None and np.any(total == 0):
        raise ZeroDivisionError("Weights sum to zero, can't be normalized")
    centre = np.sum(a if weights is None else a * w, axis, keepdims=keepdims) / total
    return (centre, total) if returned else centre


@implements("numpy.ptp")
def ptp(a: Any, axis: Any = None, out: Any = None, keepdims: bool = False) -> Any:
    return np.subtract(np.max(a, axis, None, keepdims), np.min(a, axis, None, keepdims), out=out)


def _variables(m: Any, rowvar: bool) -> Any:
    if np.ndim(m) > 2:
        raise ValueError("m has more than 2 dimensions")
    return np.atleast_2d(m) if rowvar or np.ndim(m) < 2 else np.transpose(m)


def _observation_weights(weights: Any, count: Any) -> Any:
    w = np.ones(count) if weights is None else np.asarray(weights, float)
    if w.ndim != 1 or len(w) != count:
        raise RuntimeError("incompatible numbers of samples and weights")
    if weights is not None and np.any(w < 0):
        raise ValueError("weights cannot be negative")
    return w


@implements("numpy.cov")
def cov(
    m: Any,
    y: Any = None,
    rowvar: bool = True,
    bias: bool = False,
    ddof: Any = None,
    fweights: Any = None,
    aweights: Any = None,
    *,
    dtype: Any = None,
) -> Any:
    x = _variables(m, rowvar)
    x = x if y is None else np.concatenate((x, _variables(y, rowvar)))
    x = _averaged(x, np.result_type(x, float) if dtype is None else dtype)
    ddof, n = int(not bias) if ddof is None else ddof, x.shape[1]
    if ddof != int(ddof):
        raise ValueError("ddof must be integer")
    if fweights is None and aweights is None:
        x = x - np.mean(x, 1, keepdims=True)
        weighted, freedom = x, n - ddof
    else:
        counts, trust = _observation_weights(fweights, n), _observation_weights(aweights, n)
        if fweights is not None and np.any(counts != np.rint(counts)):
            raise TypeError("fweights must be integer")
        w = counts * trust
        x = (x - np.average(x, 1, w, keepdims=True)).astype(x.dtype)
        weighted, freedom = x * w, np.sum(w) - ddof * np.sum(w * trust) / np.sum(w)
    c = x @ np.conj(weighted).T
    c = c * np.divide(1, np.maximum(freedom, 0)).astype(c.real.dtype)
    return c[0, 0, ...] if np.ndim(m) < 2 and y is None else np.squeeze(c)


@implements("numpy.corrcoef")
def corrcoef(x: Any, y: Any = None, rowvar: bool = True, *, dtype: Any = None) -> Any:
    c = np.cov(x, y, rowvar, dtype=dtype)
    if not c.ndim:
        return c / c
    spread = np.sqrt(np.diag(c).real)
    r = c / spread[:, None] / spread
    if np.iscomplexobj(r):
        return r
    # Only rounding takes it past 1, and that must not cost the derivative.
    return r + detached(np.clip(r, -1, 1) - r)


def _filled(a: Any, value: Any) -> Any:
    a = np.asarray(a)
    return np.where(np.isnan(a), a.dtype.type(value), a) if a.dtype.kind in "fc" else a


def _nan_totals(name: str, neutral: int) -> None:
    function, accumulate = getattr(np, name), getattr(np, "cum" + name)

    @implements(f"numpy.nan{name}")
    def total(
        a: Any,
        axis: Any = None,
        dtype: Any = None,
        out: Any = None,
        keepdims: bool = False,
        initial: Any = UNSET,
        where: Any = True,
    ) -> Any:
        return function(_filled(a, neutral), axis, dtype, out, keepdims, initial, where)

    @implements(f"numpy.nancum{name}")
    def running(a: Any, axis: Any = None, dtype: Any = None, out: Any = None) -> Any:
        return accumulate(_filled(a, neutral), axis, dtype, out)


@implements("numpy.nanmean")
def nanmean(
    a: Any,
    axis: Any = None,
    dtype: Any = None,
    out: Any = None,
    keepdims: bool = False,
    *,
    where: Any = True,
) -> Any:
    a = np.asarray(a)
    if a.dtype.kind in "fc":
        a, where = _filled(a, 0), ~np.isnan(a) & where
    if dtype is not None and np.dtype(dtype).kind not in "fc":
        decline(f"`dtype={np.dtype(dtype)}`")
    return np.mean(a, axis, dtype, out, keepdims, where=where)


def _nan_extreme(name: str, worst: float) -> None:
    function, position = getattr(np, name), getattr(np, "arg" + name)

    @implements(f"numpy.nan{name}")
    def skipping(
        a: Any,
        axis: Any = None,
        out: Any = None,
        keepdims: bool = False,
        initial: Any = UNSET,
        where: Any = True,
    ) -> Any:
        x = _filled(a, worst)
        x = x if out is None else x.astype(np.result_type(x, out))
        found = function(x, axis, None, keepdims, initial, where)
        if found.dtype.kind == "f" and (initial is UNSET or not isinstance(a, np.ndarray)):
            found = np.where(np.all(np.isnan(a), axis, None, keepdims, where=where), np.nan, found)
        return result(found, out)

    @implements(f"numpy.nanarg{name}")
    def first(a: Any, axis: Any = None, out: Any = None, *, keepdims: bool = False) -> Any:
        if np.any(np.all(np.isnan(a), axis)):
            raise ValueError("All-NaN slice encountered")
        return position(_filled(a, worst), axis, out, keepdims=keepdims)


_nan_totals("sum", 0)
_nan_totals("prod", 1)
_nan_extreme("max", -np.inf)
_nan_extreme("min", np.inf)
