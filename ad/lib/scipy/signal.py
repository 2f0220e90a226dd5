"""`scipy.signal`: linear filters and smoothing."""

from __future__ import annotations

import importlib
from typing import Any

import numpy as np

from ad.lib.numpy.convolve import as_vectors
from ad.lib.scipy.ndimage import convolve1d, median_filter
from ad.trace.registry import implements, intrinsic
from ad.trace.values.specialise import static
from ad.trace.values.tracers import adopt


def _normalised(b: Any, a: Any) -> Any:
    """The coefficients of a filter at one length, with `a[0]` at one."""
    b, a = as_vectors(b, a)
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


@implements("scipy.signal.medfilt")
def medfilt(volume: Any, kernel_size: Any = None) -> Any:
    size = 3 if kernel_size is None else kernel_size
    if np.any(np.asarray(size) % 2 == 0):
        raise ValueError("Each element of kernel_size should be odd.")
    return median_filter(volume, size, mode="constant")


@intrinsic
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


@implements("scipy.signal.detrend")
def detrend(data: Any, axis: int = -1, type: str = "linear") -> Any:
    x = np.moveaxis(data - np.mean(data, axis, keepdims=True), axis, -1)
    if type in ("linear", "l") and x.shape[-1] > 1:
        t = (np.arange(x.shape[-1]) - (x.shape[-1] - 1) / 2).astype(x.dtype)
        x = x - t * np.sum(x * t, -1, keepdims=True) / (t @ t)
    return np.moveaxis(x, -1, axis)
