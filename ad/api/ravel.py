"""`ravel`: structured parameters as one vector, for optimisers that want that."""

from __future__ import annotations

import itertools
from collections.abc import Callable
from typing import Any

import numpy as np

from ad.api.arguments.flatten import is_numeric
from ad.api.arguments.parameters import held_constant
from ad.trace.context import active
from ad.trace.registry import dispatch
from ad.trace.values.functions import Transformed
from ad.trace.values.tracers import Array, adopt, is_weak, number_dtype
from ad.trace.values.trees import in_module, leaves, map_leaves


def _call(function: Any, *args: Any) -> Any:
    """Outside a trace and under one alike."""
    return dispatch(function, *args) if active.context else function(*args)


def _dtype(leaf: Any) -> np.dtype | None:
    if isinstance(leaf, np.ndarray):
        return leaf.dtype
    return number_dtype(leaf) if is_numeric(leaf) else None


class Layout:
    """Where the numbers in `tree` go in a vector. Those whose dtype is not of `kinds` stay out."""

    def __init__(self, tree: Any, kinds: str) -> None:
        self.chosen: list[bool] = []
        tied: dict[int, Any] = {}  # An array that modules share is in the vector once.
        is_constant = held_constant(tree)

        def note(leaf: Any, place: Any) -> Any:
            dtype = _dtype(leaf)
            if dtype is not None and dtype.kind == "c":
                raise TypeError("complex values cannot be ravelled: split them into real parts")
            on = dtype is not None and dtype.kind in kinds and not is_constant(leaf, place)
            kept = leaf.copy() if isinstance(leaf, np.ndarray) else leaf
            can_tie = on and in_module(place)
            self.chosen.append(on and not (can_tie and id(leaf) in tied))
            return tied.setdefault(id(leaf), kept) if can_tie else kept

        self.tree = map_leaves(note, tree)
        self.parts = list(itertools.compress(leaves(self.tree), self.chosen))
        self.ends = list(itertools.accumulate(_call(np.size, x) for x in self.parts))

    def vector(self) -> Any:
        pieces = tuple(_call(np.ravel, _call(np.asarray, x, _floating(x))) for x in self.parts)
        return _call(np.concatenate, pieces or (np.zeros(0),))

    def rebuild(self, vector: Any) -> Any:
        vector = _call(np.reshape, _call(np.asarray, vector), (self.ends[-1] if self.ends else 0,))
        marks, spans = iter(self.chosen), itertools.pairwise([0, *self.ends])
        made: dict[int, Any] = {}

        def fill(leaf: Any, _: Any) -> Any:
            if not next(marks):
                if id(leaf) in made:
                    return made[id(leaf)]
                kept = leaf.copy() if isinstance(leaf, np.ndarray) else leaf
                return adopt(kept) if active.context else kept
            start, stop = next(spans)
            if isinstance(leaf, (np.ndarray, Array)):
                made[id(leaf)] = vector[start:stop].reshape(leaf.shape).astype(_floating(leaf))
                return made[id(leaf)]
            return _call(float if is_weak(leaf) else _floating(leaf).type, vector[start])

        return map_leaves(fill, self.tree)


def _floating(leaf: Any) -> np.dtype:
    dtype = _dtype(leaf)
    return dtype if dtype is not None and dtype.kind == "f" else np.dtype(float)


class _Unravel(Transformed):
    def __init__(self, layout: Layout) -> None:
        super().__init__(None, self._rebuild)
        self.layout = layout

    def _rebuild(self, _: None, vector: Any) -> Any:
        return self.layout.rebuild(vector)

    def __call__(self, vector: Any) -> Any:  # type: ignore[override]
        return self.layout.rebuild(vector)


def ravel(tree: Any) -> tuple[np.ndarray, Callable[[Any], Any]]:
    """The numbers in `tree` as one vector, and a function that makes such a tree from a vector.

    Integers become floats; bools, strings and other leaves are kept as they are. Both directions
    can be compiled and differentiated.
    """
    layout = Layout(tree, "iuf")
    return layout.vector(), _Unravel(layout)
