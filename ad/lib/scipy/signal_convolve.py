"""`scipy.signal`'s convolutions and correlations, and the boundary modes that `ndimage` shares."""

from __future__ import annotations

from typing import Any

import numpy as np

from ad.lib.numpy.convolve import convolved, mode_span
from ad.lib.numpy.creation import extent
from ad.trace.registry import implements

_BOUNDARIES: dict[str, Any] = {
    "symm": "symmetric",
    "reflect": "symmetric",
    "nearest": "edge",
    "mirror": "reflect",
    "wrap": "wrap",
}


def extended(x: Any, widths: Any, boundary: str, value: Any) -> Any:
    """`x` padded as SciPy's name for a boundary says."""
    if boundary in ("fill", "constant"):
        return np.pad(x, widths, constant_values=value)
    return np.pad(x, widths, _BOUNDARIES[boundary])


@implements("scipy.signal.convolve")
def convolve_any_rank(in1: Any, in2: Any, mode: str = "full", method: str = "auto") -> Any:
    a, v = np.asarray(in1), np.asarray(in2)
    if a.ndim != v.ndim:
        raise ValueError("in1 and in2 should have the same dimensionality")
    if method == "fft" or "c" in (a.dtype.kind, v.dtype.kind):
        return fftconvolve(a, v, mode)
    return convolved(a, v, [mode_span(mode, n, m) for n, m in zip(a.shape, v.shape)])


@implements("scipy.signal.correlate")
def correlate_any_rank(in1: Any, in2: Any, mode: str = "full", method: str = "auto") -> Any:
    return convolve_any_rank(in1, np.flip(in2), mode, method)


@implements("scipy.signal.convolve2d")
def convolve2d(
    in1: Any, in2: Any, mode: str = "full", boundary: str = "fill", fillvalue: Any = 0
) -> Any:
    a, v = np.asarray(in1), np.asarray(in2)
    if a.ndim != 2 or v.ndim != 2:
        raise ValueError("convolve2d inputs must both be 2-D arrays")
    padded = extended(a, [(m - 1, m - 1) for m in v.shape], boundary, fillvalue)
    spans = [mode_span(mode, n, m) for n, m in zip(a.shape, v.shape)]
    return convolved(padded, v, [(at + m - 1, n) for (at, n), m in zip(spans, v.shape)])


@implements("scipy.signal.correlate2d")
def correlate2d(in1: Any, in2: Any, mode: str = "full", *args: Any, **options: Any) -> Any:
    return np.flip(convolve2d(np.flip(in1), in2, mode, *args, **options))


@implements("scipy.signal.fftconvolve", "scipy.signal.oaconvolve")
def fftconvolve(in1: Any, in2: Any, mode: str = "full", axes: Any = None) -> Any:
    a, v = np.asarray(in1), np.asarray(in2)
    if a.ndim != v.ndim:
        raise ValueError("in1 and in2 should have the same dimensionality")
    axes = tuple(range(a.ndim)) if axes is None else (axes,) if np.ndim(axes) == 0 else tuple(axes)
    sizes = [_smooth_size(a.shape[k] + v.shape[k] - 1) for k in axes]
    is_real = "c" not in (a.dtype.kind, v.dtype.kind)
    there, back = (np.fft.rfftn, np.fft.irfftn) if is_real else (np.fft.fftn, np.fft.ifftn)
    y = back(there(a, sizes, axes) * there(v, sizes, axes), sizes, axes)
    for k in axes:
        first, count = mode_span(mode, a.shape[k], v.shape[k])
        y = np.moveaxis(np.moveaxis(y, k, 0)[first : first + count], 0, k)
    return y


def _smooth_size(n: Any) -> Any:
    """A length of at least `n` with only small factors, for which transforms are fast."""
    unit = 1
    while 16 * unit < n:
        unit *= 2
    return extent((n + unit - 1) // unit * unit)
