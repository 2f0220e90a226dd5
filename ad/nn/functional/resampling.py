"""Padding, interpolation and adaptive max pooling, an axis at a time."""

from __future__ import annotations

import functools
import math
from collections.abc import Sequence
from typing import Any

import numpy as np

from ad.nn.compiling import constant
from ad.nn.functional.spatial import PAD_MODES, adaptive_avg_pool, per_axis

#: The modes of `interpolate`, and the number of spatial axes if a mode needs one.
_MODES = {"nearest": 0, "nearest-exact": 0, "area": 0, "linear": 1, "bilinear": 2, "bicubic": 2}
_MODES["trilinear"] = 3


def pad(input: Any, pad: Sequence[int], mode: str = "constant", value: float | None = None) -> Any:
    """`pad` has the amounts before and after each axis, from the last. A negative one crops."""
    if len(pad) % 2 or len(pad) > 2 * input.ndim:
        raise ValueError(f"pad needs a pair for each of at most {input.ndim} axes")
    if mode != "constant" and mode not in PAD_MODES:
        raise ValueError(f"mode is one of {('constant', *PAD_MODES)}, not {mode!r}")
    if mode != "constant" and value:
        raise ValueError(f"padding in the mode {mode!r} takes no value")
    pairs = tuple((pad[k], pad[k + 1]) for k in range(len(pad) - 2, -1, -2))
    pairs = ((0, 0),) * (input.ndim - len(pairs)) + pairs
    for n, (before, after) in zip(input.shape, pairs):
        is_limited = mode in ("reflect", "circular")
        if n + before + after < 0 or (is_limited and max(before, after) > n - (mode == "reflect")):
            raise ValueError(f"an axis of length {n} cannot take the padding {before}, {after}")
    widths = tuple((max(before, 0), max(after, 0)) for before, after in pairs)
    if mode == "circular":  # PyTorch wraps what is left after cropping.
        return np.pad(_cropped(input, pairs), widths, "wrap")
    if mode == "constant":
        return _cropped(np.pad(input, widths, constant_values=0 if value is None else value), pairs)
    name: Any = PAD_MODES[mode]
    return _cropped(np.pad(input, widths, name), pairs)


def _cropped(x: Any, pairs: tuple[tuple[int, int], ...]) -> Any:
    return x[tuple(slice(max(-a, 0), n + min(b, 0)) for n, (a, b) in zip(x.shape, pairs))]


def _cubic_weights(t: Any) -> tuple[Any, ...]:
    """Keys' kernel with a = -0.75, at the four points around an offset `t`."""
    near = tuple((1.25 * d - 2.25) * d * d + 1 for d in (t, 1 - t))
    far = tuple(-0.75 * (d - 1) * (d - 2) ** 2 for d in (t + 1, 2 - t))
    return far[0], near[0], near[1], far[1]


def _resampled(x: Any, axis: int, size: int, step: Any, mode: str, align_corners: Any) -> Any:
    """`step` is the distance between new points, in old ones."""
    n, points = x.shape[axis], np.arange(size)
    if mode.startswith("nearest"):
        # PyTorch finds these in float32, which decides the points that fall on a boundary.
        sources = (points.astype(np.float32) + 0.5 * (mode != "nearest")) * np.float32(step)
        return np.take(x, np.minimum(sources.astype(np.int64), n - 1), axis)
    sources = (
        points * ((n - 1) / max(size - 1, 1)) if align_corners else (points + 0.5) * step - 0.5
    )
    sources = sources if mode == "bicubic" else np.maximum(sources, 0)
    below = np.floor(sources)
    t = (sources - below).astype(x.dtype).reshape((size,) + (1,) * (x.ndim - axis - 1))
    weights, first = (_cubic_weights(t), -1) if mode == "bicubic" else ((1 - t, t), 0)
    terms = tuple(
        weight * np.take(x, np.clip(below.astype(np.int64) + k, 0, n - 1), axis)
        for k, weight in enumerate(weights, first)
    )
    return sum(terms[1:], terms[0])


def interpolate(
    input: Any,
    size: int | Sequence[int] | None = None,
    scale_factor: float | Sequence[float] | None = None,
    mode: str = "nearest",
    align_corners: bool | None = None,
    recompute_scale_factor: bool | None = None,
) -> Any:
    """Resize the axes after the batch and the channels, to `size` or by `scale_factor`."""
    rank, old = input.ndim - 2, input.shape[2:]
    if mode not in _MODES:
        raise ValueError(f"mode is one of {tuple(_MODES)}, not {mode!r}")
    if rank < 1 or _MODES[mode] not in (0, rank):
        raise ValueError(f"the mode {mode!r} cannot take an input of shape {input.shape}")
    if align_corners is not None and not _MODES[mode]:
        raise ValueError(f"align_corners has no meaning in the mode {mode!r}")
    if (size is None) == (scale_factor is None):
        raise ValueError("give either size or scale_factor")
    if size is None:
        scales = constant(per_axis(scale_factor, rank, "scale_factor"))
        size = tuple(math.floor(n * scale) for n, scale in zip(old, scales))
    sizes = per_axis(size, rank, "size")
    if min(sizes) < 1:
        raise ValueError(f"the output would have the sizes {sizes}")
    if mode == "area":
        return adaptive_avg_pool(rank, input, sizes)
    if _MODES[mode] and input.dtype.kind != "f":
        raise TypeError(f"the mode {mode!r} takes floats, not {input.dtype}")
    for k in reversed(range(rank)):
        is_given = scale_factor is not None and not recompute_scale_factor
        step = 1 / scales[k] if is_given else old[k] / sizes[k]
        input = _resampled(input, k + 2, sizes[k], step, mode, align_corners)
    return input


def adaptive_max_pool(rank: int, input: Any, output_size: Any) -> Any:
    """An entry of None leaves its axis as it is. Of equal maxima the first has the derivative."""
    if input.ndim not in (rank + 1, rank + 2):
        raise ValueError(f"the input needs {rank + 1} or {rank + 2} axes, but has {input.ndim}")
    sizes = per_axis(output_size, rank, "output_size")
    for k in reversed(range(rank)):
        axis, bins = input.ndim - rank + k, sizes[k]
        if bins is None:
            continue
        if bins < 1:
            raise ValueError(f"output_size must be at least 1, not {bins}")
        n, number = input.shape[axis], np.arange(bins)[:, None]
        start, stop = number * n // bins, ((number + 1) * n + bins - 1) // bins
        width = n // bins + 2 * (n % bins != 0)
        windows = np.take(input, np.minimum(start + np.arange(width), stop - 1), axis)
        first = np.argmax(windows, axis + 1, keepdims=True)
        input = np.take_along_axis(windows, first, axis + 1).squeeze(axis + 1)
    return input


adaptive_max_pool1d, adaptive_max_pool2d, adaptive_max_pool3d = (
    functools.partial(adaptive_max_pool, rank) for rank in (1, 2, 3)
)
