"""Max pooling, and the linear ops that carry derivatives through its winners.

Windows lie over the image as the taps of a convolution do. A winner is the number of a tap, in C
order: the first of equal maxima, or the last NaN, as in PyTorch. Padding never wins.
"""

from __future__ import annotations

from collections.abc import Iterator
from typing import Any

import numpy as np

from ad.ir import MultiPrimitive, Op, Type, Value, as_size
from ad.ops.convolution import Ints, joins
from ad.ops.indexing import Linear, Samples

_WINNER = np.dtype(np.int32)


def _taps(image: Any, output: Any, size: Ints, **steps: Ints) -> Iterator[tuple[int, Any, Any]]:
    for tap, (source, _, target) in enumerate(joins(image[2:], size, output[2:], **steps)):
        yield tap, source, target


def _resized(x: Value, sizes: tuple[Value, ...]) -> Type:
    return Type(x.dtype, (*x.shape[:2], *map(as_size, sizes)))


def _sample(rng: np.random.Generator) -> tuple[dict[str, Any], list[np.ndarray]]:
    window = {"size": (3, 2), "stride": (2, 1), "padding": (1, 0), "dilation": (1, 2)}
    return window, [rng.normal(size=(2, 2, 5, 4))]


class _MaxPool(MultiPrimitive):
    """The maxima and the winners, given the image and the spatial sizes of the result."""

    kernel = "max_pool"

    def infer(self, x: Value, *sizes: Value, **window: Ints) -> list[Type]:
        maxima = _resized(x, sizes)
        return [maxima, Type(_WINNER, maxima.shape)]

    def evaluate(self, x: np.ndarray, *sizes: int, **window: Ints) -> tuple[np.ndarray, ...]:
        maxima = np.full((*x.shape[:2], *sizes), -np.inf, x.dtype)
        winners = np.full(maxima.shape, -1, _WINNER)
        for tap, source, target in _taps(x.shape, maxima.shape, **window):
            wins = (x[source] > maxima[target]) | np.isnan(x[source]) | (winners[target] < 0)
            np.copyto(maxima[target], x[source], where=wins)
            np.copyto(winners[target], tap, where=wins)
        return maxima, winners

    def jvp(self, op: Op, tangents: list[Any]) -> list[Value | None]:
        return [pool_pick(tangents[0], op.results[1], **op.attrs), None]

    def samples(self, rng: np.random.Generator) -> Samples:
        window, arrays = _sample(rng)
        yield lambda x: self(x, 3, 2, **window)[0], arrays


class _Pick(Linear):
    """The elements of an image that the winners name."""

    kernel = "pool_pick"

    def infer(self, x: Value, winners: Value, **window: Ints) -> Type:
        return Type(x.dtype, winners.shape)

    def evaluate(self, x: np.ndarray, winners: np.ndarray, **window: Ints) -> np.ndarray:
        result = np.zeros(winners.shape, x.dtype)
        for tap, source, target in _taps(x.shape, winners.shape, **window):
            np.copyto(result[target], x[source], where=winners[target] == tap)
        return result

    def vjp(self, op: Op, cotangents: list[Any], active: list[bool]) -> list[Any]:
        x, winners = op.args
        return [pool_place(cotangents[0], winners, *x.shape[2:], **op.attrs)]

    def samples(self, rng: np.random.Generator) -> Samples:
        window, arrays = _sample(rng)
        yield lambda x: self(x * x, max_pool(x, 3, 2, **window)[1], **window), arrays


class _Place(Linear):
    """An image of the given spatial sizes, with each of `values` added where its winner lies."""

    kernel = "pool_place"

    def infer(self, values: Value, winners: Value, *sizes: Value, **window: Ints) -> Type:
        return _resized(values, sizes)

    def evaluate(self, values: Any, winners: Any, *sizes: int, **window: Ints) -> np.ndarray:
        result = np.zeros((*values.shape[:2], *sizes), values.dtype)
        for tap, source, target in _taps(result.shape, winners.shape, **window):
            result[source] += np.where(winners[target] == tap, values[target], 0)
        return result

    def vjp(self, op: Op, cotangents: list[Any], active: list[bool]) -> list[Any]:
        return [pool_pick(cotangents[0], op.args[1], **op.attrs)]

    def samples(self, rng: np.random.Generator) -> Samples:
        window, arrays = _sample(rng)
        yield lambda x: self(*max_pool(x, 3, 2, **window), 5, 4, **window), arrays


max_pool, pool_pick, pool_place = _MaxPool("max_pool"), _Pick("pool_pick"), _Place("pool_place")
