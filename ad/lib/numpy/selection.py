"""Choosing among elements, by condition or by position."""

from __future__ import annotations

from typing import Any

import numpy as np

from ad.ir import BOOL, INT
from ad.lib.convert import (
    broadcast,
    broadcast_shape,
    broadcast_together,
    fresh,
    to_axes,
    to_axis,
    to_value,
)
from ad.lib.declining import decline
from ad.lib.numpy.creation import number_or_array
from ad.lib.numpy.indexing import mask_indices, without_extra_axes
from ad.lib.numpy.joining import along
from ad.lib.numpy.reductions import UNSET, convert, result, to_indices
from ad.lib.numpy.shapes import diagonal_view
from ad.lib.numpy.ufuncs import deliver, operand
from ad.ops import elementwise, indexing
from ad.ops.effects import checked_index
from ad.ops.sorting import lane_window
from ad.trace.context import current
from ad.trace.registry import implements, intrinsic
from ad.trace.values.tracers import is_weak, promoted, wrap


@implements("numpy.nonzero", "ndarray.nonzero")
@intrinsic
def nonzero(a: Any) -> Any:
    mask = convert(to_value(a), BOOL)
    if not mask.shape:
        raise ValueError("Calling nonzero on 0d arrays is not allowed.")
    return tuple(map(wrap, mask_indices(mask)))


@implements("numpy.where")
@intrinsic
def where(condition: Any, x: Any = None, y: Any = None, /) -> Any:
    if x is None and y is None:
        return nonzero(condition)
    if x is None or y is None:
        raise ValueError("either both or neither of x and y should be given")
    x, y = operand(x), operand(y)
    dtype = promoted(x, y)
    test = convert(to_value(condition), BOOL)
    # A Python int that the dtype does not hold wraps here, as NumPy's does.
    choices = (to_value(z, None if dtype.kind in "iu" else dtype) for z in (x, y))
    values = broadcast_together(test, *(elementwise.cast(z, dtype) for z in choices))
    chosen = indexing.broadcast_scalar(
        elementwise.select(*values), elementwise.common_shape(values)
    )
    return fresh(chosen) if _is_called_by_program() else wrap(chosen)


def _is_called_by_program() -> bool:
    """Our own overloads want a scalar where NumPy gives an array without axes."""
    frames = current().frames
    return not (frames and frames[-1].is_trusted)


def _within(bound: Any, dtype: Any, is_upper: bool) -> Any:
    """A Python int beyond the range of an integer dtype is no bound at all."""
    if type(bound) is not int or dtype.kind not in "iu":
        return bound
    limits = np.iinfo(dtype)
    if is_upper:
        return min(bound, int(limits.max)) if dtype.itemsize < 8 else bound
    return max(bound, int(limits.min)) if dtype.itemsize < 8 or dtype.kind == "u" else bound


@implements("ndarray.clip")
def clip_method(a: Any, min: Any = None, max: Any = None, out: Any = None, **options: Any) -> Any:
    low, high = _within(min, a.dtype, False), _within(max, a.dtype, True)
    if high is None:
        return (
            np.positive(a, out, **options)
            if low is None
            else np.maximum(a, low, out=out, **options)
        )
    if low is not None:
        if options.keys() - {"where"}:
            decline("the options of a ufunc")
        a = np.maximum(
            np.asarray(a, np.result_type(a, number_or_array(low), number_or_array(high))), low
        )
    return np.minimum(a, high, out=out, **options)


@implements("numpy.clip")
def clip(
    a: Any,
    a_min: Any = UNSET,
    a_max: Any = UNSET,
    out: Any = None,
    *,
    min: Any = None,
    max: Any = None,
    **options: Any,
) -> Any:
    if (a_min is UNSET) != (a_max is UNSET):
        raise TypeError("clip() needs both `a_min` and `a_max`, or neither")
    if a_min is UNSET:
        return np.asarray(a).clip(min, max, out, **options)
    if min is not None or max is not None:
        raise ValueError("`min` and `max` may not be given with `a_min` and `a_max`")
    return np.asarray(a).clip(a_min, a_max, out, **options)


@implements("numpy.diag")
def diag(v: Any, k: Any = 0) -> Any:
    v = np.asarray(v)
    if v.ndim == 2:
        return np.diagonal(v, k)
    if v.ndim != 1:
        raise ValueError("Input must be 1- or 2-d.")
    made = np.zeros((len(v) + abs(k),) * 2, v.dtype)
    diagonal_view(made, k)[:] = v
    return made


@implements("numpy.tril")
def tril(m: Any, k: Any = 0) -> Any:
    m = np.asarray(m)
    return np.where(np.tri(m.shape[-2:][0], m.shape[-1], k, bool), m, m.dtype.type(0))


@implements("numpy.triu")
def triu(m: Any, k: Any = 0) -> Any:
    m = np.asarray(m)
    return np.where(np.tri(m.shape[-2:][0], m.shape[-1], k - 1, bool), m.dtype.type(0), m)


@implements("numpy.diagflat")
def diagflat(v: Any, k: Any = 0) -> Any:
    return np.diag(np.ravel(v), k)


@implements("numpy.fill_diagonal")
def fill_diagonal(a: Any, val: Any, wrap: bool = False) -> None:
    if a.ndim < 2 or (a.ndim > 2 and min(a.shape) != max(a.shape)):
        raise ValueError("array must be 2-d, or have dimensions of equal length")
    val = np.asarray(val, a.dtype)
    if val.size == 0:
        return None
    if wrap and a.ndim == 2:
        return np.put(a, np.arange(0, a.size, a.shape[1] + 1), val)
    for _ in a.shape[1:]:
        a = diagonal_view(a, 0, 0, -1)
    a[:] = np.resize(val, a.shape) if np.ndim(val) else val


@implements("numpy.flatnonzero")
def flatnonzero(a: Any) -> Any:
    return np.nonzero(np.ravel(a))[0]


@implements("numpy.argwhere")
def argwhere(a: Any) -> Any:
    return np.stack(np.nonzero(a), 1) if np.ndim(a) else np.argwhere(np.ravel(a))[:, :0]


@implements("numpy.compress")
def compress(condition: Any, a: Any, axis: Any = None, out: Any = None) -> Any:
    if np.ndim(condition) != 1:
        raise ValueError("condition must be a 1-d array")
    return np.take(a, np.flatnonzero(condition), axis, out)


@implements("ndarray.compress")
def compress_method(a: Any, condition: Any, axis: Any = None, out: Any = None) -> Any:
    return np.compress(condition, a, axis, out)


@implements("numpy.extract")
def extract(condition: Any, arr: Any) -> Any:
    return np.compress(np.ravel(condition), arr)


@implements("numpy.trim_zeros")
def trim_zeros(filt: Any, trim: str = "fb", axis: Any = None) -> Any:
    if trim.lower() not in ("fb", "bf", "f", "b"):
        raise ValueError(f"unexpected character(s) in `trim`: {trim!r}")
    kept, parts = np.asarray(filt) != 0, []
    for k, n in enumerate(kept.shape):
        is_used = np.any(kept, tuple([j for j in range(kept.ndim) if j != k]))
        first = np.min(np.where(is_used, np.arange(n), n), initial=n)
        last = np.max(np.where(is_used, np.arange(n), -1), initial=-1) + 1
        part = slice(first if "f" in trim.lower() else 0, last if "b" in trim.lower() else n)
        parts.append(part if k in to_axes(axis, kept.ndim) else slice(None))
    return filt[parts[0]] if kept.ndim == 1 else filt[tuple(parts)] if parts else filt


def confined(indices: Any, size: Any, mode: str) -> Any:
    """Indices as `mode` says to read those that are out of range."""
    if mode not in ("raise", "wrap", "clip"):
        raise ValueError("clipmode must be one of 'clip', 'raise', or 'wrap'")
    indices = to_indices(indices)
    if mode == "raise":
        return indices
    return indices % np.int64(size) if mode == "wrap" else indices.clip(0, size - 1)


@implements("numpy.take", "ndarray.take")
def take(a: Any, indices: Any, axis: Any = None, out: Any = None, mode: str = "raise") -> Any:
    a, axis = (
        (np.ravel(a), 0) if axis is None else (np.atleast_1d(a), to_axis(axis, np.ndim(a) or 1))
    )
    return result(along(a, axis, confined(indices, a.shape[axis], mode)).copy(), out)


@implements("numpy.put", "ndarray.put")
def put(a: Any, ind: Any, v: Any, mode: str = "raise") -> None:
    places, v = np.ravel(confined(ind, a.size, mode)), np.asarray(v, a.dtype)
    if places.size and not a.size:
        raise IndexError("cannot replace elements of an empty array")
    if v.size:
        a.flat[places] = np.resize(v, places.shape)


@intrinsic
def _lane_view(a: Any, indices: Any, axis: Any) -> Any:
    index = to_value(indices)
    if index.dtype.kind not in "iu":
        raise IndexError("`indices` must be an integer array")
    if index.ndim != len(a.sizes):
        raise ValueError("`indices` and `arr` must have the same number of dimensions")
    axis = to_axis(axis, index.ndim)
    lanes = (*a.sizes[:axis], index.shape[axis], *a.sizes[axis + 1 :])
    try:
        shape = broadcast_shape(lanes, index.shape)
    except ValueError as error:
        raise IndexError(f"shape mismatch: indexing {error}") from None
    shape = tuple(m if n == 1 else n for n, m in zip(lanes, shape))
    index = checked_index(broadcast(elementwise.cast(index, INT), shape), a.sizes[axis])
    return a.view(lane_window(a.sizes, index, axis))


@implements("numpy.take_along_axis")
def take_along_axis(arr: Any, indices: Any, axis: Any = -1) -> Any:
    arr, axis = (np.ravel(arr), 0) if axis is None else (np.asarray(arr), axis)
    return _lane_view(arr, indices, axis).copy()


@implements("numpy.put_along_axis")
def put_along_axis(arr: Any, indices: Any, values: Any, axis: Any) -> None:
    lanes = _lane_view(arr.flat, indices, 0) if axis is None else _lane_view(arr, indices, axis)
    np.copyto(lanes, np.asarray(values, arr.dtype))


@implements("numpy.copyto")
@intrinsic
def copyto(dst: Any, src: Any, casting: Any = "same_kind", where: Any = True) -> None:
    src = operand(src)
    value = to_value(src, promoted(dst, src) if is_weak(src) else None)
    deliver(without_extra_axes(value, len(dst.sizes)), dst, where, casting)


def _values_for(a: Any, values: Any) -> Any:
    if isinstance(values, np.ndarray):
        return values.astype(a.dtype, casting="safe")
    return np.asarray(values, a.dtype)


@implements("numpy.putmask")
def putmask(a: Any, mask: Any, values: Any) -> None:
    values, mask = _values_for(a, values), np.reshape(mask, a.shape).astype(bool)
    if values.size:
        np.copyto(a, np.resize(values, a.shape) if values.ndim else values, where=mask)


@implements("numpy.place")
def place(arr: Any, mask: Any, vals: Any) -> None:
    places, vals = np.flatnonzero(np.reshape(mask, arr.shape)), _values_for(arr, vals)
    if len(places) and not vals.size:
        raise ValueError("Cannot insert from an empty array!")
    np.put(arr, places, vals)


@implements("numpy.select")
def select(condlist: Any, choicelist: Any, default: Any = 0) -> Any:
    if len(condlist) != len(choicelist) or not len(condlist):
        raise ValueError("list of cases must be same length as list of conditions, and not empty")
    choices = tuple(map(number_or_array, tuple(choicelist)))
    chosen = np.asarray(default).astype(np.result_type(*choices, number_or_array(default)))
    for condition, choice in tuple(zip(tuple(condlist), choices))[::-1]:
        if np.asarray(condition).dtype != bool:
            raise TypeError("invalid entry in condlist: should be boolean ndarray")
        chosen = np.where(condition, choice, chosen)
    return np.asarray(chosen)


@implements("numpy.choose", "ndarray.choose")
def choose(a: Any, choices: Any, out: Any = None, mode: str = "raise") -> Any:
    which = confined(to_indices(a, "safe"), len(choices), mode)
    if np.any((which < 0) | (which >= len(choices))):
        raise ValueError("invalid entry in choice array")
    options = tuple(choices)
    tests = tuple([which == k for k, _ in enumerate(options)])
    return result(np.select(tests, options, options[0])[()], out)


@implements("numpy.piecewise")
def piecewise(x: Any, condlist: Any, funclist: Any, *args: Any, **options: Any) -> Any:
    x = np.asarray(x)
    is_single = not isinstance(condlist, (list, tuple)) and np.ndim(condlist) <= min(x.ndim, 1)
    masks = (condlist,) if is_single else tuple(condlist)
    if len(funclist) == len(masks) + 1:
        masks += (~np.any(masks, 0),)
    if len(funclist) != len(masks):
        raise ValueError("with n conditions, either n or n + 1 functions are expected")
    flat, y = x.ravel(), np.zeros(x.size, x.dtype)
    for condition, piece in zip(masks, tuple(funclist)):
        mask = np.ravel(condition).astype(bool)
        if not callable(piece):
            y[mask] = piece
        elif mask.any():
            y[mask] = piece(flat[mask], *args, **options)
    return y.reshape(x.shape)
