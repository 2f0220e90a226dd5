"""`scipy.ndimage`: filters and resampling of images."""

from __future__ import annotations

import itertools
from typing import Any

import numpy as np

from ad.errors import TraceError
from ad.lib.scipy.signal_convolve import convolve_any_rank, extended
from ad.trace.registry import implements
from ad.trace.values.specialise import static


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


@implements("scipy.ndimage.median_filter")
def median_filter(input: Any, size: Any, *, mode: str = "reflect", cval: Any = 0.0) -> Any:
    ranked = _ranked(input, size, mode, cval)
    return ranked[..., ranked.shape[-1] // 2].copy()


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


def _ranked(input: Any, size: Any, mode: str, cval: Any) -> Any:
    """The neighbours of each element, in order along a new last axis."""
    x = np.asarray(input)
    sizes = tuple(size) if np.ndim(size) else (size,) * x.ndim
    padded = extended(x, [(m // 2, (m - 1) // 2) for m in sizes], mode, cval)
    windows = np.lib.stride_tricks.sliding_window_view(padded, sizes)
    return np.sort(windows.reshape(*x.shape, -1))
