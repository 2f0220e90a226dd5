"""Copies with elements repeated, shifted, added or removed."""

from __future__ import annotations

from typing import Any

import numpy as np

from ad.ir import as_value
from ad.lib.convert import fresh, to_array, to_axis, to_shape, to_size, to_value
from ad.lib.declining import decline
from ad.lib.numpy.creation import extent
from ad.lib.numpy.joining import along
from ad.lib.numpy.reductions import to_indices
from ad.lib.numpy.shapes import several
from ad.ops import indexing
from ad.ops.elementwise import maximum
from ad.ops.window import Window, elements
from ad.trace.control.iteration import items_of
from ad.trace.registry import dispatch, implements, intrinsic
from ad.trace.values.specialise import as_extent


def _flat_unless(a: Any, axis: Any) -> tuple[Any, int]:
    return (np.ravel(a), 0) if axis is None else (np.atleast_1d(a), to_axis(axis, np.ndim(a) or 1))


@implements("numpy.tile")
@intrinsic
def tile(A: Any, reps: Any) -> Any:
    x, counts = to_value(A), to_shape(reps)
    rank = max(x.ndim, len(counts))
    pairs = list(zip(*((1,) * (rank - len(s)) + s for s in (counts, x.shape))))
    x = indexing.reshape(x, [n for _, n in pairs])
    tiles = indexing.spread(x, range(0, 2 * rank, 2), [n for pair in pairs for n in pair])
    return fresh(indexing.reshape(tiles, list(map(elements, pairs))))


@intrinsic
def _repeat_evenly(a: Any, count: Any, axis: int) -> Any:
    x, times = to_value(a), to_size(count)
    before, n, after = x.shape[:axis], x.shape[axis], x.shape[axis + 1 :]
    copies = indexing.spread(x, [axis + 1], (*before, n, times, *after))
    return fresh(indexing.reshape(copies, (*before, elements((n, times)), *after)))


@implements("numpy.repeat", "ndarray.repeat")
def repeat(a: Any, repeats: Any, axis: Any = None) -> Any:
    a, axis = _flat_unless(a, axis)
    if not np.ndim(repeats):
        return _repeat_evenly(a, repeats, axis)
    counts = np.broadcast_to(to_indices(repeats, "safe"), a.shape[axis])
    if np.any(counts < 0):
        raise ValueError("repeats may not contain negative values.")
    # The source advances wherever a run ends.
    ends = np.zeros(np.sum(counts) + 1, np.intp)
    np.add.at(ends, np.cumsum(counts), 1)
    return np.take(a, np.cumsum(ends[:-1]), axis)


@implements("numpy.resize")
def resize(a: Any, new_shape: Any) -> Any:
    flat, made = np.ravel(a), np.zeros(new_shape, np.asarray(a).dtype)
    if flat.size:
        made[...] = flat[np.arange(made.size).reshape(made.shape) % flat.size]
    return made


@implements("numpy.roll")
@intrinsic
def roll(a: Any, shift: Any, axis: Any = None) -> Any:
    a = to_array(a)
    if axis is None:
        return roll(a.ravel(), shift, 0).reshape(a.shape)
    x, shifts, axes = a.value, several(shift), several(axis)
    for i, j in np.broadcast(range(len(shifts)), range(len(axes))):
        k = to_axis(axes[j], x.ndim)
        n = as_value(x.shape[k])
        moved = as_value(as_extent(shifts[i])) % maximum(n, 1)
        rolled = indexing.empty(x.shape, x.dtype)
        for source, target, size in ((n - moved, 0, moved), (0, moved, n - moved)):
            part = indexing.read(x, Window.part(x.shape, k, source, size))
            rolled = indexing.write(rolled, Window.part(x.shape, k, target, size), part)
        x = rolled
    return fresh(x)


def _places(obj: Any, size: Any) -> Any:
    if isinstance(obj, slice):
        return np.arange(size)[obj]
    places = np.asarray(obj)
    if places.dtype.kind == "f" and isinstance(obj, list):
        if places.size:
            raise IndexError("positions must be integers or booleans")
        return places.astype(np.intp)
    return np.flatnonzero(places) if places.dtype == bool else places


def _position(index: Any, size: Any, last: Any) -> Any:
    if np.any((index < -size) | (index > last)):
        raise IndexError(f"an index is out of bounds for an axis with size {size}")
    return np.where(index < 0, index + size, index)


@implements("numpy.delete")
def delete(arr: Any, obj: Any, axis: Any = None) -> Any:
    a, axis = _flat_unless(arr, axis)
    n = a.shape[axis]
    places = _places(obj, n)
    if not places.ndim:
        k = np.arange(n - 1)
        return np.take(a, k + (k >= _position(places, n, n - 1)), axis)
    kept = np.ones(n, bool)
    kept[places] = False
    return along(a, axis, kept)


@implements("numpy.insert")
def insert(arr: Any, obj: Any, values: Any, axis: Any = None) -> Any:
    a, axis = _flat_unless(arr, axis)
    n, new = a.shape[axis], np.array(values, a.dtype, ndmin=a.ndim)
    places = _position(_places(obj, n), n, n)
    if places.size == 1:
        new = new if places.ndim else np.moveaxis(new, 0, axis)
        count, at = new.shape[axis], places.item()
        made = np.empty((*a.shape[:axis], n + count, *a.shape[axis + 1 :]), a.dtype)
        along(made, axis, slice(None, at))[...] = along(a, axis, slice(None, at))
        along(made, axis, slice(at, at + count))[...] = new
        along(made, axis, slice(at + count, None))[...] = along(a, axis, slice(at, None))
        return made
    places[np.argsort(places, kind="stable")] += np.arange(len(places))
    made = np.empty((*a.shape[:axis], n + len(places), *a.shape[axis + 1 :]), a.dtype)
    is_old = np.ones(made.shape[axis], bool)
    is_old[places] = False
    made[(slice(None),) * axis + (places,)] = new
    made[(slice(None),) * axis + (is_old,)] = a
    return made


@intrinsic
def _pairs(x: Any, rank: int) -> Any:
    """One value for each end of each axis, from any of the forms that `np.pad` takes."""

    def spread(x: Any, count: int) -> tuple[Any, ...]:
        items = items_of(x) if x is not None and to_value(x).ndim else [x]
        if len(items) not in (1, count):
            raise ValueError("operands could not be broadcast together")
        return tuple(items * (count // len(items)))

    if x is None or to_value(x).ndim < 2:
        return (spread(x, 2),) * rank
    return tuple(spread(pair, 2) for pair in spread(x, rank))


def _continued(a: Any, k: Any, mode: str, is_odd: bool) -> Any:
    """The items at the positions `k` of a sequence that goes on past both ends of `a`."""
    n = len(a)
    if mode == "wrap":
        return a[k % n]
    period = max(2 * n - 2, 1) if mode == "reflect" else 2 * n
    phase = k % period
    is_back = phase >= n
    items = a[np.where(is_back, period - phase - (mode == "symmetric"), phase)]
    if not is_odd:
        return items
    shape = k.shape + (1,) * (a.ndim - 1)
    drift = (k // period).reshape(shape).astype(a.dtype) * 2 * (a[-1] - a[0])
    return np.where(is_back.reshape(shape), 2 * a[-1] - items, items) + drift


def _margin(a: Any, width: Any, end: int, mode: str, option: Any) -> Any:
    """What goes before (`end` is 0) or after (1) the rows of `a`."""
    if len(a) == 0 and width > 0:
        raise ValueError("can't extend an empty axis using modes other than 'constant' or 'empty'")
    if mode == "edge":
        return a[-end]
    if mode in ("wrap", "reflect", "symmetric"):
        return _continued(a, np.arange(width) + (len(a) if end else -width), mode, option == "odd")
    if mode == "linear_ramp":
        ramp = np.linspace(option, a[-end], width, endpoint=False, dtype=a.dtype)
        return ramp[::-1] if end else ramp
    near = a if option is None else a[-option:] if end else a[:option]
    found = getattr(np, mode[:3] if mode in ("maximum", "minimum") else mode)(near, 0)
    return np.round(found) if a.dtype.kind in "iu" else found


_OPTIONS = {
    "constant": ("constant_values", 0),
    "empty": ("", 0),
    "edge": ("", None),
    "wrap": ("", None),
    "linear_ramp": ("end_values", 0),
    **dict.fromkeys(("reflect", "symmetric"), ("reflect_type", "even")),
    **dict.fromkeys(("maximum", "minimum", "mean", "median"), ("stat_length", None)),
}


@implements("numpy.pad")
@intrinsic
def pad(array: Any, pad_width: Any, mode: Any = "constant", **options: Any) -> Any:
    if callable(mode):
        decline("a function for `mode`")
    if mode not in _OPTIONS or options.keys() - {_OPTIONS[mode][0]}:
        raise ValueError(f"mode {mode!r} is not supported with the arguments {list(options)}")
    a, option = to_array(array), options.get(*_OPTIONS[mode])
    if isinstance(pad_width, dict):
        by_axis = {to_axis(k, a.ndim): _pairs(x, 1)[0] for k, x in pad_width.items()}
        pad_width = tuple(by_axis.get(k, (0, 0)) for k in range(a.ndim))
    widths = [tuple(map(extent, pair)) for pair in _pairs(pad_width, a.ndim)]
    settings = [(option, option)] * a.ndim if isinstance(option, str) else _pairs(option, a.ndim)
    made = dispatch(np.empty, tuple(n + sum(pair) for n, pair in zip(a.shape, widths)), a.dtype)
    axes = range(a.ndim)
    starts, sizes = [to_size(pair[0]) for pair in widths], list(a.sizes)
    made.view(Window.along(axes, sizes, starts)).assign(a.value)
    for k in axes:
        inner = np.moveaxis(made.view(Window.along(axes, sizes, starts)), k, 0)
        for end, start in enumerate((0, as_value(starts[k]) + a.sizes[k])):
            starts[k], sizes[k] = start, to_size(widths[k][end])
            if sizes[k] != 0:
                fill = settings[k][end]
                if mode not in ("constant", "empty"):
                    fill = dispatch(_margin, inner, widths[k][end], end, mode, fill)
                np.moveaxis(made.view(Window.along(axes, sizes, starts)), k, 0)[...] = fill
        starts[k], sizes[k] = 0, made.sizes[k]
    return made
