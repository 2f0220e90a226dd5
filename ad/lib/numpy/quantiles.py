"""Quantiles and histograms of samples."""

from __future__ import annotations

from typing import Any

import numpy as np

from ad.lib.convert import detached, to_axes
from ad.lib.declining import decline
from ad.lib.hosted import hosted_call
from ad.lib.numpy.creation import number_or_array
from ad.lib.numpy.reductions import count_of, result
from ad.lib.numpy.statistics import inexact
from ad.trace.registry import implements, intrinsic

#: The plotting positions of Hyndman and Fan (1996), "Sample quantiles in statistical packages".
_POSITIONS = {
    "interpolated_inverted_cdf": (0, 1),
    "hazen": (1 / 2, 1 / 2),
    "weibull": (0, 0),
    "median_unbiased": (1 / 3, 1 / 3),
    "normal_unbiased": (3 / 8, 3 / 8),
}
_PICKING = "lower", "higher", "nearest", "inverted_cdf", "closest_observation"


def _position(method: str, n: Any, q: Any) -> Any:
    """Where the quantile lies among `n` sorted values, counted from 0."""
    at = (n - 1) * q
    if method in _POSITIONS:
        alpha, beta = _POSITIONS[method]
        return n * q + (alpha + q * (1 - alpha - beta)) - 1
    if method == "linear":
        return at
    if method in ("lower", "higher", "nearest"):
        return (np.floor if method == "lower" else np.ceil if method == "higher" else np.rint)(at)
    if method == "midpoint":
        return (np.floor(at) + np.ceil(at)) / 2
    if method == "inverted_cdf":
        return np.ceil(n * q - 1)
    if method == "averaged_inverted_cdf":
        return (np.ceil(n * q - 1) + np.floor(n * q)) / 2
    if method == "closest_observation":
        return np.rint(n * q) - 1
    raise ValueError(f"{method!r} is not a valid method")


@intrinsic
def _lanes(a: Any, axis: Any) -> Any:
    """`a` with the reduced axes merged into a last one, and the shape that `keepdims` gives."""
    axes = to_axes(axis, a.ndim)
    kept = [k for k in range(a.ndim) if k not in axes]
    lanes = a.transpose(*kept, *axes).reshape(*(a.shape[k] for k in kept), count_of(a, axis))
    return lanes, tuple(1 if k in axes else n for k, n in enumerate(a.shape))


def _sorted_lanes(a: Any, axis: Any, skip_nan: bool) -> tuple[Any, Any, Any]:
    """The samples in order along a last axis, how many count, and the shape for `keepdims`."""
    lanes, kept = _lanes(a, axis)
    s = np.sort(lanes)
    if skip_nan and s.dtype.kind == "f" and s.shape[-1] == 0:
        s = np.full((*s.shape[:-1], 1), np.nan, s.dtype)
    return s, np.sum(~np.isnan(s), -1, keepdims=True) if skip_nan else s.shape[-1], kept


def _picked(s: Any, n: Any, at: Any) -> Any:
    """The samples at the whole positions `at`, or NaN from a lane where one counts."""
    at = np.clip(at, 0, np.maximum(n - 1, 0)).astype(int)
    found = np.take_along_axis(s, np.broadcast_to(at, (*s.shape[:-1], np.shape(at)[-1])), -1)
    if s.dtype.kind != "f" or np.ndim(n):
        return found
    return np.where(np.isnan(s[..., -1, None]), np.nan, found)


def _quantile(a: Any, q: Any, axis: Any, method: str, keepdims: bool, skip_nan: bool) -> Any:
    a, is_weak = np.asarray(a), type(q) in (int, float)
    q = np.asarray(q)
    if not np.all((q >= 0) & (q <= 1)):
        raise ValueError("Quantiles must be in the range [0, 1]")
    if a.dtype.kind == "b":
        decline("booleans")
    if skip_nan and q.ndim > 1 and axis is not None:
        decline("a matrix of quantiles along an axis")
    s, n, kept = _sorted_lanes(a, axis, skip_nan)
    at = _position(method, np.asarray(n, np.result_type(q, 1.0)), q.ravel())
    found = _picked(s, n, np.floor(at))
    if method not in _PICKING and (method != "linear" or q.dtype.kind == "f"):
        dtype = np.result_type(a, 1.0 if is_weak else at)
        above, part = _picked(s, n, np.floor(at) + 1), (at - np.floor(at)).astype(dtype)
        gap = (above - found).astype(dtype)
        found = np.where(part < 0.5, found + gap * part, above - gap * (1 - part))
    found = np.moveaxis(found, -1, 0)
    return found.reshape(q.shape + kept) if keepdims else found.reshape(q.shape + s.shape[:-1])[()]


def _quantiles(prefix: str) -> None:
    skip_nan = bool(prefix)

    def define(name: str, whole: int) -> None:
        @implements(f"numpy.{prefix}{name}")
        def quantile(
            a: Any,
            q: Any,
            axis: Any = None,
            out: Any = None,
            overwrite_input: bool = False,
            method: str = "linear",
            keepdims: bool = False,
        ) -> Any:
            q = q if whole == 1 else number_or_array(q) / whole
            return result(_quantile(a, q, axis, method, keepdims, skip_nan), out)

    define("quantile", 1)
    define("percentile", 100)

    @implements(f"numpy.{prefix}median")
    def median(
        a: Any,
        axis: Any = None,
        out: Any = None,
        overwrite_input: bool = False,
        keepdims: bool = False,
    ) -> Any:
        if count_of(a, axis) == 0:
            return result(np.mean(a, axis, keepdims=keepdims), out)
        s, n, kept = _sorted_lanes(inexact(a), axis, skip_nan)
        low, high = [_picked(s, n, np.atleast_1d(k))[..., 0] for k in ((n - 1) // 2, n // 2)]
        middle = np.where(np.reshape(n, np.shape(n)[:-1]) % 2 == 1, low, (low + high) / 2)
        return result(np.asarray(middle).reshape(kept) if keepdims else middle, out)


_quantiles("")
_quantiles("nan")


@implements("numpy.histogram_bin_edges")
def histogram_bin_edges(a: Any, bins: Any = 10, range: Any = None, weights: Any = None) -> Any:
    a = np.asarray(a)
    if weights is not None and np.shape(weights) != a.shape:
        raise ValueError("weights should have the same shape as a.")
    if isinstance(bins, str):
        if weights is not None:
            raise TypeError("The number of bins cannot be estimated for weighted data")
        bins = len(_estimated_edges(detached(a), bins, range)) - 1
    if np.ndim(bins):
        edges = np.asarray(bins)
        if edges.ndim != 1 or np.any(edges[:-1] > edges[1:]):
            raise ValueError("`bins` must be a vector that increases monotonically")
        return edges
    if range is not None:
        low, high = range
    else:
        a = inexact(a)
        low, high = (a.min(), a.max()) if a.size else (a.dtype.type(0), a.dtype.type(1))
    if bins < 1 or not (low <= high and np.isfinite(low) and np.isfinite(high)):
        raise ValueError("`bins` must be positive, and the range finite and increasing")
    margin, dtype = 0.5 * bool(low == high), np.result_type(np.result_type(low, high, a), 0.0)
    edges = np.linspace(low - margin, high + margin, bins + 1, dtype=dtype)
    if np.any(edges[:-1] >= edges[1:]):
        raise ValueError("Too many bins for data range.")
    return edges


@intrinsic
def _estimated_edges(a: Any, method: str, range: Any) -> Any:
    if (edges := hosted_call(np.histogram_bin_edges, a, method, range)) is None:
        decline(f"`bins={method!r}`")
    return edges


def _bin_of(x: Any, edges: Any, is_even: bool) -> Any:
    """The bin of each value, counted from 1; those outside get 0."""
    count, inside = len(edges) - 1, (x >= edges[0]) & (x <= edges[-1])
    if not is_even:
        return np.where(inside, np.minimum(np.searchsorted(edges, x, "right"), count), 0)
    guess = np.where(inside, (x - edges[0]) * (count / (edges[-1] - edges[0])), 0).astype(int)
    guess = np.minimum(guess, count - 1)
    return np.where(
        inside, np.minimum(guess + (x >= edges[guess]) + (x >= edges[guess + 1]), count), 0
    )


@implements("numpy.histogram")
def histogram(
    a: Any, bins: Any = 10, range: Any = None, density: Any = None, weights: Any = None
) -> Any:
    edges = np.histogram_bin_edges(a, bins, range, weights)
    mass = np.intp(1) if weights is None else np.ravel(weights)
    counts = np.zeros(len(edges), mass.dtype)
    np.add.at(counts, _bin_of(np.ravel(a), edges, isinstance(bins, str) or not np.ndim(bins)), mass)
    counts = counts[1:]
    return counts / np.diff(edges).astype(float) / counts.sum() if density else counts, edges
