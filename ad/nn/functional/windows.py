"""Convolution and pooling of batched tracers, with PyTorch's layouts and rules for sizes.

Settings have an entry per spatial axis. An entry of `padding` is an int or a pair (before, after).
"""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import Any

import numpy as np

from ad.ir import FLOAT, Shape, Size, Value, as_size, as_value, constant
from ad.nn.compiling import intrinsic
from ad.ops import convolution, pooling
from ad.ops.convolution import Ints
from ad.ops.effects import fit, require
from ad.ops.elementwise import cast, maximum, minimum, select
from ad.ops.indexing import broadcast_scalar, iota, read, spread
from ad.ops.reduction import reduce_sum
from ad.ops.window import Window
from ad.trace.values.specialise import static
from ad.trace.values.tracers import force, wrap

Pairs = tuple[tuple[int, int], ...]
#: Kernels mask the lanes of a row with 32-bit arithmetic.
_LONGEST = 2**31 - 1


def _floats(*arrays: Any) -> list[Value]:
    """The values of the arrays that are not None, in their common floating dtype."""
    values = [force(array).value for array in arrays if array is not None]
    dtype = np.result_type(*(value.dtype for value in values))
    return [cast(value, dtype if dtype.kind == "f" else FLOAT) for value in values]


def _setting(name: str, entries: Sequence[Any], x: Value, least: int = 1) -> Any:
    entries = static(tuple(entries), f"`{name}`")
    if len(entries) != x.ndim - 2:
        raise ValueError(f"{name} has {len(entries)} entries for a batched input of {x.ndim} axes")
    if any(np.min(entry) < least for entry in entries):
        raise ValueError(f"{name} must be at least {least}, not {entries}")
    if name == "padding":
        return tuple(tuple(np.broadcast_to(entry, 2).tolist()) for entry in entries)
    return tuple(map(int, entries))


def _steps(stride: Ints, padding: Pairs, dilation: Ints) -> dict[str, Ints]:
    return {"stride": stride, "padding": tuple(p for p, _ in padding), "dilation": dilation}


def _bad_length(size: int) -> Exception:
    if size < 1:
        return ValueError(f"the input is too small: a spatial axis would have length {size}")
    return ValueError(f"a spatial axis of length {size} is too long: the limit is {_LONGEST}")


def _length(size: Any) -> Size:
    """`size`, once it is checked to suit a spatial axis."""
    if isinstance(size := as_size(size), int):
        if not 0 < size <= _LONGEST:
            raise _bad_length(size)
        return size
    require((size > 0) & (size <= _LONGEST), _bad_length, size)
    return as_size(maximum(size, 0))


def _positions(
    x: Value, taps: Shape, stride: Ints, padding: Pairs, dilation: Ints, ceil_mode: bool = False
) -> list[Size]:
    """How many windows fit along each axis."""
    counts = []
    for n, k, step, (before, after), gap in zip(x.shape[2:], taps, stride, padding, dilation):
        last = (_length(n) + (before + after - 1 + ceil_mode * (step - 1)) - gap * (k - 1)) // step
        if ceil_mode:  # No window starts in the padding at the end.
            last = minimum(as_value(last), (n + (before - 1)) // step)
        counts.append(_length(last + 1))
    return counts


def _channels(found: int, expected: int) -> Exception:
    return ValueError(f"the weight is for an input of {expected} channels, but this has {found}")


def _bias_length(found: int, expected: int) -> Exception:
    return ValueError(f"the bias has {found} entries for {expected} output channels")


def _weight(w: Value, x: Value, groups: int) -> Value:
    """`w` with constant sizes, which kernels are specialised to."""
    if w.ndim != x.ndim:
        raise ValueError(
            f"a weight of {w.ndim} axes needs a batched input of as many, not {x.ndim}"
        )
    shape = [int(static(wrap(as_value(n)), "The shape of a weight")) for n in w.shape]
    if groups < 1 or shape[0] % groups or 0 in shape:
        raise ValueError(f"a weight of shape {tuple(shape)} cannot make {groups} groups")
    return fit(w, shape)


def _biased(y: Value, biases: Sequence[Value]) -> Any:
    for bias in biases:
        if bias.ndim != 1:
            raise ValueError(f"a bias has one axis, not {bias.ndim}")
        y = y + read(fit(bias, y.shape[1:2], _bias_length), Window.along([1], y.shape))
    return wrap(y)


@intrinsic
def convolve(
    x: Any, weight: Any, bias: Any, stride: Ints, padding: Any, dilation: Ints, groups: int
) -> Any:
    """`x` is (batch, channels, ...) and `weight` is (filters, channels / groups, ...)."""
    (x, w, *biases), groups = _floats(x, weight, bias), int(static(groups, "`groups`"))
    w = _weight(w, x, groups)
    x = fit(x, (x.shape[0], w.shape[1] * groups, *x.shape[2:]), _channels)
    stride, dilation = _setting("stride", stride, x), _setting("dilation", dilation, x)
    padding = _setting("padding", padding, x, 0)
    sizes = _positions(x, w.shape[2:], stride, padding, dilation)
    y = convolution.convolve(x, w, *sizes, **_steps(stride, padding, dilation), groups=groups)
    return _biased(y, biases)


@intrinsic
def convolve_transposed(
    x: Any,
    weight: Any,
    bias: Any,
    stride: Ints,
    padding: Any,
    output_padding: Ints,
    dilation: Ints,
    groups: int,
) -> Any:
    """`x` is (batch, channels, ...) and `weight` is (channels, filters / groups, ...)."""
    (x, w, *biases), groups = _floats(x, weight, bias), int(static(groups, "`groups`"))
    w = _weight(w, x, groups)
    x = fit(x, (x.shape[0], w.shape[0], *x.shape[2:]), _channels)
    stride, dilation = _setting("stride", stride, x), _setting("dilation", dilation, x)
    padding = _setting("padding", padding, x, 0)
    extras = _setting("output_padding", output_padding, x, 0)
    if any(extra >= max(step, gap) for extra, step, gap in zip(extras, stride, dilation)):
        raise ValueError("output_padding must be smaller than either stride or dilation")
    axes = zip(x.shape[2:], w.shape[2:], stride, padding, dilation, extras)
    sizes = [
        _length((_length(n) - 1) * step + (gap * (k - 1) + 1 + extra - sum(ends)))
        for n, k, step, ends, gap, extra in axes
    ]
    steps = _steps(stride, padding, dilation)
    return _biased(convolution.convolve_transposed(w, x, *sizes, **steps, groups=groups), biases)


def _window(x: Value, size: Ints, stride: Ints, padding: Any) -> tuple[Ints, Ints, Pairs]:
    size, padding = _setting("kernel_size", size, x), _setting("padding", padding, x, 0)
    if any(max(ends) > k // 2 for ends, k in zip(padding, size)):
        raise ValueError(f"padding must be at most half of the kernel size {size}")
    return size, _setting("stride", stride, x), padding


@intrinsic
def max_pool(
    x: Any, size: Ints, stride: Ints, padding: Any, dilation: Ints, ceil_mode: bool
) -> Any:
    (x,) = _floats(x)
    size, stride, padding = _window(x, size, stride, padding)
    dilation = _setting("dilation", dilation, x)
    sizes = _positions(x, size, stride, padding, dilation, bool(static(ceil_mode, "`ceil_mode`")))
    return wrap(pooling.max_pool(x, *sizes, size=size, **_steps(stride, padding, dilation))[0])


@intrinsic
def average_pool(
    x: Any, size: Ints, stride: Ints, padding: Any, ceil_mode: bool, count_include_pad: bool
) -> Any:
    (x,) = _floats(x)
    size, stride, padding = _window(x, size, stride, padding)
    ceil_mode, count_include_pad = map(bool, static((ceil_mode, count_include_pad), "This option"))
    dense = (1,) * len(size)
    sizes = _positions(x, size, stride, padding, dense, ceil_mode)
    channels = int(static(wrap(as_value(x.shape[1])), "The number of channels"))
    x = fit(x, (x.shape[0], channels, *x.shape[2:]))
    share = broadcast_scalar(constant(1 / math.prod(size), x.dtype), (channels, 1, *size))
    y = convolution.convolve(x, share, *sizes, **_steps(stride, padding, dense), groups=channels)
    for axis, (k, step, (before, after)) in enumerate(zip(size, stride, padding), 2):
        if ceil_mode or (before + after and not count_include_pad):
            start = iota(y.shape[axis : axis + 1]) * step - before
            low, high = (-before, after) if count_include_pad else (0, 0)
            count = minimum(start + k, x.shape[axis] + high) - maximum(start, low)
            y = y * read(k / cast(count, y.dtype), Window.along([axis], y.shape))
    return wrap(y)


def _average_bins(x: Value, axis: int, bins: int) -> Value:
    """Averages over ranges of one axis that are as even as can be, and may share an element."""
    n = _length(x.shape[axis])
    if bins == 1 or (isinstance(n, int) and n % bins == 0):
        length = as_size(n // bins)
        shape = (*x.shape[:axis], bins, *x.shape[axis + 1 :], length)
        steps = [list(row) for row in Window.along(range(x.ndim), shape).steps]
        steps[axis][axis], steps[axis][-1] = length if isinstance(length, int) else 0, 1
        parts = read(x, Window.of([0] * x.ndim, steps, shape))
        return reduce_sum(parts, [x.ndim]) / cast(as_value(length), x.dtype)
    shape = (as_size(n // bins + 2), *x.shape[:axis], bins, *x.shape[axis + 1 :])
    number = iota(shape[:1] + (bins,), 1)
    start, stop = number * n // bins, ((number + 1) * n + (bins - 1)) // bins
    index = start + iota(number.shape, 0)
    others = [r for r in range(1, len(shape)) if r != axis + 1]
    starts = [
        spread(minimum(index, n - 1), others, shape) if a == axis else 0 for a in range(x.ndim)
    ]
    axes = [None if a == axis else a + 1 for a in range(x.ndim)]
    parts = read(x, Window.along(axes, shape, starts))
    shares = parts * spread(1 / cast(stop - start, x.dtype), others, shape)
    return reduce_sum(select(spread(index < stop, others, shape), shares, 0), [0])


@intrinsic
def adaptive_average_pool(x: Any, output_size: Sequence[int | None]) -> Any:
    """An entry of None leaves its axis as it is."""
    (x,) = _floats(x)
    sizes = _setting("output_size", [1 if n is None else n for n in output_size], x)
    for axis in reversed(range(2, x.ndim)):
        if output_size[axis - 2] is not None:
            x = _average_bins(x, axis, sizes[axis - 2])
    return wrap(x)
