"""NumPy's indexing: integers, slices, new axes, index arrays and masks, read and written."""

from __future__ import annotations

from typing import Any

from ad.ir import BOOL, INT, Shape, Size, Value, as_size, as_value
from ad.lib.convert import broadcast, broadcast_shape, fitted, to_value
from ad.ops import indexing
from ad.ops.bounds import at_most
from ad.ops.effects import checked_index, fit
from ad.ops.elementwise import cast, maximum, minimum, select
from ad.ops.sorting import true_positions
from ad.ops.window import Window, elements
from ad.trace.registry import intrinsic
from ad.trace.values.specialise import as_extent, as_index, keep_integers, static
from ad.trace.values.tracers import Array, Scalar, Tracer, force, is_number, wrap


class Flat(Array):
    """`x.flat`: writes go through to `x`, whatever its layout, but a slice is a copy."""


@intrinsic
def slice_bounds(part: slice, length: Size) -> tuple[Size, int, Size]:
    """The first index, the step and the number of items, clamped as Python does."""
    step = 1 if part.step is None else int(static(part.step, "The step of a slice"))
    if step == 0:
        raise ValueError("slice step cannot be zero")
    first, last = force(part.start), force(part.stop)
    if first is None and last is None and step == 1:
        return 0, 1, length
    # In `x[k : k + n]` only the distance sets the size; the position may vary freely.
    if isinstance(first, Tracer) and isinstance(last, Tracer):
        start = as_value(as_index(first))
        ends: list[Any] = [start, start + as_extent(wrap(as_index(last) - start, weak=True))]
    else:
        ends = [x if x is None else as_value(as_extent(x)) for x in (first, last)]
    n = as_value(length)
    low, high = (as_value(0), n) if step > 0 else (as_value(-1), n - 1)
    start, stop = (
        default if end is None else select(end < 0, maximum(end + n, low), minimum(end, high))
        for end, default in zip(ends, (low, high) if step > 0 else (high, low))
    )
    distance = maximum(stop - start if step > 0 else start - stop, 0)
    if step > 0 and not at_most(distance, 1) and _is_single(*ends):
        distance = minimum(distance, 1)  # Says so where broadcasting can see it.
    return as_size(start), step, as_size((distance + (abs(step) - 1)) // abs(step))


def _is_single(first: Value | None, last: Value | None) -> bool:
    return (as_value(0 if last is None else last) - (0 if first is None else first)).const == 1


def _mask_mismatch(m: int, n: int) -> IndexError:
    return IndexError(f"boolean index of length {m} did not match an axis of length {n}")


@intrinsic
def mask_indices(mask: Value) -> list[Value]:
    """What `np.nonzero` gives."""
    flat = true_positions(indexing.reshape(mask, [elements(mask.shape)]))
    found = []
    for size in mask.shape[:0:-1]:
        found.append(flat % size)
        flat = flat // size
    return [flat, *found[::-1]]


def _parse(index: Any, shape: Shape) -> list[Any]:
    """One None, slice or IR value per part of the index, with every axis accounted for."""
    parts = []
    for part in index if isinstance(index, tuple) else (index,):
        part = force(part)
        if part is not None and part is not Ellipsis and not isinstance(part, slice):
            is_empty = isinstance(part, (list, tuple)) and not part
            if (
                isinstance(part, (str, dict))
                or (part := to_value(part, INT if is_empty else None)).is_float
            ):
                if isinstance(part, Value):
                    keep_integers(part)
                raise IndexError(
                    "only integers, slices (`:`), ellipsis (`...`), numpy.newaxis (`None`) and "
                    "integer or boolean arrays are valid indices"
                )
        parts.append(part)
    used = sum(_width(part) for part in parts)
    if used > len(shape):
        raise IndexError(
            f"too many indices for array: array is {len(shape)}-dimensional, "
            f"but {used} were indexed"
        )
    gaps = [k for k, part in enumerate(parts) if part is Ellipsis]
    if len(gaps) > 1:
        raise IndexError("an index can only have a single ellipsis ('...')")
    at = gaps[0] + 1 if gaps else len(parts)
    return parts[:at] + [slice(None)] * (len(shape) - used) + parts[at:]


def _with_flags_as_masks(x: Array, parts: list[Any]) -> tuple[Array, list[Any]]:
    """A single bool adds an axis of length 1, and is a mask for it."""
    flags = [k for k, part in enumerate(parts) if _is_mask(part) and not part.shape]
    parts, sizes = list(parts), list(x.sizes)
    for k in flags:
        sizes.insert(sum(map(_width, parts[:k])), 1)
        parts[k] = indexing.broadcast_scalar(parts[k], [1])
    return x.reshaped(tuple(sizes)) if flags else x, parts


def _is_mask(part: Any) -> bool:
    return isinstance(part, Value) and part.dtype == BOOL


def _width(part: Any) -> int:
    return part.ndim if _is_mask(part) else part is not None and part is not Ellipsis


def _window(parts: list[Any], shape: Shape) -> Window:
    starts: list[Any] = []
    moves: list[
        tuple[int, int] | None
    ] = []  # Per source axis, its axis in the result and its step.
    sizes: list[Size] = []
    picked: list[tuple[int, int]] = []  # Per index value, its part and the result axes before it.
    for position, part in enumerate(parts):
        axis = len(starts)
        if part is None:
            sizes.append(1)
        elif isinstance(part, slice):
            start, step, size = slice_bounds(part, shape[axis])
            starts.append(start)
            moves.append((len(sizes), step))
            sizes.append(size)
        elif part is not Ellipsis:
            picked.append((position, len(sizes)))
            if _is_mask(part):
                starts += mask_indices(fit(part, shape[axis : axis + part.ndim], _mask_mismatch))
            else:
                starts.append(checked_index(cast(part, INT), shape[axis]))
            moves += [None] * _width(part)
    arrays = [start.shape for start in starts if isinstance(start, Value) and start.shape]
    try:
        common = broadcast_shape(*arrays)
    except ValueError as error:
        raise IndexError(f"shape mismatch: indexing {error}") from None
    is_together = picked and picked[-1][0] - picked[0][0] == len(picked) - 1
    at = picked[0][1] if is_together else 0
    full = (*sizes[:at], *common, *sizes[at:])
    others = [r for r in range(len(full)) if not at <= r < at + len(common)]
    steps = [
        [move[1] if move and r == others[move[0]] else 0 for r in range(len(full))]
        for move in moves
    ]
    for k, start in enumerate(starts):
        if isinstance(start, Value) and start.shape:
            starts[k] = indexing.spread(broadcast(start, common), others, full)
    return Window.of(starts, steps, full)


@intrinsic
def get_item(x: Array, index: Any) -> Any:
    x, parts = _with_flags_as_masks(x, _parse(index, x.sizes))
    window = _window(parts, x.sizes)
    if isinstance(x, Flat) or any(isinstance(part, Value) and part.shape for part in parts):
        return wrap(indexing.read(x.value, window))
    view = x.view(window)
    return view if window.shape or any(part is Ellipsis for part in parts) else wrap(view.value)


@intrinsic
def set_item(x: Array, index: Any, new: Any, mode: str = "set") -> None:
    """`x[index] = new`, or with the mode "add" what `np.add.at` does."""
    (x, parts), new = _with_flags_as_masks(x, _parse(index, x.sizes)), force(new)
    others = [part for part in parts if isinstance(part, Value) and part.shape]
    if mode == "set" and is_number(new) and len(others) == 1 and _is_mask(others[0]):
        return _fill_where(x, parts, others[0], to_value(new, x.dtype))
    target = x.view(_window(parts, x.sizes))
    if isinstance(new, Array) and new.box is x.box and new.path == target.path and mode == "set":
        return None  # The second half of `x[a:b] += y`.
    # Of NumPy's own scalars, only those stored in a signed type by basic indexing must fit.
    must_fit = isinstance(new, Scalar) and x.dtype.kind == "i" and mode == "set" and not others
    value = fitted(new, x.dtype) if must_fit else to_value(new, x.dtype)
    if not target.sizes and value.shape:
        raise ValueError("setting an array element with a sequence.")
    target.assign(broadcast(without_extra_axes(value, len(target.sizes)), target.sizes), mode)


def without_extra_axes(value: Value, rank: int) -> Value:
    """What is stored may have more axes than its place, if the first have length 1."""
    while value.ndim > rank:
        value = indexing.row(fit(value, (1, *value.shape[1:])), 0)
    return value


def _fill_where(x: Array, parts: list[Any], mask: Value, value: Value) -> None:
    """One value under a mask is a select, which needs no list of positions."""
    at = next(k for k, part in enumerate(parts) if part is mask)
    target = x.view(_window([*parts[:at], *[slice(None)] * mask.ndim, *parts[at + 1 :]], x.sizes))
    first = sum(part is None or isinstance(part, slice) for part in parts[:at])
    mask = fit(mask, target.sizes[first : first + mask.ndim], _mask_mismatch)
    others = [r for r in range(len(target.sizes)) if not first <= r < first + mask.ndim]
    target.assign(select(indexing.spread(mask, others, target.sizes), value, target.value))
