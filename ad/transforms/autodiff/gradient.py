"""The gradient of a scalar, in whichever mode is faster."""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np

from ad.ir import Block, Value, constant
from ad.ir.builder import splice
from ad.ops.elementwise import cast
from ad.ops.indexing import reshape, stack
from ad.ops.window import estimate
from ad.stages import stage
from ad.transforms.autodiff.forward import push_forward
from ad.transforms.autodiff.modes import Mode, gradient_mode
from ad.transforms.autodiff.notes import Note, note
from ad.transforms.autodiff.reverse import Pullback
from ad.transforms.remat.budget import outermost_loops


@stage("differentiation")
def gradient(
    block: Block, inputs: Sequence[Value], output: Value, memory: int | None
) -> list[Value]:
    """Emit `block`, then the gradient of `output` with respect to the markers `inputs` in it."""
    if gradient_mode(block, inputs, output) is Mode.FORWARD:
        for op in outermost_loops(block.ops):
            note(Note(op))
        return _forward_gradient(block, inputs, output)
    splice(block)
    return Pullback(block.ops, inputs, [output], memory)([constant(1, output.dtype)])


def _forward_gradient(block: Block, inputs: Sequence[Value], output: Value) -> list[Value]:
    directions = [
        [constant(unit.reshape(x.shape), x.dtype) if x is other else None for other in inputs]
        for x in inputs
        for unit in np.eye(estimate(x.shape))
    ]
    tangents = iter(push_forward(block, inputs, directions, [output]))
    grads = []
    for x in inputs:
        parts = [cast(next(tangents)[0], x.dtype) for _ in range(estimate(x.shape))]
        grads.append(reshape(stack(parts), x.shape) if x.shape else parts[0])
    return grads
