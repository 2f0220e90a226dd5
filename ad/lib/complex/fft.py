"""`numpy.fft` and `scipy.fft`."""

from __future__ import annotations

import math
from typing import Any

import numpy as np

from ad.lib.complex.elementwise import as_written, form, has_imag
from ad.lib.convert import to_axes, to_value
from ad.lib.numpy.creation import extent
from ad.ops import fourier
from ad.ops.effects import fit
from ad.trace.registry import implements, intrinsic
from ad.trace.values.complex import paired
from ad.trace.values.tracers import wrap


def transform(name: str) -> Any:
    form(f"fft.{name}")(as_written)
    return implements(f"numpy.fft.{name}", f"scipy.fft.{name}")


def _prepared(a: Any, length: Any, axis: Any) -> Any:
    """`a` in floats, with `axis` last and cut or padded to `length`."""
    a = np.moveaxis(np.asarray(a) * 1.0, axis, -1)
    if (a.shape[-1] if length is None else length) < 1:
        raise ValueError("Invalid number of FFT data points specified.")
    if length is None:
        return a
    padded, common = np.zeros((*a.shape[:-1], length), a.dtype), min(extent(length), a.shape[-1])
    padded[..., :common] = a[..., :common]
    return padded


def _finished(a: Any, length: Any, axis: Any, norm: Any, inverse: bool) -> Any:
    if norm not in (None, "backward", "ortho", "forward"):
        raise ValueError('Invalid norm value; should be "backward", "ortho" or "forward".')
    if norm == "ortho":
        a = a * (1 / math.sqrt(length))
    elif inverse != (norm == "forward"):
        a = a * (1 / length)
    return np.moveaxis(a, -1, axis)


@intrinsic
def _sums(z: Any, inverse: bool) -> Any:
    real = to_value(z.real)
    parts = fourier.fft(real, fit(to_value(z.imag), real.shape), real.shape[-1], inverse=inverse)
    return paired(*map(wrap, parts))


@intrinsic
def _from_real(x: Any) -> Any:
    value = to_value(x)
    return paired(*map(wrap, fourier.rfft(value, value.shape[-1])))


@intrinsic
def _to_real(z: Any, length: Any) -> Any:
    return wrap(fourier.irfft(to_value(z.real), to_value(z.imag), to_value(length)))


def _complete(name: str, inverse: bool) -> Any:
    @transform(name)
    def apply(a: Any, n: Any = None, axis: Any = -1, norm: Any = None) -> Any:
        z = _prepared(a, n, axis) + 0j
        return _finished(_sums(z, inverse), z.shape[-1], axis, norm, inverse)

    return apply


fft, ifft = _complete("fft", False), _complete("ifft", True)


@transform("rfft")
def rfft(a: Any, n: Any = None, axis: Any = -1, norm: Any = None) -> Any:
    x = _prepared(a, n, axis)
    if has_imag(x):
        raise TypeError("rfft is not supported for complex input")
    return _finished(_from_real(x), x.shape[-1], axis, norm, False)


@transform("irfft")
def irfft(a: Any, n: Any = None, axis: Any = -1, norm: Any = None) -> Any:
    n = 2 * (np.shape(a)[axis] - 1) if n is None else n
    z = _prepared(a, n // 2 + 1 if n > 0 else 0, axis) + 0j
    return _finished(_to_real(z, extent(n)), n, axis, norm, True)


def _several(name: str, last: Any, others: Any, default: Any) -> None:
    @transform(name)
    def apply(a: Any, s: Any = None, axes: Any = default, norm: Any = None) -> Any:
        axes = tuple(range(-len(s), 0)) if axes is None and s is not None else axes
        axes = to_axes(axes, np.ndim(a))
        lengths = (None,) * len(axes) if s is None else tuple(s)
        if len(lengths) != len(axes):
            raise ValueError("Shape and axes have different lengths.")
        a = a if last is irfft else last(a, lengths[-1], axes[-1], norm)
        for n, axis in zip(lengths[:-1], axes[:-1]):
            a = others(a, n, axis, norm)
        return last(a, lengths[-1], axes[-1], norm) if last is irfft else a


for _suffix, _default in (("2", (-2, -1)), ("n", None)):
    _several("fft" + _suffix, fft, fft, _default)
    _several("ifft" + _suffix, ifft, ifft, _default)
    _several("rfft" + _suffix, rfft, fft, _default)
    _several("irfft" + _suffix, irfft, ifft, _default)


@transform("fftfreq")
def fftfreq(n: Any, d: Any = 1.0) -> Any:
    k = np.arange(n)
    return np.where(2 * k < n, k, k - n) * (1.0 / (n * d))


@transform("rfftfreq")
def rfftfreq(n: Any, d: Any = 1.0) -> Any:
    return np.arange(n // 2 + 1) * (1.0 / (n * d))


def _shift(name: str, direction: int) -> None:
    @transform(name)
    def apply(x: Any, axes: Any = None) -> Any:
        for axis in to_axes(axes, np.ndim(x)):
            x = np.roll(x, direction * (np.shape(x)[axis] // 2), axis)
        return x


_shift("fftshift", 1)
_shift("ifftshift", -1)
