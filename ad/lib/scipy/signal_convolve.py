"""`scipy.signal`'s convolutions and correlations."""

from __future__ import annotations

from typing import Any

import numpy as np

from ad.lib.numpy.convolve import convolved, mode_span
from ad.lib.numpy.creation import extent
from ad.lib.scipy.arguments import inexact, nonempty
from ad.trace.registry import implements
from ad.trace.values.specialise import static

_BOUNDARIES: dict[str, Any] = {
    "symm": "symmetric",
    "symmetric": "symmetric",
    "wrap": "wrap",
    "circular": "wrap",
}


def _operands(in1: Any, in2: Any) -> tuple[Any, Any]:
    a, v = nonempty(np.asarray(in1)), nonempty(np.asarray(in2))
    if a.ndim != v.ndim:
        raise ValueError("in1 and in2 should have the same dimensionality")
    dtype = inexact(a, v)
    return np.asarray(a, dtype), np.asarray(v, dtype)


def _require_nested(mode: str, excesses: list[Any]) -> None:
    """`excesses` are the differences between the lengths of the operands."""
    if mode == "valid" and min(excesses) < 0 < max(excesses):
        raise ValueError("For 'valid' mode, one must be at least as large as the other everywhere")


@implements("scipy.signal.convolve")
def convolve(in1: Any, in2: Any, mode: Any = "full", method: str = "auto") -> Any:
    a, v = _operands(in1, in2)
    if method not in ("auto", "direct", "fft"):
        raise ValueError("Acceptable method flags are 'auto', 'direct', or 'fft'.")
    _require_nested(mode, [n - m for n, m in zip(a.shape, v.shape)])
    if method == "fft" or a.dtype.kind == "c":
        return fftconvolve(a, v, mode)
    if a.ndim == 1 and mode != "same":
        return np.convolve(a, v, mode)
    return convolved(a, v, [mode_span(mode, n, m) for n, m in zip(a.shape, v.shape)])


@implements("scipy.signal.correlate")
def correlate(in1: Any, in2: Any, mode: str = "full", method: str = "auto") -> Any:
    return convolve(in1, np.flip(nonempty(np.asarray(in2))), mode, method)


@implements("scipy.signal.convolve2d")
def convolve2d(
    in1: Any, in2: Any, mode: str = "full", boundary: str = "fill", fillvalue: Any = 0
) -> Any:
    a, v = _operands(in1, in2)
    if a.ndim != 2:
        raise ValueError("convolve2d inputs must both be 2-D arrays")
    if boundary not in ("fill", "pad", *_BOUNDARIES):
        raise ValueError("Acceptable boundary flags are 'fill', 'wrap' and 'symm'.")
    if mode == "valid":
        return convolve(a, v, mode)
    widths = [(m - 1, m - 1) for m in v.shape]
    if boundary in _BOUNDARIES:
        padded = np.pad(a, widths, _BOUNDARIES[boundary])
    else:
        padded = np.pad(a, widths, constant_values=fillvalue)
    spans = [mode_span(mode, n, m) for n, m in zip(a.shape, v.shape)]
    return convolved(padded, v, [(at + m - 1, n) for (at, n), m in zip(spans, v.shape)])


@implements("scipy.signal.correlate2d")
def correlate2d(
    in1: Any, in2: Any, mode: str = "full", boundary: str = "fill", fillvalue: Any = 0
) -> Any:
    return np.flip(convolve2d(np.flip(in1), in2, mode, boundary, fillvalue)).copy()


@implements("scipy.signal.fftconvolve", "scipy.signal.oaconvolve")
def fftconvolve(in1: Any, in2: Any, mode: str = "full", axes: Any = None) -> Any:
    a, v = np.asarray(in1), np.asarray(in2)
    inexact(a, v)
    a, v = _operands(*[x if x.dtype.kind in "fc" else x.astype(float) for x in (a, v)])
    every, axes = tuple(range(a.ndim)), static(axes, "An axis")
    axes = every if axes is None else np.lib.array_utils.normalize_axis_tuple(axes, a.ndim)
    if not axes:
        raise ValueError("when provided, axes cannot be empty")
    lengths = [(a.shape[k], v.shape[k]) for k in axes]
    _require_nested(mode, [(n - m) * (min(n, m) > 1) for n, m in lengths])
    sizes = [_smooth_size(n + m - 1) for n, m in lengths]
    is_real = a.dtype.kind == "f"
    there, back = (np.fft.rfftn, np.fft.irfftn) if is_real else (np.fft.fftn, np.fft.ifftn)
    y = back(there(a, sizes, axes) * there(v, sizes, axes), sizes, axes)
    for k in every if mode == "same" else axes:
        centred = (y.shape[k] - a.shape[k]) // 2, a.shape[k]
        first, count = mode_span(mode, a.shape[k], v.shape[k]) if k in axes else centred
        y = np.moveaxis(np.moveaxis(y, k, 0)[first : first + count], 0, k)
    return y.copy()


def _smooth_size(n: Any) -> Any:
    """A length of at least `n` with only small factors, for which transforms are fast."""
    unit = 1
    while 16 * unit < n:
        unit *= 2
    return extent((n + unit - 1) // unit * unit)
