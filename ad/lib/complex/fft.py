"""`numpy.fft` and `scipy.fft`."""

from __future__ import annotations

import math
from typing import Any

import numpy as np

from ad.lib.complex.forms import as_written, form, has_imag
from ad.lib.convert import to_axes, to_axis, to_value
from ad.lib.declining import decline
from ad.lib.numpy.creation import extent
from ad.lib.numpy.reductions import result
from ad.lib.numpy.shapes import several
from ad.lib.numpy.statistics import inexact
from ad.ops import fourier
from ad.ops.effects import fit
from ad.trace.registry import implements, intrinsic
from ad.trace.values.complex import paired
from ad.trace.values.tracers import wrap


def _register(name: str, function: Any, for_scipy: Any = None) -> None:
    form(f"fft.{name} scipy.fft.{name}")(as_written)
    implements(f"numpy.fft.{name}")(function)
    implements(f"scipy.fft.{name}")(for_scipy or function)


def _prepared(a: Any, length: Any, axis: Any) -> Any:
    """`a` in floats, with `axis` last and cut or padded to `length`."""
    a = np.moveaxis(inexact(a), axis, -1)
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


def _fft(a: Any, n: Any, axis: Any, norm: Any, inverse: bool = False) -> Any:
    z = _prepared(a, n, axis) + 0j
    return _finished(_sums(z, inverse), z.shape[-1], axis, norm, inverse)


def _ifft(a: Any, n: Any, axis: Any, norm: Any) -> Any:
    return _fft(a, n, axis, norm, True)


def _rfft(a: Any, n: Any, axis: Any, norm: Any) -> Any:
    x = _prepared(a, n, axis)
    if has_imag(x):
        raise TypeError("rfft is not supported for complex input")
    return _finished(_from_real(x), x.shape[-1], axis, norm, False)


def _irfft(a: Any, n: Any, axis: Any, norm: Any) -> Any:
    n = 2 * (np.shape(a)[axis] - 1) if n is None else n
    z = _prepared(a, n // 2 + 1 if n > 0 else 0, axis) + 0j
    return _finished(_to_real(z, extent(n)), n, axis, norm, True)


def _one_axis(name: str, transform: Any) -> None:
    def for_numpy(a: Any, n: Any = None, axis: Any = -1, norm: Any = None, out: Any = None) -> Any:
        return result(transform(a, n, axis, norm), out)

    def for_scipy(
        x: Any,
        n: Any = None,
        axis: Any = -1,
        norm: Any = None,
        overwrite_x: bool = False,
        workers: Any = None,
    ) -> Any:
        return transform(x, n, axis, norm)

    _register(name, for_numpy, for_scipy)


def _several_axes(name: str, last: Any, others: Any, default: Any) -> None:
    def transform(a: Any, s: Any, axes: Any, norm: Any) -> Any:
        s = s if s is None else several(s)
        axes = range(-(np.ndim(a) if s is None else len(s)), 0) if axes is None else axes
        axes = tuple([to_axis(k, np.ndim(a)) for k in several(axes)])
        if len(set(axes)) < len(axes):
            decline("repeated axes")
        if s is not None and len(s) != len(axes):
            raise ValueError("Shape and axes have different lengths.")
        if not axes and last is others:
            return np.asarray(a)
        lengths = [None] * len(axes) if s is None else [_length(a, *pair) for pair in zip(s, axes)]
        a = a if last is _irfft else last(a, lengths[-1], axes[-1], norm)
        for n, axis in zip(lengths[:-1], axes[:-1]):
            a = others(a, n, axis, norm)
        return last(a, lengths[-1], axes[-1], norm) if last is _irfft else a

    def for_numpy(a: Any, s: Any = None, axes: Any = default, norm: Any = None) -> Any:
        return transform(a, s, axes, norm)

    def for_scipy(
        x: Any,
        s: Any = None,
        axes: Any = default,
        norm: Any = None,
        overwrite_x: bool = False,
        workers: Any = None,
    ) -> Any:
        return transform(x, s, axes, norm)

    _register(name, for_numpy, for_scipy)


def _length(a: Any, n: Any, axis: int) -> Any:
    return np.shape(a)[axis] if n is not None and n == -1 else n


for _name, _last, _others in (
    ("fft", _fft, _fft),
    ("ifft", _ifft, _ifft),
    ("rfft", _rfft, _fft),
    ("irfft", _irfft, _ifft),
):
    _one_axis(_name, _last)
    _several_axes(_name + "2", _last, _others, (-2, -1))
    _several_axes(_name + "n", _last, _others, None)


def fftfreq(n: Any, d: Any = 1.0) -> Any:
    k = np.arange(extent(n))
    return np.where(2 * k < n, k, k - n) * (1.0 / (n * d))


def rfftfreq(n: Any, d: Any = 1.0) -> Any:
    return np.arange(extent(n) // 2 + 1) * (1.0 / (n * d))


def _shift(direction: int) -> Any:
    def shifted(x: Any, axes: Any = None) -> Any:
        axes = to_axes(axes, np.ndim(x))
        return np.roll(x, tuple([direction * (np.shape(x)[k] // 2) for k in axes]), axes)

    return shifted


_register("fftfreq", fftfreq)
_register("rfftfreq", rfftfreq)
_register("fftshift", _shift(1))
_register("ifftshift", _shift(-1))
