"""`scipy.fft`'s cosine transforms. Its Fourier transforms are in `ad.lib.complex.fft`."""

from __future__ import annotations

from typing import Any

import numpy as np

from ad.errors import TraceError
from ad.trace.registry import implements
from ad.trace.values.specialise import static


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
