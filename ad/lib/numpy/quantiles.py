"""Quantiles and histograms of samples."""

from __future__ import annotations

from typing import Any

import numpy as np

from ad.errors import TraceError
from ad.lib.convert import detached, to_axes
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


def _quantile(a: Any, q: Any, axis: Any, method: str, keepdims: bool, skip_nan: bool) -> Any:
    picks = method in ("lower", "higher", "nearest", "inverted_cdf", "closest_observation")
    a, q = np.asarray(a) if picks else inexact(a), number_or_array(q)
    dtype, q = a.dtype if picks else np.result_type(a, q), np.asarray(q, float)
    if not np.all((q >= 0) & (q <= 1)):
        raise ValueError("Quantiles must be in the range [0, 1]")
    lanes, kept = _lanes(a, axis)
    s = np.sort(lanes)
    n = np.sum(~np.isnan(s), -1, keepdims=True) if skip_nan else s.shape[-1]
    at = np.clip(_position(method, n, q.ravel()), 0, np.maximum(n - 1, 0))
    at = np.broadcast_to(at, (*s.shape[:-1], q.size))
    found = np.take_along_axis(s, at.astype(int), -1).astype(dtype)
    if not picks:
        above = np.take_along_axis(s, np.minimum(at.astype(int) + 1, np.maximum(n - 1, 0)), -1)
        part = (at - np.floor(at)).astype(dtype)
        blend = found + (above - found) * part
        found = np.where(np.isfinite(blend), blend, np.where(part == 0, found, found + above))
    if a.dtype.kind == "f" and not skip_nan:
        found = np.where(np.isnan(s[..., -1, None]), np.nan, found)
    return np.moveaxis(found, -1, 0).reshape(q.shape + (kept if keepdims else s.shape[:-1]))[()]


def _quantiles(prefix: str) -> None:
    skip_nan = bool(prefix)

    @implements(f"numpy.{prefix}quantile")
    def quantile(
        a: Any,
        q: Any,
        axis: Any = None,
        out: Any = None,
        overwrite_input: bool = False,
        method: str = "linear",
        keepdims: bool = False,
        *,
        weights: Any = None,
    ) -> Any:
        if weights is not None:
            raise TraceError("Weighted quantiles are not supported.", "Use `np.searchsorted`.")
        return result(_quantile(a, q, axis, method, keepdims, skip_nan), out)

    @implements(f"numpy.{prefix}percentile")
    def percentile(a: Any, q: Any, *args: Any, **options: Any) -> Any:
        return quantile(a, number_or_array(q) / 100, *args, **options)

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
        return quantile(a, 0.5, axis, out, keepdims=keepdims)


_quantiles("")
_quantiles("nan")


@implements("numpy.histogram_bin_edges")
def histogram_bin_edges(a: Any, bins: Any = 10, range: Any = None, weights: Any = None) -> Any:
    a = inexact(a)
    if isinstance(bins, str):
        bins = len(hosted_call(np.histogram_bin_edges, detached(a), bins, range)) - 1
    if np.ndim(bins):
        edges = np.asarray(bins)
        if edges.ndim != 1 or np.any(edges[:-1] > edges[1:]):
            raise ValueError("`bins` must be a vector that increases monotonically")
        return edges
    if range is not None:
        low, high = range
    elif a.size:
        low, high = a.min(), a.max()
    else:
        low, high = a.dtype.type(0), a.dtype.type(1)
    if bins < 1 or not (low <= high and np.isfinite(high - low)):
        raise ValueError("`bins` must be positive, and the range finite and increasing")
    margin = np.asarray(0.5 * (low == high), a.dtype)
    return np.linspace(low - margin, high + margin, bins + 1, dtype=a.dtype)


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
    if weights is not None and np.shape(weights) != np.shape(a):
        raise ValueError("weights should have the same shape as a.")
    edges = np.histogram_bin_edges(a, bins, range)
    mass = np.intp(1) if weights is None else np.ravel(weights)
    counts = np.zeros(len(edges), mass.dtype)
    np.add.at(counts, _bin_of(np.ravel(a), edges, isinstance(bins, str) or not np.ndim(bins)), mass)
    counts = counts[1:]
    return counts / np.diff(edges).astype(float) / counts.sum() if density else counts, edges
