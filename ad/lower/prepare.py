"""The last rewrites of the array IR, which put it in the form that lowering expects."""

from __future__ import annotations

from collections import Counter, defaultdict
from collections.abc import Sequence

from ad.ir import TRUE, Block, Loop, Op, Step, Value, as_size, loop, made_by
from ad.ir.builder import open_axes
from ad.ops.elementwise import add
from ad.ops.indexing import conform, empty, is_intact, resize, uniform, write
from ad.ops.products import matmul
from ad.ops.window import Window
from ad.transforms.rewriter import Rewriter


def prepare(block: Block) -> Block:
    """Turn stacked rows into carried arrays, and `a @ b + c` into one product."""
    return _Preparer(block).function(block)


class _Preparer(Rewriter):
    def __init__(self, block: Block) -> None:
        super().__init__()
        self.uses = Counter(block.results)
        for op in block.walk():
            self.uses.update(op.args + [x for inner in op.blocks for x in inner.results])

    def op(self, op: Op) -> Sequence[Value]:
        if op.prim is add:
            for term, other in (op.args, op.args[::-1]):
                if self.uses[term] == 1 and term.block is op.result.block:
                    product, addend = made_by(self[term], matmul), self[other]
                    if product and len(product.args) == 2 and uniform(addend).shape:
                        if all(map(is_intact, product.args)):
                            return [matmul(*product.args, addend)]
        return super().op(op)

    def loop(self, op: Loop) -> Sequence[Value]:
        count, carried, grows = self[op.count], len(op.carries), op.go_on is not TRUE
        shapes = [self.shape(row.shape) for row in op.rows]
        # A row is written as soon as it exists, so that what it views can then be updated.
        due = defaultdict(list)
        for k, row in enumerate(op.rows):
            due[row.op if row.block is op.body else None].append(k)

        def body(index: Value, *params: Value) -> Step:
            stacks = list(params[carried:])
            self.env.update(zip(op.body.params, (index, *params)))
            for inner in (None, *op.body.ops):
                self.run([inner] if inner else [])
                for k in due.get(inner, ()):
                    stack = resize(stacks[k], index + 1, fill=False) if grows else stacks[k]
                    row = conform(self[op.rows[k]], shapes[k])
                    stacks[k] = write(stack, Window.row(stack.shape, index), row)
            return Step(self.all(op.nexts) + stacks, (), self[op.go_on])

        blanks = [empty((0 if grows else count, *s), r.dtype) for s, r in zip(shapes, op.rows)]
        ragged = [open_axes(carry) for carry in op.carries] + [(0,) * grows] * len(blanks)
        new = loop(count, self.all(op.inits) + blanks, body, ragged, op.reverse)
        stacks = [conform(x, (as_size(new.trips), *x.shape[1:])) for x in new.finals[carried:]]
        return [new.trips, *new.finals[:carried], *stacks]
