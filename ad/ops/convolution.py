"""Convolution in any number of dimensions, with channels before positions.

Along each axis, tap `k` of the weight joins position `p` of the output to position
`p * stride + k * dilation - padding` of the image, where that exists. The sum of
`image * weight * output` over all such joins is linear in each of the three. Its three gradients
are the ops here, so their derivatives are the same three ops again.

Each op takes two arrays, and then the spatial sizes of its result.
"""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np

from ad.ir import Op, Type, Value, as_size
from ad.ops.elementwise import mul0
from ad.ops.indexing import Samples
from ad.ops.linalg.matmul import Bilinear, with_zero_rule

Ints = tuple[int, ...]


def joins(
    image: Ints, taps: Ints, output: Ints, stride: Ints, padding: Ints, dilation: Ints
) -> Iterator[tuple[Any, Any, Any]]:
    """For each tap in C order, indices of what it joins: in the image, weight and output."""
    for tap in np.ndindex(*taps):
        sources, targets = [], []
        for k, n, m, step, before, gap in zip(tap, image, output, stride, padding, dilation):
            offset = k * gap - before
            first = max(0, -(offset // step))
            count = max(0, min(m, (n - 1 - offset) // step + 1) - first)
            start = first * step + offset
            sources.append(slice(start, start + count * step, step))
            targets.append(slice(first, first + count))
        yield (..., *sources), (..., *tap), (..., *targets)


def _split(array: np.ndarray, axis: int, groups: int) -> np.ndarray:
    shape = array.shape
    return array.reshape(*shape[:axis], groups, shape[axis] // groups, *shape[axis + 1 :])


def _aligned(array: np.ndarray, labels: str, every: str) -> np.ndarray:
    """`array` with an axis for each of `every` label, of which it has some, in the same order."""
    return array[tuple(slice(None) if label in labels else None for label in every)]


class _Convolution(Bilinear):
    """The gradient for one of image, weight and output, given the other two in that order.

    Late passes may add a last argument, a bias for each channel, and set `rectify`.
    """

    def __init__(self, name: str, role: int) -> None:
        super().__init__(name)
        self.kernel, self.role = name, role

    def _shape(self, a: Any, b: Any, sizes: Sequence[Any], groups: int) -> tuple[Any, ...]:
        if self.role == 0:
            return b.shape[0], a.shape[1] * groups, *sizes
        if self.role == 1:
            return b.shape[1], a.shape[1] // groups, *sizes
        return a.shape[0], b.shape[0], *sizes

    def infer(self, a: Value, b: Value, *rest: Value, groups: int, **settings: Any) -> Type:
        assert a.dtype == b.dtype and a.ndim == b.ndim, (a, b)
        return Type(a.dtype, self._shape(a, b, [as_size(n) for n in rest[: a.ndim - 2]], groups))

    def evaluate(
        self,
        a: np.ndarray,
        b: np.ndarray,
        *rest: Any,
        groups: int,
        rectify: bool = False,
        zero_rule: bool = False,
        **steps: Ints,
    ) -> np.ndarray:
        rank = a.ndim - 2
        result = np.zeros(self._shape(a, b, rest[:rank], groups), a.dtype)
        arrays, where = [a, b], "xyzuvw"[:rank]
        arrays.insert(self.role, result)
        grouped = [_split(array, axis, groups) for array, axis in zip(arrays, (1, 0, 1))]
        labels = ["ngc" + where, "gfc", "ngf" + where]
        wanted = labels.pop(self.role)
        image, taps, output = (array.shape[2:] for array in arrays)
        for indices in joins(image, taps, output, **steps):
            parts = [array[index] for array, index in zip(grouped, indices)]
            total = parts.pop(self.role)
            term = np.einsum(f"{labels[0]},{labels[1]}->{wanted}", *parts)
            if zero_rule and np.isnan(term).any():
                every = "ngfc" + where
                factors = (_aligned(*pair, every) for pair in zip(parts, labels))
                term = np.einsum(f"{every}->{wanted}", mul0.evaluate(*factors))
            total += term
        for bias in rest[rank:]:
            result += bias.reshape(-1, *[1] * rank)
        return np.maximum(result, 0) if rectify else result

    def vjp(self, op: Op, cotangents: list[Any], active: list[bool]) -> list[Any]:
        arrays = op.args[:2]
        arrays.insert(self.role, cotangents[0])

        def gradient(role: int) -> Value:
            others = arrays[:role] + arrays[role + 1 :]
            return _BY_ROLE[role](*others, *arrays[role].shape[2:], **with_zero_rule(op))

        roles = [role for role in range(3) if role != self.role]
        return [gradient(role) if on else None for role, on in zip(roles, active)]

    def samples(self, rng: np.random.Generator) -> Samples:
        for shapes, settings in (
            ([(2, 2, 7), (3, 2, 3), (2, 3, 4)], ((2,), (1,), (1,), 1)),
            ([(1, 4, 5, 4), (2, 2, 2, 3), (1, 2, 4, 2)], ((1, 3), (1, 2), (2, 1), 2)),
        ):
            attrs = dict(zip(("stride", "padding", "dilation", "groups"), settings))
            sizes = shapes.pop(self.role)[2:]
            arrays = [rng.normal(size=shape) for shape in shapes]
            yield lambda a, b, sizes=sizes, attrs=attrs: self(a, b, *sizes, **attrs), arrays


_BY_ROLE = [
    _Convolution(name, role)
    for role, name in enumerate(("convolve_transposed", "convolve_weights", "convolve"))
]
convolve_transposed, convolve_weights, convolve = _BY_ROLE
