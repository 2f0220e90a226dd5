"""Outside state that a callback can reach, and that the function reads after the callback.

The guards read it before the kernel starts, so the kernel would miss any change by the callback.
"""

from __future__ import annotations

import contextlib
from collections.abc import Callable, Iterable, Iterator
from types import CellType, FunctionType, ModuleType
from typing import Any

import numpy as np

from ad.errors import TraceError
from ad.trace.guards.reachable import fingerprint, reachable
from ad.trace.journal import WHOLE, class_dict, peek


class Exposure:
    def __init__(self) -> None:
        self._reached: set[int] = set()  # Ids alone, since this outlives the trace.
        #: For each location to watch, how to get its real holder in the running call, and its key.
        self.places: dict[tuple[int, Any], tuple[Callable[[], Any], Any]] = {}

    def add(self, roots: Iterable[Any]) -> None:
        """A callback is given these real objects."""
        for x in reachable(roots):
            if type(x) is FunctionType:
                x = x.__globals__
            elif issubclass(type(x), (type, ModuleType)):
                x = class_dict(x) if isinstance(x, type) else vars(x)
            self._reached.add(id(x))

    def reaches(self, x: Any) -> bool:
        return id(x) in self._reached

    def _contents(self) -> list[tuple[Any, Any]]:
        found = []
        for fetch, key in self.places.values():
            x = fetch().cell_contents if type(fetch()) is CellType else peek(fetch(), key)
            items = x if key is WHOLE else (x,)
            arrays = (item for item in items if type(item) is np.ndarray and self.reaches(item))
            found.append((items, (list(map(id, items)), fingerprint(arrays))))
        return found

    @contextlib.contextmanager
    def checked(self, name: str) -> Iterator[None]:
        """Around the run of the callback `name`."""
        before = self._contents()
        yield
        for (_, key), old, new in zip(self.places.values(), before, self._contents()):
            if old[1] != new[1]:
                raise TraceError(
                    f"The callback `{name}` changed {'a list' if key is WHOLE else f'`{key}`'}, "
                    "which the compiled function read when it started.",
                    "Have the callback return the new value.",
                )
