"""Whole Jacobians. The function runs once, whichever way its derivative is taken."""

from __future__ import annotations

from collections.abc import Iterator, Sequence

import numpy as np

from ad.ir import Block, Shape, Step, Value, constant, loop
from ad.ir.builder import splice
from ad.ops.elementwise import cast, equal
from ad.ops.indexing import empty, iota, reshape, transpose, write
from ad.ops.window import Window, elements
from ad.stages import stage
from ad.transforms.autodiff.forward import push_forward
from ad.transforms.autodiff.modes import Mode, jacobian_mode
from ad.transforms.autodiff.reverse import Pullback
from ad.transforms.autodiff.subroutine import Linear, transposed


@stage("differentiation")
def jacobians(
    block: Block, inputs: Sequence[Value], outputs: Sequence[Value], memory: int | None
) -> list[list[Value]]:
    """Emit `block`. Part `[i][j]` has the axes of `outputs[i]`, then those of `inputs[j]`."""
    if (mode := jacobian_mode(block, inputs, outputs)) is Mode.FORWARD:
        return _in_one_pass(block, inputs, outputs)
    splice(block)
    pullback = Pullback(block.ops, inputs, outputs, memory)
    if mode is Mode.REVERSE:
        return [_stacked(pullback, outputs, i, inputs) for i in range(len(outputs))]
    forward = transposed(pullback, outputs)
    stacks = [_stacked(forward, inputs, j, outputs) for j in range(len(inputs))]
    return [
        [cast(_rolled(stack[i], x.ndim), x.dtype) for stack, x in zip(stacks, inputs)]
        for i in range(len(outputs))
    ]


def _rolled(x: Value, count: int) -> Value:
    """`x` with its first `count` axes last."""
    return transpose(x, [*range(count, x.ndim), *range(count)])


def _stacked(linear: Linear, args: Sequence[Value], k: int, like: Sequence[Value]) -> list[Value]:
    """`linear` of each unit vector in argument `k`, along new axes in front."""
    shape, dtype = args[k].shape, args[k].dtype

    def at(unit: Value) -> list[Value]:
        return linear([unit if j == k else None for j in range(len(args))])

    if not shape:
        return at(constant(1, dtype))

    def body(index: Value) -> Step:
        return Step([], at(reshape(cast(equal(iota([count]), index), dtype), shape)))

    count = elements(shape)
    stacks = loop(count, [], body).stacks
    return [reshape(stack, (*shape, *x.shape)) for stack, x in zip(stacks, like)]


def _places(shape: Shape) -> Iterator[tuple[int, ...]]:
    return np.ndindex(*shape)  # type: ignore[arg-type]


def _unit(x: Value, place: tuple[int, ...]) -> Value:
    data = np.zeros(x.shape, x.dtype)  # type: ignore[type-var]
    data[place] = 1
    return constant(data)


def _in_one_pass(
    block: Block, inputs: Sequence[Value], outputs: Sequence[Value]
) -> list[list[Value]]:
    places = [(j, place) for j, x in enumerate(inputs) for place in _places(x.shape)]
    directions = [
        [_unit(x, place) if k == j else None for k, x in enumerate(inputs)] for j, place in places
    ]
    columns = push_forward(block, inputs, directions, outputs)
    parts = [[empty((*y.shape, *x.shape), x.dtype) for x in inputs] for y in outputs]
    for (j, place), column in zip(places, columns):
        for part, y, tangent in zip(parts, outputs, column):
            axes = [*range(y.ndim), *[None] * len(place)]
            window = Window.along(axes, y.shape, [0] * y.ndim + list(place))
            tangent = cast(tangent, inputs[j].dtype)
            part[j] = write(part[j], window, tangent) if axes else tangent
    return parts
