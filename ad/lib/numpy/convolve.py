"""`numpy.convolve` and `numpy.correlate`, and the sliding sum that SciPy's filters share."""

from __future__ import annotations

from typing import Any

import numpy as np

from ad.trace.registry import implements


def mode_span(mode: str, n: Any, m: Any) -> tuple[Any, Any]:
    """The first position that `mode` keeps of a full convolution, and how many."""
    if mode not in ("full", "same", "valid"):
        raise ValueError("mode must be one of 'valid', 'same', or 'full'")
    if mode == "full":
        return 0, n + m - 1
    return ((m - 1) // 2, n) if mode == "same" else (min(n, m) - 1, abs(n - m) + 1)


def convolved(a: Any, v: Any, spans: list[Any]) -> Any:
    """A part of the full convolution of arrays of equal rank. The smaller one slides."""
    return _slid(v, a, spans) if a.size < v.size else _slid(a, v, spans)


def _windows(a: Any, shape: Any, spans: list[Any]) -> Any:
    padded = np.pad(a, [(m - 1, m - 1) for m in shape])
    windows = np.lib.stride_tricks.sliding_window_view(padded, shape)
    return windows[tuple([slice(first, first + count) for first, count in spans])]


def _slid(a: Any, v: Any, spans: list[Any]) -> Any:
    axes, dtype = tuple(range(-v.ndim, 0)), np.result_type(a, v)
    return np.sum(_windows(a, v.shape, spans) * np.flip(v).copy(), axes, dtype)


def _is_finite(x: Any) -> Any:
    return x.dtype.kind != "f" or np.all(np.isfinite(x))


def _overlaps(a: Any, v: Any, mode: str, span: Any) -> Any:
    """A part of the convolution of vectors, where an inf or NaN does not meet the padding."""
    dtype = np.result_type(a, v)
    a, v = np.asarray(a, dtype), np.asarray(v, dtype)
    if len(v) > len(a):
        a, v = v, a
    if mode == "valid" or _is_finite(v):
        return _slid(a, v, [span])
    is_inside = _windows(np.ones(len(a), bool), v.shape, [span])
    terms = _windows(a, v.shape, [span]) * v[::-1]
    return np.sum(np.where(is_inside, terms, dtype.type(0)), -1, dtype)


def as_vectors(a: Any, v: Any) -> tuple[Any, Any]:
    a, v = np.atleast_1d(a), np.atleast_1d(v)
    if a.ndim > 1 or v.ndim > 1:
        raise ValueError("object too deep for desired array")
    if a.size == 0 or v.size == 0:
        raise ValueError("the arguments cannot be empty")
    return a, v


@implements("numpy.convolve")
def convolve(a: Any, v: Any, mode: str = "full") -> Any:
    a, v = as_vectors(a, v)
    n, m = len(a), len(v)
    return _overlaps(a, v, mode, mode_span(mode, max(n, m), min(n, m)))


@implements("numpy.correlate")
def correlate(a: Any, v: Any, mode: Any = "valid") -> Any:
    a, v = as_vectors(a, v)
    n, m = len(a), len(v)
    v = np.conj(v[::-1]) if np.iscomplexobj(v) else v[::-1]
    if mode != "same":
        return np.convolve(a, v, mode)
    first = (min(n, m) - int(n >= m)) // 2
    return np.convolve(a, v)[first : first + max(n, m)]
