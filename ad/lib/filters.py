"""Filters and transforms of signals and images, in terms of convolution and the FFT."""

from __future__ import annotations

import importlib
import itertools
from typing import Any

import numpy as np

from ad.errors import TraceError
from ad.lib.signals import convolve1d, convolve2d, convolve_any_rank, extended
from ad.trace.registry import implements, native
from ad.trace.static import static
from ad.trace.values import adopt


@implements("scipy.ndimage.convolve")
def convolve(input: Any, weights: Any, *, mode: str = "reflect", cval: Any = 0.0) -> Any:
    x, widths = np.asarray(input), [((m - 1) // 2, m // 2) for m in np.shape(weights)]
    return convolve_any_rank(extended(x, widths, mode, cval), weights, "valid").astype(x.dtype)


@implements("scipy.ndimage.correlate")
def correlate(input: Any, weights: Any, **options: Any) -> Any:
    return np.flip(convolve(np.flip(input), weights, **options))


@implements("scipy.ndimage.correlate1d")
def correlate1d(input: Any, weights: Any, axis: int = -1, **options: Any) -> Any:
    return np.flip(convolve1d(np.flip(input, axis), weights, axis, **options), axis)


@implements("scipy.ndimage.uniform_filter1d")
def uniform_filter1d(input: Any, size: Any, axis: int = -1, **options: Any) -> Any:
    return correlate1d(input, np.full(size, 1 / size), axis, **options)


@implements("scipy.ndimage.uniform_filter")
def uniform_filter(input: Any, size: Any = 3, **options: Any) -> Any:
    for axis in tuple(range(np.ndim(input))):
        input = uniform_filter1d(input, size[axis] if np.ndim(size) else size, axis, **options)
    return input


@implements("scipy.ndimage.laplace")
def laplace(input: Any, **options: Any) -> Any:
    axes = tuple(range(np.ndim(input)))
    return sum([convolve1d(input, np.array([1, -2, 1]), axis, **options) for axis in axes])


def _edge_filter(name: str, smoothing: tuple[int, ...]) -> None:
    @implements(f"scipy.ndimage.{name}")
    def edges(input: Any, axis: int = -1, *, mode: str = "reflect", cval: Any = 0.0) -> Any:
        y = correlate1d(input, np.array([-1, 0, 1]), axis, mode=mode, cval=cval)
        for other in tuple(range(y.ndim)):
            if other != axis % y.ndim:
                y = correlate1d(y, np.array(smoothing), other, mode=mode, cval=cval)
        return y


_edge_filter("sobel", (1, 2, 1))
_edge_filter("prewitt", (1, 1, 1))


def _ranked(input: Any, size: Any, mode: str, cval: Any) -> Any:
    """The neighbours of each element, in order along a new last axis."""
    x = np.asarray(input)
    sizes = tuple(size) if np.ndim(size) else (size,) * x.ndim
    padded = extended(x, [(m // 2, (m - 1) // 2) for m in sizes], mode, cval)
    windows = np.lib.stride_tricks.sliding_window_view(padded, sizes)
    return np.sort(windows.reshape(*x.shape, -1))


@implements("scipy.ndimage.median_filter")
def median_filter(input: Any, size: Any, *, mode: str = "reflect", cval: Any = 0.0) -> Any:
    ranked = _ranked(input, size, mode, cval)
    return ranked[..., ranked.shape[-1] // 2].copy()


@implements("scipy.signal.medfilt")
def medfilt(volume: Any, kernel_size: Any = None) -> Any:
    size = 3 if kernel_size is None else kernel_size
    if np.any(np.asarray(size) % 2 == 0):
        raise ValueError("Each element of kernel_size should be odd.")
    return median_filter(volume, size, mode="constant")


@native
def _savgol_weights(*design: Any) -> Any:
    """SciPy's weights for the interior, and the matrix that fits a window at either end."""
    signal, (length, *rest) = importlib.import_module("scipy.signal"), static(design)
    ends = signal.savgol_filter(np.eye(length), length, *rest, axis=0)
    return adopt((signal.savgol_coeffs(length, *rest), ends))


@implements("scipy.signal.savgol_filter")
def savgol_filter(
    x: Any,
    window_length: Any,
    polyorder: Any,
    deriv: Any = 0,
    delta: Any = 1.0,
    axis: int = -1,
    mode: str = "interp",
    cval: Any = 0.0,
) -> Any:
    if mode not in ("mirror", "constant", "nearest", "interp", "wrap"):
        raise ValueError("mode must be 'mirror', 'constant', 'nearest', 'wrap' or 'interp'.")
    x = np.moveaxis(np.asarray(x), axis, -1)
    x = x if x.dtype == np.float32 else x.astype(float)
    weights, ends = _savgol_weights(window_length, polyorder, deriv)
    y = convolve1d(x, weights, mode="constant" if mode == "interp" else mode, cval=cval)
    if mode == "interp":
        n, m, half = x.shape[-1], len(ends), len(ends) // 2
        if m > n:
            raise ValueError("If mode is 'interp', window_length must not exceed the size of x.")
        y[..., :half] = x[..., :m] @ ends[:half].T
        y[..., n - half :] = x[..., n - m :] @ ends[m - half :].T
    return np.moveaxis((y / delta**deriv).astype(x.dtype), -1, axis)


@implements("scipy.ndimage.map_coordinates")
def map_coordinates(
    input: Any, coordinates: Any, *, order: Any = 3, mode: str = "constant", cval: Any = 0.0
) -> Any:
    if static(order) != 1 or mode not in ("constant", "nearest"):
        raise TraceError(
            "`map_coordinates` needs `order=1`, and the mode 'constant' or 'nearest'.",
            "Give those, or write the interpolation out in NumPy.",
        )
    image, ends, is_outside, total = np.asarray(input), [], False, 0.0
    for axis in tuple(range(image.ndim)):
        wanted, last = np.asarray(coordinates[axis], float), image.shape[axis] - 1
        at, is_outside = np.clip(wanted, 0, last), is_outside | (wanted < 0) | (wanted > last)
        low = at.astype(int)
        ends.append(((low, 1 - (at - low)), (np.minimum(low + 1, last), at - low)))
    for corner in itertools.product(*ends):
        term = image[tuple([index for index, _ in corner])]
        for _, weight in corner:
            term = term * weight
        total = total + term
    return np.where(is_outside & (mode == "constant"), cval, total).astype(image.dtype)


@implements("scipy.signal.correlate2d")
def correlate2d(in1: Any, in2: Any, mode: str = "full", *args: Any, **options: Any) -> Any:
    return np.flip(convolve2d(np.flip(in1), in2, mode, *args, **options))


@implements("scipy.signal.detrend")
def detrend(data: Any, axis: int = -1, type: str = "linear") -> Any:
    x = np.moveaxis(data - np.mean(data, axis, keepdims=True), axis, -1)
    if type in ("linear", "l") and x.shape[-1] > 1:
        t = (np.arange(x.shape[-1]) - (x.shape[-1] - 1) / 2).astype(x.dtype)
        x = x - t * np.sum(x * t, -1, keepdims=True) / (t @ t)
    return np.moveaxis(x, -1, axis)


def _cosine_factors(x: Any, type: Any, norm: Any) -> Any:
    """What turns the spectrum of `x`, padded to twice its length, into its cosine transform."""
    if static(type) != 2 or norm not in (None, "backward", "ortho"):
        raise TraceError("Only the cosine transform of type 2 is supported.", "Use an FFT.")
    k, n = np.arange(x.shape[-1]), x.shape[-1]
    scale = np.sqrt(np.where(k == 0, 1, 2) / n) if norm == "ortho" else 2.0
    return scale * np.exp(-0.5j * np.pi * k / n)


@implements("scipy.fft.dct")
def dct(x: Any, type: Any = 2, *, axis: int = -1, norm: Any = None) -> Any:
    x = np.moveaxis(np.asarray(x) * 1.0, axis, -1)
    y = np.fft.rfft(x, 2 * x.shape[-1])[..., :-1] * _cosine_factors(x, type, norm)
    return np.moveaxis(y.real.astype(x.dtype), -1, axis)


@implements("scipy.fft.idct")
def idct(x: Any, type: Any = 2, *, axis: int = -1, norm: Any = None) -> Any:
    x = np.moveaxis(np.asarray(x) * 1.0, axis, -1)
    y = 2 * np.fft.irfft(x / _cosine_factors(x, type, norm), 2 * x.shape[-1])
    return np.moveaxis(y[..., : x.shape[-1]].astype(x.dtype), -1, axis)
