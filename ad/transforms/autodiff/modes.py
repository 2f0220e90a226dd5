"""Choosing between forward and reverse mode."""

from __future__ import annotations

import enum
from collections.abc import Sequence

from ad.ir import Block, Loop, Value
from ad.ops.elementwise import Elementwise
from ad.ops.indexing import Linear
from ad.ops.reduction import reduction
from ad.ops.window import estimate, is_static
from ad.transforms.autodiff.activity import Activity
from ad.transforms.autodiff.custom_rules import backward_rule, forward_rule, one_way_rules

#: A scalar recurrence waits on its own latency, which hides the work of this many tangents.
HIDDEN_DIRECTIONS = 3
#: Every direction of one forward pass adds a copy of the derivative's code, so both are limited.
MOST_DIRECTIONS, MOST_OPS = 16, 8000
#: Columns cost more than rows when they too must go through a tape.
COLUMN_COST = 2


class Mode(enum.Enum):
    #: One pass that carries a tangent for each input number.
    FORWARD = enum.auto()
    #: A backward pass for each output number.
    REVERSE = enum.auto()
    #: The backward pass transposed, and run for each input number.
    TRANSPOSED = enum.auto()


def gradient_mode(block: Block, inputs: Sequence[Value], output: Value) -> Mode:
    """Forward if a few numbers feed loops on scalars, where one pass with no tape beats two."""
    sizes = [estimate(x.shape) for x in inputs]
    if not all(is_static(x.shape) for x in inputs) or 0 in sizes or sum(sizes) > HIDDEN_DIRECTIONS:
        return Mode.REVERSE
    active = Activity(block.ops, [output]).of(inputs)
    ops = [op for op in block.walk() if not active.isdisjoint(op.results)]
    plain = (
        op.blocks or op.prim is reduction or isinstance(op.prim, Elementwise | Linear) for op in ops
    )
    # Work on arrays is done once for each direction, so with several it must be slight.
    is_slight = sum(sizes) == 1 or all(estimate(x.shape) <= HIDDEN_DIRECTIONS for x in active)
    has_loop = any(isinstance(op, Loop) for op in ops)
    return Mode.FORWARD if all(plain) and has_loop and is_slight else Mode.REVERSE


def jacobian_mode(block: Block, inputs: Sequence[Value], outputs: Sequence[Value]) -> Mode:
    """The mode with the fewest passes, among those that the custom rules in `block` allow."""
    columns, rows = (sum(estimate(x.shape) for x in side) for side in (inputs, outputs))
    one_way, code = one_way_rules(block.walk()), columns * sum(1 for _ in block.walk())
    is_cheap = columns <= min(rows, MOST_DIRECTIONS) and code <= MOST_OPS
    if all(is_static(x.shape) for x in inputs) and backward_rule not in one_way:
        if is_cheap or forward_rule in one_way:
            return Mode.FORWARD
    return Mode.REVERSE if COLUMN_COST * columns >= rows or one_way else Mode.TRANSPOSED
