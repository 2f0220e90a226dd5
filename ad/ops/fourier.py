"""Discrete Fourier sums over the last axis, without scaling, on real and imaginary parts."""

from __future__ import annotations

from typing import Any

import numpy as np

from ad.ir import MultiPrimitive, Op, Type, Value, as_size, constant
from ad.ops.elementwise import equal, select
from ad.ops.indexing import Linear, Samples, iota, reshape, zeros_like
from ad.ops.window import elements

AS_PRODUCT = 64  # Up to this length, a matrix product beats the call to a fast transform.


def _join(real: np.ndarray, imag: np.ndarray) -> np.ndarray:
    z = np.empty(real.shape, np.result_type(real, np.complex64))
    z.real, z.imag = real, imag
    return z


class _Fourier(Linear):
    """Its arguments are the parts, then the length of the signal."""

    def decompose(self, *args: Value, **attrs: Any) -> Any:
        *parts, length = args
        if length.const is None or not 0 < length.const <= AS_PRODUCT:
            return None
        *batch, width = parts[0].shape
        assert isinstance(width, int)
        terms = []
        for k, part in enumerate(parts):
            units = [np.eye(width) * (j == k) for j in range(len(parts))]
            rows = reshape(part, [elements(batch), width])
            terms.append(
                [
                    rows @ constant(m, part.dtype)
                    for m in self.evaluate(*units, length.const, **attrs)
                ]
            )
        sums = [sum(column[1:], column[0]) for column in zip(*terms)]
        return [reshape(x, [*batch, x.shape[1]]) for x in sums]

    def samples(self, rng: np.random.Generator) -> Samples:
        for n in (4, 5):
            yield lambda x, y, n=n: self.sample(x, y, n), list(rng.normal(size=(2, 2, n)))

    def sample(self, x: Value, y: Value, n: int) -> Any:
        spectrum = rfft(x, n)
        return [*fft(x, y, n, inverse=False), irfft(spectrum[1], spectrum[0], n)]


def _dense(cotangents: list[Any], op: Op) -> list[Value]:
    return [zeros_like(x) if g is None else g for g, x in zip(cotangents, op.results)]


def _multiplicity(like: Value, length: Value) -> Value:
    """How often each bin of half a spectrum occurs in the whole."""
    k = iota(like.shape, like.ndim - 1)
    return select(equal(k, 0) | equal(2 * k, length), constant(1, like.dtype), 2)


class _Complete(MultiPrimitive, _Fourier):
    arity = 2

    def infer(self, real: Value, imag: Value, length: Value, inverse: bool) -> list[Type]:
        return [Type(real.dtype, real.shape)] * 2

    def evaluate(self, real: Any, imag: Any, length: int, inverse: bool) -> Any:
        z = _join(real, imag)
        z = np.fft.ifft(z, norm="forward", out=z) if inverse else np.fft.fft(z, out=z)
        return z.real, z.imag

    def vjp(self, op: Op, cotangents: list[Any], active: list[bool]) -> list[Any]:
        return self(*_dense(cotangents, op), op.args[2], inverse=not op.attrs["inverse"])


class _FromReal(MultiPrimitive, _Fourier):
    def infer(self, x: Value, length: Value, bins: Value) -> list[Type]:
        return [Type(x.dtype, (*x.shape[:-1], as_size(bins)))] * 2

    def evaluate(self, x: np.ndarray, length: int, *bins: int) -> Any:
        z = np.fft.rfft(x)
        return z.real, z.imag

    def decompose(self, *args: Value, **attrs: Any) -> Any:
        return super().decompose(*args[:2])

    def vjp(self, op: Op, cotangents: list[Any], active: list[bool]) -> list[Any]:
        length = op.args[1]
        return [irfft(*(g / _multiplicity(g, length) for g in _dense(cotangents, op)), length)]


class _ToReal(_Fourier):
    arity = 2

    def infer(self, real: Value, imag: Value, length: Value) -> Type:
        return Type(real.dtype, (*real.shape[:-1], as_size(length)))

    def evaluate(self, real: Any, imag: Any, length: int) -> Any:
        return (np.fft.irfft(_join(real, imag), length, norm="forward"),)

    def vjp(self, op: Op, cotangents: list[Any], active: list[bool]) -> list[Any]:
        return [x * _multiplicity(x, op.args[2]) for x in rfft(cotangents[0], op.args[2])]


fft, irfft, rfft_p = _Complete("fft"), _ToReal("irfft"), _FromReal("rfft")


def rfft(x: Value, length: Any) -> list[Value]:
    return rfft_p(x, length, length // 2 + 1)
