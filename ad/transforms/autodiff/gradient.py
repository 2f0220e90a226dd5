"""The gradient of a scalar, in whichever mode is faster."""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np

from ad.ir import Block, Loop, Value, constant
from ad.ir.builder import splice
from ad.ops.elementwise import Elementwise, cast
from ad.ops.indexing import Linear, reshape, stack
from ad.ops.reduction import reduction
from ad.ops.window import estimate, is_static
from ad.transforms.autodiff.activity import Activity
from ad.transforms.autodiff.forward import push_forward
from ad.transforms.autodiff.notes import Note, note
from ad.transforms.autodiff.reverse import Pullback
from ad.transforms.remat.budget import outermost_loops

#: A scalar recurrence waits on its own latency, which hides the work of this many tangents.
MOST_DIRECTIONS = 3


def gradient(
    block: Block, inputs: Sequence[Value], output: Value, memory: int | None
) -> list[Value]:
    """Emit `block`, then the gradient of `output` with respect to the markers `inputs` in it."""
    if _suits_forward_mode(block, inputs, output):
        for op in outermost_loops(block.ops):
            note(Note(op))
        return _forward_gradient(block, inputs, output)
    splice(block)
    return Pullback(block.ops, inputs, [output], memory)([constant(1, output.dtype)])


def _suits_forward_mode(block: Block, inputs: Sequence[Value], output: Value) -> bool:
    """Whether a few numbers feed loops on scalars, where one pass with no tape beats two."""
    sizes = [estimate(x.shape) for x in inputs]
    if not all(is_static(x.shape) for x in inputs) or 0 in sizes or sum(sizes) > MOST_DIRECTIONS:
        return False
    active = Activity(block.ops, [output]).of(inputs)
    ops = [op for op in block.walk() if not active.isdisjoint(op.results)]
    plain = (
        op.blocks or op.prim is reduction or isinstance(op.prim, Elementwise | Linear) for op in ops
    )
    # Work on arrays is done once for each direction, so with several it must be slight.
    is_slight = all(estimate(x.shape) <= MOST_DIRECTIONS for x in active)
    return all(plain) and any(isinstance(op, Loop) for op in ops) and (is_slight or sum(sizes) == 1)


def _forward_gradient(block: Block, inputs: Sequence[Value], output: Value) -> list[Value]:
    directions = [
        [constant(unit.reshape(x.shape), x.dtype) if x is other else None for other in inputs]
        for x in inputs
        for unit in np.eye(estimate(x.shape))
    ]
    slopes = iter(push_forward(block, inputs, directions, [output]))
    grads = []
    for x in inputs:
        parts = [cast(next(slopes)[0], x.dtype) for _ in range(estimate(x.shape))]
        grads.append(reshape(stack(parts), x.shape) if x.shape else parts[0])
    return grads
