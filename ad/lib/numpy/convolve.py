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


def _slid(a: Any, v: Any, spans: list[Any]) -> Any:
    padded = np.pad(a, [(m - 1, m - 1) for m in v.shape])
    windows = np.lib.stride_tricks.sliding_window_view(padded, v.shape)
    kept = windows[tuple([slice(first, first + count) for first, count in spans])]
    dtype = np.result_type(a, v)
    return np.sum(kept * np.flip(v).copy(), axis=tuple(range(-v.ndim, 0)), dtype=dtype)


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
    return convolved(
        a, v, [mode_span(mode, max(n, m), min(n, m)) if mode == "same" else mode_span(mode, n, m)]
    )


@implements("numpy.correlate")
def correlate(a: Any, v: Any, mode: Any = "valid") -> Any:
    a, v = as_vectors(a, v)
    n, m = len(a), len(v)
    if mode != "same":
        return np.convolve(a, np.conj(v[::-1]), mode)
    first = (min(n, m) - int(n >= m)) // 2
    return np.convolve(a, np.conj(v[::-1]))[first : first + max(n, m)]
