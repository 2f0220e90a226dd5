"""The gradient of a scalar."""

from __future__ import annotations

from collections.abc import Sequence

from ad.ir import Block, Value, constant
from ad.ir.builder import splice
from ad.transforms.reverse import Pullback


def gradient(
    block: Block, inputs: Sequence[Value], output: Value, memory: int | None
) -> list[Value]:
    """Emit `block`, then the gradient of `output` with respect to the markers `inputs` in it."""
    splice(block)
    return Pullback(block.ops, inputs, [output], memory)([constant(1, output.dtype)])
