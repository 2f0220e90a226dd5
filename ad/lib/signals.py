"""Convolution, filtering and quadrature of sampled signals, and distances between points."""

from __future__ import annotations

from typing import Any

import numpy as np

from ad.errors import TraceError
from ad.lib.creation import extent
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


def _span(mode: str, n: Any, m: Any) -> tuple[Any, Any]:
    """The first position that `mode` keeps of a full convolution, and how many."""
    if mode not in ("full", "same", "valid"):
        raise ValueError("mode must be one of 'valid', 'same', or 'full'")
    if mode == "full":
        return 0, n + m - 1
    return ((m - 1) // 2, n) if mode == "same" else (min(n, m) - 1, abs(n - m) + 1)


def _convolved(a: Any, v: Any, spans: list[Any]) -> Any:
    """A part of the full convolution of arrays of equal rank. The smaller one slides."""
    return _slid(v, a, spans) if a.size < v.size else _slid(a, v, spans)


def _slid(a: Any, v: Any, spans: list[Any]) -> Any:
    padded = np.pad(a, [(m - 1, m - 1) for m in v.shape])
    windows = np.lib.stride_tricks.sliding_window_view(padded, v.shape)
    kept = windows[tuple([slice(first, first + count) for first, count in spans])]
    dtype = np.result_type(a, v)
    return np.sum(kept * np.flip(v).copy(), axis=tuple(range(-v.ndim, 0)), dtype=dtype)


def _vectors(a: Any, v: Any) -> tuple[Any, Any]:
    a, v = np.atleast_1d(a), np.atleast_1d(v)
    if a.ndim > 1 or v.ndim > 1:
        raise ValueError("object too deep for desired array")
    if a.size == 0 or v.size == 0:
        raise ValueError("the arguments cannot be empty")
    return a, v


@implements("numpy.convolve")
def convolve(a: Any, v: Any, mode: str = "full") -> Any:
    a, v = _vectors(a, v)
    n, m = len(a), len(v)
    return _convolved(
        a, v, [_span(mode, max(n, m), min(n, m)) if mode == "same" else _span(mode, n, m)]
    )


@implements("numpy.correlate")
def correlate(a: Any, v: Any, mode: Any = "valid") -> Any:
    a, v = _vectors(a, v)
    n, m = len(a), len(v)
    if mode != "same":
        return np.convolve(a, np.conj(v[::-1]), mode)
    first = (min(n, m) - int(n >= m)) // 2
    return np.convolve(a, np.conj(v[::-1]))[first : first + max(n, m)]


@implements("scipy.signal.convolve")
def convolve_any_rank(in1: Any, in2: Any, mode: str = "full", method: str = "auto") -> Any:
    a, v = np.asarray(in1), np.asarray(in2)
    if a.ndim != v.ndim:
        raise ValueError("in1 and in2 should have the same dimensionality")
    if method == "fft" or "c" in (a.dtype.kind, v.dtype.kind):
        return fftconvolve(a, v, mode)
    return _convolved(a, v, [_span(mode, n, m) for n, m in zip(a.shape, v.shape)])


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
    spans = [_span(mode, n, m) for n, m in zip(a.shape, v.shape)]
    return _convolved(padded, v, [(at + m - 1, n) for (at, n), m in zip(spans, v.shape)])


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
        first, count = _span(mode, a.shape[k], v.shape[k])
        y = np.moveaxis(np.moveaxis(y, k, 0)[first : first + count], 0, k)
    return y


def _smooth_size(n: Any) -> Any:
    """A length of at least `n` with only small factors, for which transforms are fast."""
    unit = 1
    while 16 * unit < n:
        unit *= 2
    return extent((n + unit - 1) // unit * unit)


def _normalised(b: Any, a: Any) -> Any:
    """The coefficients of a filter at one length, with `a[0]` at one."""
    b, a = _vectors(b, a)
    if a[0] == 0:
        raise ValueError("the leading coefficient of the denominator must not be zero")
    return [np.pad(c, (0, max(len(a), len(b)) - len(c))) / a[0] for c in (b, a)]


@implements("scipy.signal.lfilter")
def lfilter(b: Any, a: Any, x: Any, axis: int = -1, zi: Any = None) -> Any:
    """The transposed direct form II."""
    (b, a), x = _normalised(b, a), np.moveaxis(np.asarray(x), axis, 0)
    dtype = np.result_type(b, a, x, 0.0 if zi is None else np.asarray(zi), 0.0)
    n, tail = len(a), (1,) * (x.ndim - 1)
    b, a = [c.astype(dtype).reshape(n, *tail) for c in (b, a)]
    state, y = np.zeros((n, *x.shape[1:]), dtype), np.empty(x.shape, dtype)
    if zi is not None:
        state[:-1] = np.moveaxis(np.asarray(zi), axis, 0)
    for k, sample in enumerate(x):
        y[k] = out = state[0] + b[0].reshape(tail) * sample
        state[:-1] = state[1:] + b[1:] * sample - a[1:] * out
    y = np.moveaxis(y, 0, axis)
    return y if zi is None else (y, np.moveaxis(state[:-1], 0, axis))


@implements("scipy.signal.lfilter_zi")
def lfilter_zi(b: Any, a: Any) -> Any:
    """The state that a constant input of one leaves unchanged."""
    b, a = _normalised(b, a)
    return np.cumsum((b - a * (np.sum(b) / np.sum(a)))[:0:-1])[::-1]


@implements("scipy.signal.filtfilt")
def filtfilt(b: Any, a: Any, x: Any, axis: int = -1, *, padlen: Any = None) -> Any:
    x, state = np.moveaxis(np.asarray(x), axis, -1), lfilter_zi(b, a)
    n, edge = x.shape[-1], 3 * (len(state) + 1) if padlen is None else padlen
    if n <= edge:
        raise ValueError("The length of the input vector x must be greater than padlen")
    before, after = x[..., 1 : edge + 1][..., ::-1], x[..., n - edge - 1 : n - 1][..., ::-1]
    y = np.concatenate([2 * x[..., 0, None] - before, x, 2 * x[..., -1, None] - after], -1)
    for _ in (0, 1):
        y = lfilter(b, a, y, zi=state * y[..., 0, None])[0][..., ::-1]
    return np.moveaxis(y[..., edge : edge + n], -1, axis)


@implements("scipy.signal.hilbert")
def hilbert(x: Any, N: Any = None, axis: int = -1) -> Any:
    spectrum = np.fft.fft(np.moveaxis(np.asarray(x), axis, -1), N)
    k = np.arange(spectrum.shape[-1])
    weights = np.where(k == 0, 1, 1 + np.sign(len(k) - 2 * k)).astype(spectrum.real.dtype)
    return np.moveaxis(np.fft.ifft(spectrum * weights), -1, axis)


@implements("scipy.signal.sosfilt")
def sosfilt(sos: Any, x: Any, axis: int = -1) -> Any:
    sos = np.atleast_2d(sos)
    if sos.shape[1] != 6 or np.any(sos[:, 3] != 1):
        raise ValueError("sos must have shape (n_sections, 6), with ones in column 3")
    x = np.asarray(x, np.result_type(sos, np.asarray(x), 0.0))
    for section in sos:
        x = lfilter(section[:3], section[3:6], x, axis)
    return x


@implements("scipy.ndimage.convolve1d")
def convolve1d(
    input: Any, weights: Any, axis: int = -1, *, mode: str = "reflect", cval: Any = 0.0
) -> Any:
    x, m = np.moveaxis(np.asarray(input), axis, -1), len(weights)
    widths = [(0, 0)] * (x.ndim - 1) + [((m - 1) // 2, m // 2)]
    windows = np.lib.stride_tricks.sliding_window_view(extended(x, widths, mode, cval), m, axis=-1)
    return np.moveaxis(np.sum(windows * np.flip(weights), -1), -1, axis).astype(x.dtype)


@implements("scipy.ndimage.gaussian_filter1d")
def gaussian_filter1d(
    input: Any,
    sigma: Any,
    axis: int = -1,
    *,
    mode: str = "reflect",
    cval: Any = 0.0,
    truncate: Any = 4.0,
) -> Any:
    radius = int(truncate * float(sigma) + 0.5)
    weights = np.exp(-0.5 * (np.arange(-radius, radius + 1) / max(sigma, 1e-15)) ** 2)
    return convolve1d(input, weights / np.sum(weights), axis, mode=mode, cval=cval)


@implements("scipy.ndimage.gaussian_filter")
def gaussian_filter(input: Any, sigma: Any, **options: Any) -> Any:
    for axis in tuple(range(np.ndim(input))):
        input = gaussian_filter1d(input, sigma[axis] if np.ndim(sigma) else sigma, axis, **options)
    return input


def _samples(y: Any, x: Any, dx: Any, axis: int) -> tuple[Any, Any]:
    """The samples along the last axis, and the gaps between them."""
    y = np.moveaxis(np.asarray(y), axis, -1)
    if x is None:
        return y, np.full(y.shape[-1] - 1, dx, np.result_type(y, dx, 0.0))
    x = np.asarray(x) if np.ndim(x) == 1 else np.moveaxis(np.asarray(x), axis, -1)
    if x.shape[-1] != y.shape[-1]:
        raise ValueError("If given, length of x along axis must be the same as y.")
    return y, np.diff(x)


@implements("scipy.integrate.trapezoid")
def trapezoid(y: Any, x: Any = None, dx: Any = 1.0, axis: int = -1) -> Any:
    return np.trapezoid(y, x, dx, axis)


@implements("scipy.integrate.cumulative_trapezoid")
def cumulative_trapezoid(
    y: Any, x: Any = None, dx: Any = 1.0, axis: int = -1, initial: Any = None
) -> Any:
    if initial is not None and initial != 0:
        raise ValueError("`initial` must be `None` or `0`.")
    y, gaps = _samples(y, x, dx, axis)
    areas = gaps * (y[..., 1:] + y[..., :-1]) / 2
    return np.moveaxis(
        np.cumulative_sum(areas, axis=-1, include_initial=initial is not None), -1, axis
    )


@implements("scipy.integrate.simpson")
def simpson(y: Any, x: Any = None, *, dx: Any = 1.0, axis: int = -1) -> Any:
    """A parabola through each pair of intervals, and through the last three points for one over."""
    y, gaps = _samples(y, None if x is None else np.asarray(x, float), dx, axis)
    n = y.shape[-1]
    if n < 3:
        return np.sum(gaps * (y[..., 1:] + y[..., :-1]) / 2, axis=-1)
    starts = 2 * np.arange((n - 1) // 2)
    g, h = gaps[..., starts], gaps[..., starts + 1]
    weighted = (2 - h / g) * y[..., starts] + (g + h) ** 2 / (g * h) * y[..., starts + 1]
    total = np.sum((g + h) / 6 * (weighted + (2 - g / h) * y[..., starts + 2]), axis=-1)
    if n % 2:
        return total
    g, h = gaps[..., -2], gaps[..., -1]
    ends = ((2 * h + 3 * g) * y[..., -1] - h * h / g * y[..., -3]) / (g + h)
    return total + h / 6 * (ends + (h / g + 3) * y[..., -2])


def _distances(u: Any, v: Any, metric: str, p: Any) -> Any:
    u, v = np.asarray(u, float), np.asarray(v, float)
    if metric == "sqeuclidean":
        return np.sum((u - v) ** 2, axis=-1)
    if metric == "cosine":
        return 1 - np.sum(u * v, axis=-1) / np.sqrt(np.sum(u * u, axis=-1) * np.sum(v * v, axis=-1))
    orders = {"euclidean": 2, "cityblock": 1, "chebyshev": np.inf, "minkowski": p}
    if metric not in orders:
        raise TraceError(f"The metric {metric!r} is not supported.", "Write it out in NumPy.")
    return np.linalg.norm(u - v, orders[metric], axis=-1)


@implements("scipy.spatial.distance.cdist")
def cdist(XA: Any, XB: Any, metric: str = "euclidean", *, p: Any = 2) -> Any:
    a, b = np.asarray(XA), np.asarray(XB)
    if a.ndim != 2 or b.ndim != 2 or a.shape[1] != b.shape[1]:
        raise ValueError("XA and XB must be 2-dimensional, with the same number of columns")
    return _distances(a[:, None], b, metric, p)


@implements("scipy.spatial.distance.pdist")
def pdist(X: Any, metric: str = "euclidean", *, p: Any = 2) -> Any:
    points = np.asarray(X)
    if points.ndim != 2:
        raise ValueError("A 2-dimensional array must be passed.")
    i, j = np.triu_indices(len(points), 1)
    return _distances(points[i], points[j], metric, p)


@implements("scipy.spatial.distance.squareform")
def squareform(X: Any, *, checks: bool = True) -> Any:
    x = np.asarray(X)
    if x.ndim == 2:
        if checks and (np.any(x != x.T) or np.any(np.diagonal(x) != 0)):
            raise ValueError("A distance matrix must be symmetric, with a zero diagonal.")
        return x[np.triu_indices(len(x), 1)]
    n = int((2 * len(x)) ** 0.5) + 1
    square = np.zeros((n, n), x.dtype)
    square[np.triu_indices(n, 1)] = x
    return square + square.T


@implements("scipy.spatial.distance.euclidean")
def euclidean(u: Any, v: Any) -> Any:
    return float(np.linalg.norm(np.subtract(u, v)))
