"""Taking calls apart: inlining them, and trimming a function to what its callers use."""

from __future__ import annotations

from collections.abc import Sequence

from ad.ir import Block, Function, Op, Value, callee, eliminate_dead_code
from ad.transforms.rewriter import Rewriter


class Inliner(Rewriter):
    """Replaces each call by the body of its function."""

    def op(self, op: Op) -> Sequence[Value]:
        if function := callee(op):
            return Inliner().inline(function.block, self.all(op.args))
        return super().op(op)


def trimmed(name: str, block: Block) -> tuple[Function, list[int]]:
    """`block` without dead code and unused parameters, and the positions of those that are left."""
    eliminate_dead_code(block)
    used = {*block.results, *(x for op in block.ops for x in op.inputs())}
    used |= {n for x in used for n in x.shape if isinstance(n, Value)}
    kept = [k for k, x in enumerate(block.params) if x in used]
    block.params = [block.params[k] for k in kept]
    return Function(name, block), kept
