"""Views that cross the edge of a call: inputs that overlap, and results that share memory."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence
from typing import Any

import numpy as np
from numpy.lib.stride_tricks import as_strided

from ad.ir import Size, Value, as_size
from ad.ops.window import Steps, Window
from ad.trace.values.merge_types import Dense, Listed, Maybe, Padded, Pair, Record, Spec
from ad.trace.values.tracers import Array


def owner_of(x: np.ndarray) -> np.ndarray:
    """The last array in the chain of `x`'s bases."""
    base: Any = x
    while (base := getattr(base, "base", None)) is not None:
        x = base if isinstance(base, np.ndarray) else x
    return x


def memory_of(x: np.ndarray) -> np.ndarray:
    """All of the memory that `x` is a view of, as one axis of its dtype."""
    owner = np.asarray(owner_of(x))
    return (owner.T if owner.flags.f_contiguous else owner).reshape(-1, copy=False).view(x.dtype)


def offset_in(memory: np.ndarray, x: np.ndarray) -> int:
    """Where in `memory` the first element of `x` is."""
    offset, rest = divmod(x.ctypes.data - memory.ctypes.data, x.itemsize)
    if rest or not memory.flags.contiguous or any(step % x.itemsize for step in x.strides):
        raise ValueError("the view does not lie on the elements of its base")
    return offset


def may_overlap(arrays: Sequence[Array]) -> bool:
    """Whether some two of these views of one box may share an element."""
    if not all(len(a.path) == 1 and isinstance(a.path[0], Window) for a in arrays):
        return len(arrays) > 1
    windows = [a.path[0] for a in arrays]
    return not all(a.avoids(b) for k, a in enumerate(windows) for b in windows[:k])


def views_in(element: Spec) -> Iterator[Array]:
    """The views that the items of a packed list are copies of."""
    match element:
        case Dense(sources=sources):
            yield from (a for a in sources if a.path)
        case Padded(inner) | Pair(inner) | Maybe(inner) | Listed(inner):
            yield from views_in(inner)
        case Record(parts=parts):
            for part in parts:
                yield from views_in(part)


def windowed(base: np.ndarray, starts: Any, steps: Steps, shape: Any, writeable: bool) -> Any:
    corner: Any = (*(slice(start, None) for start in starts), ...)
    moves = np.reshape(np.array(steps, int), (base.ndim, len(shape)))
    return as_strided(base[corner], shape, np.array(base.strides, int) @ moves, writeable=writeable)


def view_source(
    base: str, a: Array, number: Callable[[Value], str], constant: Callable[[Any], str]
) -> str:
    """The Python that takes the view `a` of the array `base`, which has its box's contents."""

    def spelt(sizes: Sequence[Size]) -> list[str]:
        return [number(n) if isinstance(n, Value) else str(n) for n in map(as_size, sizes)]

    may_write = a.writeable or not a.box.writeable
    for step in a.path:
        if not isinstance(step, Window):
            base += f".reshape([{', '.join(spelt(step))}])"
        elif may_write and _is_slicing(step):
            base += _slicing(step, spelt(step.starts), spelt(step.shape))
        else:
            starts, shape = (f"[{', '.join(spelt(part))}]" for part in (step.starts, step.shape))
            base = f"{constant(windowed)}({base}, {starts}, {step.steps}, {shape}, {may_write})"
    return base


def _is_slicing(window: Window) -> bool:
    """Whether slices and a transpose say it, which cost a tenth of `as_strided`."""
    lines = (*window.steps, *zip(*window.steps))
    return window.is_injective and all(sum(map(bool, line)) <= 1 for line in lines)


def _slicing(window: Window, starts: list[str], sizes: list[str]) -> str:
    index, axes = [], []
    for start, row in zip(starts, window.steps):
        index.append(f"{start}::{sum(row)}" if any(row) else start)
        axes += [axis for axis, step in enumerate(row) if step]
    index += ["None"] * len(window.idle_axes)
    order = np.argsort([*axes, *window.idle_axes]).tolist()
    ends = "".join(f":{size}, " for size in sizes)
    return f"[{', '.join([*index, '...'])}].transpose({order})[{ends}...]"
