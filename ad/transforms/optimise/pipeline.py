"""The passes that run between differentiation and lowering."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Sequence

from ad.config import is_verifying
from ad.ir import Block, Cond, Loop, Op, Primitive, Value, eliminate_dead_code, verify
from ad.transforms.optimise.conv_epilogues import fuse_epilogues
from ad.transforms.optimise.fission.apply import hoist, hoist_nests
from ad.transforms.optimise.recurrences import shorten_recurrences
from ad.transforms.optimise.slices import slice_early
from ad.transforms.optimise.stack_to_carry import RowCarrier
from ad.transforms.optimise.stencil import gather_stencils
from ad.transforms.optimise.threading.split import share_loops

Pass = Callable[[Block], Block]


class _Expander(RowCarrier):
    changed = False

    def op(self, op: Op) -> Sequence[Value]:
        if isinstance(op, Loop | Cond):
            return super().op(op)
        if op.blocks:
            return self.inline(op.blocks[0], self.all(op.args))
        results = op.prim.decompose(*self.all(op.args), **op.attrs)
        if results is None:
            return super().op(op)
        self.changed = True
        return [results] if isinstance(results, Value) else results


def decompose(block: Block) -> Block:
    """Replace markers, custom rules and composite ops by what they stand for."""
    while True:
        expander = _Expander()
        block = expander.function(block)
        composite = any(type(op.prim).decompose is not Primitive.decompose for op in block.walk())
        if not (expander.changed and composite):
            return block


PASSES: list[Pass] = [
    eliminate_dead_code,
    decompose,
    eliminate_dead_code,
    fuse_epilogues,
    eliminate_dead_code,
    shorten_recurrences,
    share_loops,
    hoist,
    hoist_nests,
    slice_early,
    gather_stencils,
]


def run(passes: Iterable[Pass], block: Block) -> Block:
    """Apply passes in order, verifying after each if `AD_VERIFY` is set."""
    for transform in passes:
        block = transform(block)
        if is_verifying():
            verify(block, transform.__name__)
    return block


def optimise(block: Block) -> Block:
    return run(PASSES, block)
