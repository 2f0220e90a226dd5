"""Means, spreads and correlations."""

from __future__ import annotations

from typing import Any

import numpy as np

from ad.lib.convert import detached, to_axes
from ad.lib.numpy.reductions import count_of, result
from ad.trace.registry import implements


def _count(a: Any, axis: Any, keepdims: bool, where: Any, dtype: Any) -> Any:
    if where is True:
        return np.asarray(count_of(a, axis), dtype)
    return np.sum(np.broadcast_to(where, a.shape), axis, keepdims=keepdims).astype(dtype)


def inexact(a: Any) -> Any:
    """`a` as an array of floats."""
    a = np.asarray(a)
    return a if a.dtype.kind in "fc" else a.astype(float)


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
    a = inexact(a) if dtype is None else np.asarray(a, dtype)
    total = np.sum(a, axis, a.dtype, keepdims=keepdims, where=where)
    return result((total / _count(a, axis, keepdims, where, a.dtype)).astype(a.dtype), out)


@implements("numpy.var", "ndarray.var")
def var(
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
    a = inexact(a) if dtype is None else np.asarray(a, dtype)
    centred = a - (np.mean(a, axis, keepdims=True, where=where) if mean is None else mean)
    total = np.sum(centred * centred, axis, keepdims=keepdims, where=where)
    lost = np.asarray(ddof if correction is None else correction, a.dtype)
    return result(total / np.maximum(_count(a, axis, keepdims, where, a.dtype) - lost, 0), out)


@implements("numpy.std", "ndarray.std")
def std(
    a: Any, axis: Any = None, dtype: Any = None, out: Any = None, *args: Any, **options: Any
) -> Any:
    return result(np.sqrt(np.var(a, axis, dtype, None, *args, **options)), out)


@implements("numpy.average")
def average(
    a: Any, axis: Any = None, weights: Any = None, returned: bool = False, *, keepdims: bool = False
) -> Any:
    a = inexact(a)
    w = np.ones_like(a) if weights is None else np.asarray(weights)
    if w.ndim != a.ndim:
        if axis is None:
            raise TypeError("Axis must be specified when shapes of a and weights differ.")
        axes = to_axes(axis, a.ndim)
        w = np.moveaxis(w.reshape(w.shape + (1,) * (a.ndim - w.ndim)), tuple(range(w.ndim)), axes)
    w = np.broadcast_to(w, a.shape).astype(np.result_type(a, w))
    total = np.sum(w, axis, keepdims=keepdims)
    if weights is not None and np.any(total == 0):
        raise ZeroDivisionError("Weights sum to zero, can't be normalized")
    centre = np.sum(a * w, axis, keepdims=keepdims) / total
    return (centre, total) if returned else centre


@implements("numpy.ptp")
def ptp(a: Any, axis: Any = None, out: Any = None, keepdims: bool = False) -> Any:
    return np.subtract(np.max(a, axis, None, keepdims), np.min(a, axis, None, keepdims), out=out)


def _variables(m: Any, rowvar: bool) -> Any:
    if np.ndim(m) > 2:
        raise ValueError("m has more than 2 dimensions")
    return np.atleast_2d(m) if rowvar or np.ndim(m) < 2 else np.transpose(m)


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
    x = x.astype(float if dtype is None else dtype)
    ddof = int(not bias) if ddof is None else ddof
    trust = np.ones(x.shape[1], x.dtype) if aweights is None else np.asarray(aweights, x.dtype)
    w = trust if fweights is None else trust * np.asarray(fweights, x.dtype)
    total = np.sum(w)
    x = x - np.sum(x * w, 1, keepdims=True) / total
    c = x @ (x * w).T / np.maximum(total - ddof * np.sum(w * trust) / total, 0)
    return c[0, 0] if np.ndim(m) < 2 and y is None else c


@implements("numpy.corrcoef")
def corrcoef(x: Any, y: Any = None, rowvar: bool = True, *, dtype: Any = None) -> Any:
    c = np.cov(x, y, rowvar, dtype=dtype)
    if not c.ndim:
        return c / c
    spread = np.sqrt(np.diag(c))
    r = c / spread[:, None] / spread
    # Only rounding takes it past 1, and that must not cost the derivative.
    return r + detached(np.clip(r, -1, 1) - r)


def _filled(a: Any, value: Any) -> Any:
    a = np.asarray(a)
    return np.where(np.isnan(a), a.dtype.type(value), a) if a.dtype.kind == "f" else a


def _filling(name: str, value: float) -> None:
    function = getattr(np, name)

    @implements(f"numpy.nan{name}")
    def skipping(a: Any, *args: Any, **options: Any) -> Any:
        return function(_filled(a, value), *args, **options)


def _masking(name: str) -> None:
    function = getattr(np, name)

    @implements(f"numpy.nan{name}")
    def skipping(a: Any, *args: Any, where: Any = True, **options: Any) -> Any:
        return function(_filled(a, 0), *args, where=~np.isnan(a) & where, **options)


def _extreme(name: str, worst: float) -> None:
    function, position = getattr(np, name), getattr(np, "arg" + name)

    @implements(f"numpy.nan{name}")
    def skipping(
        a: Any, axis: Any = None, out: Any = None, keepdims: bool = False, **options: Any
    ) -> Any:
        found = function(_filled(a, worst), axis, None, keepdims, **options)
        if found.dtype.kind == "f" and "initial" not in options:
            found = np.where(np.all(np.isnan(a), axis, None, keepdims), np.nan, found)
        return result(found, out)

    @implements(f"numpy.nanarg{name}")
    def first(a: Any, axis: Any = None, **options: Any) -> Any:
        if np.any(np.all(np.isnan(a), axis)):
            raise ValueError("All-NaN slice encountered")
        return position(_filled(a, worst), axis, **options)


for _name, _value in {"sum": 0, "cumsum": 0, "prod": 1, "cumprod": 1}.items():
    _filling(_name, _value)
for _name in ("mean", "var", "std"):
    _masking(_name)
_extreme("max", -np.inf)
_extreme("min", np.inf)


def _centred(a: Any, axis: Any) -> Any:
    return np.asarray(a) - np.mean(a, axis, keepdims=True)


def _standard_moment(a: Any, axis: Any, order: int) -> tuple[Any, Any]:
    """Also the number of samples."""
    moment = np.mean(_centred(a, axis) ** order, axis) / np.var(a, axis) ** (order / 2)
    return moment, np.size(a, axis)


@implements("scipy.stats.skew")
def skew(a: Any, axis: Any = 0, bias: bool = True) -> Any:
    g, n = _standard_moment(a, axis, 3)
    return g if bias or n < 3 else g * (n * (n - 1.0)) ** 0.5 / (n - 2)


@implements("scipy.stats.kurtosis")
def kurtosis(a: Any, axis: Any = 0, fisher: bool = True, bias: bool = True) -> Any:
    g, n = _standard_moment(a, axis, 4)
    if not bias and n > 3:
        g = ((n * n - 1) * g - 3 * (n - 1) ** 2) / ((n - 2) * (n - 3)) + 3
    return g - 3 if fisher else g


@implements("scipy.stats.zscore")
def zscore(a: Any, axis: Any = 0, ddof: Any = 0) -> Any:
    return _centred(a, axis) / np.std(a, axis, ddof=ddof, keepdims=True)


@implements("scipy.stats.entropy")
def entropy(pk: Any, qk: Any = None, base: Any = None, axis: Any = 0) -> Any:
    p = pk / np.sum(pk, axis, keepdims=True)
    ratio = p if qk is None else p * np.sum(qk, axis, keepdims=True) / qk
    total = np.sum(p * np.log(np.where(p == 0, 1, ratio)), axis) * (-1 if qk is None else 1)
    return total if base is None else total / float(np.log(base))


@implements("scipy.stats.rankdata")
def rankdata(a: Any, method: str = "average") -> Any:
    a = np.ravel(a)
    order = np.argsort(a, kind="stable")
    if method == "ordinal":
        ranks = np.argsort(order) + 1
    elif method == "dense":
        ranks = np.searchsorted(np.unique(a), a) + 1
    else:
        low, high = np.searchsorted(a[order], a) + 1, np.searchsorted(a[order], a, side="right")
        ranks = {"average": (low + high) / 2, "min": low, "max": high}[method]
    return np.where(np.any(a != a), np.nan, ranks) if method == "average" else ranks
