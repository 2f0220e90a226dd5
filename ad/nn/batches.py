"""Users' data as batches of arrays: from whole arrays, or from anything that yields batches."""

from __future__ import annotations

import inspect
import math
from collections.abc import Callable, Iterator, Mapping, Sized
from typing import Any

import numpy as np

from ad.api.arguments.parameters import nodes
from ad.optim.state import as_array

Batch = tuple[Any, ...]


def _is_array_like(x: Any) -> bool:
    return hasattr(x, "__array__") and not isinstance(x, np.generic)


def _array(x: Any) -> np.ndarray:
    if isinstance(x, np.ndarray):
        return np.asarray(x)
    found = as_array(x)
    # A DataFrame whose columns have several dtypes gives objects, and any gives them by column.
    return np.asarray(found, float if found.dtype == object else None, order="C")


def _converted(x: Any) -> Any:
    """`x` with arrays for the tensors and frames in it."""
    if _is_array_like(x):
        return _array(x)
    if isinstance(x, Mapping):
        return {key: _converted(item) for key, item in x.items()}
    if isinstance(x, (tuple, list)):
        items = map(_converted, x)
        return tuple.__new__(type(x), items) if isinstance(x, tuple) else list(items)
    return x


def size_of(batch: Batch) -> int:
    """How many examples there are: the length of the first array."""
    if batch and isinstance(batch[0], np.ndarray) and batch[0].ndim:
        return len(batch[0])
    found = (node.value for node in nodes(batch))
    return next((len(x) for x in found if isinstance(x, np.ndarray) and x.ndim), 1)


def _is_batch(x: Any) -> bool:
    items = x.values() if isinstance(x, Mapping) else x if isinstance(x, (tuple, list)) else ()
    return any(_is_array_like(item) or _is_batch(item) for item in items)


def _takes(function: Callable[..., Any], count: int) -> bool:
    try:
        inspect.signature(function).bind(*[None] * count)
    except TypeError:
        return False
    except ValueError:  # It has no signature.
        pass
    return True


class Arrays:
    """Arrays with the examples on the first axis, which are cut into batches."""

    def __init__(self, columns: Any, name: str, size: int, drop_last: bool) -> None:
        self.columns, self.size = tuple(map(_array, columns)), size
        lengths = [len(column) if column.ndim else 0 for column in self.columns]
        if len(set(lengths)) != 1 or not lengths[0]:
            raise ValueError(f"{name} must be arrays of one length, at least 1, not of {lengths}")
        self.total = lengths[0]
        if size < 1 or (drop_last and size > self.total):
            raise ValueError(f"cannot make batches of {size} from {self.total} examples")
        self.used = self.total - self.total % size if drop_last else self.total
        self.count: int | None = math.ceil(self.used / size)

    def batches(self, shuffled: Callable[[int], np.ndarray] | None = None) -> Iterator[Batch]:
        """In order, or in the order `shuffled(number of examples)`."""
        order = (shuffled or np.arange)(self.total)[: self.used]
        for start in range(0, self.used, self.size):
            rows = order[start : start + self.size]
            yield tuple([column[rows] for column in self.columns])


class Loader:
    """Something that yields batches. A tuple or list is the arguments; anything else is one."""

    def __init__(self, source: Any, name: str) -> None:
        if not hasattr(source, "__iter__") or isinstance(source, (Mapping, str)):
            raise TypeError(
                f"{name} must be arrays, or an iterable of batches such as a DataLoader, "
                f"not a {type(source).__name__}"
            )
        self.source, self.name = source, name
        try:
            self.count = len(source) if isinstance(source, Sized) else None
        except TypeError:  # A DataLoader of a dataset that has no length.
            self.count = None

    def batches(self, shuffled: Any = None) -> Iterator[Batch]:
        """In the source's own order."""
        is_empty = True
        for batch in self.source:
            is_empty = False
            yield tuple(map(_converted, batch if isinstance(batch, (tuple, list)) else (batch,)))
        if is_empty:
            raise ValueError(f"{self.name} gave no batches: pass a list, not a spent iterator")


def source_of(
    data: Any, name: str, size: int, drop_last: bool, takes: Callable[[int], bool]
) -> Arrays | Loader:
    """`takes(n)` is whether a batch may have `n` arrays, which tells what a list of arrays is."""
    if _is_array_like(data):
        return Arrays((data,), name, size, drop_last)
    if isinstance(data, (tuple, list)) and not any(map(_is_batch, data)):
        if isinstance(data, tuple) or takes(len(data)) or not takes(1):
            return Arrays(data, name, size, drop_last)
    return Loader(data, name)


def arity_test(function: Callable[..., Any], leading: int) -> Callable[[int], bool]:
    """The `takes` of `source_of`, for a function with `leading` arguments before the batch."""
    return lambda count: _takes(function, leading + count)
