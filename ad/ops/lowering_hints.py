"""Ops that only late passes make. They guide lowering, and have no derivatives."""

from __future__ import annotations

from typing import Any

import numpy as np

from ad.ir import Primitive, Type, Value, as_size


class _Packed(Primitive):
    """`x` in aligned memory of its own, in C order."""

    def infer(self, x: Value) -> Type:
        return Type(x.dtype, x.shape)

    def evaluate(self, x: np.ndarray) -> np.ndarray:
        return x


class _Padded(Primitive):
    """An array of `sizes` that is `x` from `starts` on, and zero around it."""

    def infer(self, x: Value, *sizes: Value, starts: tuple[int, ...]) -> Type:
        return Type(x.dtype, tuple(map(as_size, sizes)))

    def evaluate(self, x: np.ndarray, *sizes: Any, starts: tuple[int, ...]) -> np.ndarray:
        result = np.zeros(sizes, x.dtype)
        result[tuple(slice(start, start + n) for start, n in zip(starts, x.shape))] = x
        return result


class _Task(Primitive):
    """A loop's index, and a promise that its iterations share no element."""

    speculatable = False

    def infer(self, index: Value) -> Type:
        return Type(index.dtype)

    def evaluate(self, index: int) -> int:
        return index


packed, padded, task = _Packed("packed"), _Padded("padded"), _Task("task")
