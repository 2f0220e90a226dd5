"""Stacked rows as carried arrays, so that later passes know one way for a loop to store."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Sequence

from ad.ir import TRUE, Loop, Op, Size, Step, Value, as_size, loop
from ad.ops.indexing import conform, empty, resize, write
from ad.ops.window import Window
from ad.transforms.rewriter import Rewriter


class RowCarrier(Rewriter):
    """Turns `stack x` into `next write(rows, index, x)`. Loops that may stop grow `rows`."""

    def loop(self, op: Loop) -> Sequence[Value]:
        count, carried, grows = self[op.count], len(op.carries), op.go_on is not TRUE

        def body(index: Value, *params: Value) -> Step:
            self.env.update(zip(op.body.params, (index, *params)))
            stacks = self.trip(op.body.ops, index, op.rows, params[carried:], grows)
            return Step(self.all(op.nexts) + stacks, (), self[op.go_on])

        blanks = self.blanks(op.rows, 0 if grows else count)
        ragged = op.ragged + [(0,) * grows] * len(blanks)
        new = loop(count, self.all(op.inits) + blanks, body, ragged, op.reverse)
        stacks = [conform(x, (as_size(new.trips), *x.shape[1:])) for x in new.finals[carried:]]
        return [new.trips, *new.finals[:carried], *stacks]

    def blanks(self, rows: Sequence[Value], count: Size) -> list[Value]:
        return [empty((count, *self.shape(row.shape)), row.dtype) for row in rows]

    def trip(
        self,
        ops: Sequence[Op],
        index: Value,
        rows: Sequence[Value],
        stacks: Sequence[Value],
        grows: bool = False,
    ) -> list[Value]:
        """Run `ops`, and return the `stacks` with `rows` written at `index`."""
        # A row is written as soon as it exists, so that what it views can then be updated.
        due, inside, results = defaultdict(list), set(ops), list(stacks)
        for k, row in enumerate(rows):
            due[row.op if row.op in inside else None].append(k)
        for op in (None, *ops):
            self.run([op] if op else [])
            for k in due.get(op, ()):
                stack = resize(stacks[k], index + 1, fill=False) if grows else stacks[k]
                row = conform(self[rows[k]], stack.shape[1:])
                results[k] = write(stack, Window.row(stack.shape, index), row)
        return results
