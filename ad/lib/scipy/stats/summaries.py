"""The statistics of samples in `scipy.stats` that serve as losses and as robust scales."""

from __future__ import annotations

import math
from typing import Any, NamedTuple

import numpy as np

from ad.errors import TraceError
from ad.lib.declining import decline
from ad.lib.scipy.arguments import as_floats, nonempty
from ad.lib.scipy.special.functions import sp
from ad.trace.registry import implements


def _lanes(a: Any, axis: Any) -> Any:
    """The samples as floats, along the last axis."""
    if isinstance(axis, (tuple, list)):
        decline("several axes")
    a = nonempty(as_floats(a))
    return a.ravel() if axis is None else np.moveaxis(a, axis, -1)


def _reduced(y: Any, a: Any, axis: Any, keepdims: bool) -> Any:
    if not keepdims:
        return y[()]
    return np.reshape(y, (1,) * np.ndim(a)) if axis is None else np.expand_dims(y, axis)


def _scale(scale: Any, normal: float) -> Any:
    """A divisor, where "normal" asks for the one that estimates a standard deviation."""
    if not isinstance(scale, str):
        return scale
    if scale.lower() != "normal":
        raise ValueError(f"{scale} is not a valid scale value.")
    return normal


@implements("scipy.stats.gmean")
def gmean(a: Any, axis: Any = 0, *, weights: Any = None, keepdims: bool = False) -> Any:
    if weights is None:
        return _reduced(np.exp(np.mean(np.log(_lanes(a, axis)), -1)), a, axis, keepdims)
    a, weights = np.broadcast_arrays(a, weights)
    logs = np.log(_lanes(a, axis))
    shares = _lanes(weights.astype(np.result_type(logs, weights)), axis)
    return _reduced(np.exp(np.sum(logs * shares, -1) / np.sum(shares, -1)), a, axis, keepdims)


@implements("scipy.stats.sem")
def sem(a: Any, axis: Any = 0, ddof: Any = 1, *, keepdims: bool = False) -> Any:
    x = _lanes(a, axis)
    y = np.std(x, -1, ddof=ddof) / x.shape[-1] ** 0.5
    return _reduced(np.where(x.ndim > 1 or len(x) > 1, y, math.nan), a, axis, keepdims)


@implements("scipy.stats.iqr")
def iqr(
    x: Any, axis: Any = None, rng: Any = (25, 75), scale: Any = 1.0, *, keepdims: bool = False
) -> Any:
    lanes = _lanes(x, axis)
    spread = np.percentile(lanes, max(rng), -1) - np.percentile(lanes, min(rng), -1)
    y = (spread / _scale(scale, 1.3489795003921634)).astype(lanes.dtype)
    return _reduced(y, x, axis, keepdims)


@implements("scipy.stats.median_abs_deviation")
def median_abs_deviation(x: Any, axis: Any = 0, *, scale: Any = 1.0, keepdims: bool = False) -> Any:
    lanes = _lanes(x, axis)
    y = np.median(np.abs(lanes - np.median(lanes, -1, keepdims=True)), -1)
    return _reduced(y / _scale(scale, 0.6744897501960817), x, axis, keepdims)


@implements("scipy.stats.trim_mean")
def trim_mean(a: Any, proportiontocut: Any, axis: Any = 0, *, keepdims: bool = False) -> Any:
    ordered = np.sort(_lanes(a, axis))
    n = ordered.shape[-1]
    cut = int(proportiontocut * n)
    if 2 * cut > n:
        raise ValueError("Proportion too big.")
    y = np.where(np.isnan(ordered[..., -1]), math.nan, np.mean(ordered[..., cut : n - cut], -1))
    return _reduced(y, a, axis, keepdims)


def _spread(x: Any) -> tuple[Any, Any]:
    """The deviations from the mean, and their mean square. That is NaN if it is only rounding."""
    mean = np.mean(x, -1, keepdims=True)
    square = np.mean((x - mean) ** 2, -1, keepdims=True)
    is_flat = square <= (float(np.finfo(x.dtype).eps) * mean) ** 2
    return x - mean, square * np.where(is_flat, math.nan, 1).astype(x.dtype)


@implements("scipy.stats.skew")
def skew(a: Any, axis: Any = 0, bias: bool = True, *, keepdims: bool = False) -> Any:
    gaps, square = _spread(_lanes(a, axis))
    y, n = np.mean(gaps**3, -1) / square[..., 0] ** 1.5, gaps.shape[-1]
    y = y if bias or n < 3 else y * ((n * (n - 1.0)) ** 0.5 / (n - 2))
    return _reduced(y, a, axis, keepdims)


@implements("scipy.stats.kurtosis")
def kurtosis(
    a: Any, axis: Any = 0, fisher: bool = True, bias: bool = True, *, keepdims: bool = False
) -> Any:
    gaps, square = _spread(_lanes(a, axis))
    y, n = np.mean(gaps**4, -1) / square[..., 0] ** 2, gaps.shape[-1]
    if not bias and n > 3:
        y = ((n * n - 1.0) * y - 3.0 * (n - 1) ** 2) / ((n - 2.0) * (n - 3)) + 3
    return _reduced(y - 3 if fisher else y, a, axis, keepdims)


@implements("scipy.stats.zscore")
def zscore(a: Any, axis: Any = 0, ddof: Any = 0) -> Any:
    gaps, square = _spread(_lanes(a, axis))
    n = gaps.shape[-1]
    z = gaps / np.sqrt(square * (n / (n - ddof) if n > ddof else math.nan))
    return z.reshape(np.shape(a)) if axis is None else np.moveaxis(z, -1, axis)


@implements("scipy.stats.entropy")
def entropy(
    pk: Any, qk: Any = None, base: Any = None, axis: Any = 0, *, keepdims: bool = False
) -> Any:
    if base is not None and base <= 0:
        raise ValueError("`base` must be a positive number or `None`.")
    given = np.broadcast_arrays(*[x for x in (pk, qk) if x is not None])
    lanes = [_lanes(x.astype(np.result_type(*given)), axis) for x in given]
    shares = [x / np.sum(x, -1, keepdims=True) for x in lanes]
    y = np.sum(sp("entr" if qk is None else "rel_entr", *shares), -1)
    return _reduced(y if base is None else y / math.log(base), given[0], axis, keepdims)


@implements("scipy.stats.rankdata")
def rankdata(a: Any, method: str = "average") -> Any:
    if method not in ("average", "min", "max", "dense", "ordinal"):
        raise ValueError(f'unknown method "{method}"')
    a = np.ravel(a)
    order = np.argsort(a, kind="stable")
    low, high = np.searchsorted(a[order], a) + 1, np.searchsorted(a[order], a, side="right")
    if method == "average":
        return np.where(np.any(a != a), math.nan, (low + high) / 2)
    if np.any(a != a):
        raise ValueError("a compiled `rankdata` takes NaN only with the method 'average'")
    if method == "dense":
        return np.searchsorted(np.unique(a), a) + 1
    return np.argsort(order) + 1 if method == "ordinal" else low if method == "min" else high


class PearsonRResult(NamedTuple):
    statistic: Any
    pvalue: Any

    @property
    def correlation(self) -> Any:
        return self.statistic

    def confidence_interval(self, confidence_level: Any = 0.95, method: Any = None) -> Any:
        raise TraceError(
            "`confidence_interval` of a correlation is not supported.",
            "Call `pearsonr` outside the compiled function.",
        )


def _direction(x: Any) -> Any:
    """The deviations from the mean as a unit vector, or NaN if the sample is constant."""
    gaps = x - np.mean(x, -1, keepdims=True)
    is_constant = np.all(x == x[..., :1], -1, keepdims=True)
    size = np.linalg.norm(gaps, axis=-1, keepdims=True)
    return gaps / (size * np.where(is_constant, math.nan, 1).astype(x.dtype))


@implements("scipy.stats.pearsonr")
def pearsonr(x: Any, y: Any, *, alternative: str = "two-sided", axis: Any = 0) -> Any:
    x, y = np.asarray(x), np.asarray(y)
    if x.ndim != y.ndim or alternative not in ("two-sided", "less", "greater"):
        decline("samples of unequal ranks, or this `alternative`")
    u, v = [_lanes(w.astype(np.result_type(x, y, 0.0)), axis) for w in (x, y)]
    n = u.shape[-1]
    if n != v.shape[-1] or n < 2:
        raise ValueError("`x` and `y` must have the same length, of at least 2.")
    r = np.sum(_direction(u) * _direction(v), -1)
    r = np.where((np.abs(r) > 1) | (n == 2), np.sign(r), r)[()]
    t = r * np.sqrt(max(n - 2, 1) / ((1 - r) * (1 + r)))
    side = {"less": t, "greater": -t, "two-sided": -np.abs(t)}[alternative]
    p = sp("stdtr", max(n - 2.0, 1.0), side) * (2 if alternative == "two-sided" else 1)
    return PearsonRResult(r, np.where(n == 2, 1 + 0 * r, p).astype(r.dtype)[()])


def _cumulative(values: Any, weights: Any, at: Any) -> Any:
    """The share of the weight that lies at or below each point."""
    order = np.argsort(values)
    mass = np.ones(len(values)) if weights is None else np.asarray(weights, float)
    if len(mass) != len(values) or np.any(mass < 0) or not 0 < np.sum(mass) < np.inf:
        raise ValueError("Each value needs a weight that is not negative, with a positive sum.")
    below = np.cumulative_sum(mass[order], include_initial=True)
    return below[np.searchsorted(values[order], at, "right")] / below[-1]


@implements("scipy.stats.wasserstein_distance")
def wasserstein_distance(
    u_values: Any, v_values: Any, u_weights: Any = None, v_weights: Any = None
) -> Any:
    u, v = np.asarray(u_values, float), np.asarray(v_values, float)
    points = np.sort(np.concatenate([u, v]))
    gaps = _cumulative(u, u_weights, points[:-1]) - _cumulative(v, v_weights, points[:-1])
    return np.abs(gaps) @ np.diff(points)
