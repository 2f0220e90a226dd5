"""Loops that only add to a total need no tape: each iteration is reversed as soon as it has run.

    for i in range(n):                  for i in range(n):
        total += sin(w * x[i])    ==>       total += sin(w * x[i])
                                            gradient += cos(w * x[i]) * x[i]
    return log(total)                   dw = (1 / total) * gradient

The total's cotangent, `1 / total` here, is not known while the loop runs. But it is the same for
every iteration, so the loop takes it to be 1, and the backward pass multiplies by it afterwards.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence

from ad.ir import Cond, Loop, Value
from ad.ir.analysis import flow_graph, reachable
from ad.ir.builder import inserting
from ad.ops.elementwise import add, cast, mul0, subtract
from ad.ops.indexing import zeros_like
from ad.transforms.remat.budget import Budget
from ad.transforms.tape.cotangents import Cotangents


def running_total(op: Loop, active: set[Value]) -> int | None:
    """The position of the only active carry, if it is a scalar to which the body just adds."""
    varying = [k for k, carry in enumerate(op.carries) if carry in active]
    if len(varying) != 1 or op.carries[varying[0]].shape or not active.isdisjoint(op.stacks):
        return None
    # A user's rule need not be linear in the cotangent.
    if any(inner.prim.varies_with(inner) is not None for inner in op.body.walk()):
        return None
    carry, following = op.carries[varying[0]], op.nexts[varying[0]]
    sources, users = flow_graph(op.body.ops, lambda _, value: value in active)
    partial = reachable([carry], users)

    def passes_on(value: Value) -> bool:
        among = [origin in partial for origin in sources[value]]
        if value.op is None or isinstance(value.op, Loop | Cond):
            return all(among)
        if value.op.prim is add:
            return sum(among) == 1
        return value.op.prim is subtract and among == [True, False]

    is_sum = all(not value.shape and passes_on(value) for value in partial - {carry})
    return varying[0] if is_sum and following in partial else None


class Summed:
    """The plan for a loop whose only active carry is the total at `position`.

    `starts` has each active value that the body captures. Its gradient is summed from zero, or from
    the sum given for it, which is then updated in place. `budget` is for loops in the body.
    """

    def __init__(
        self, op: Loop, position: int, starts: dict[Value, Value | None], budget: Budget | None
    ) -> None:
        self.op, self.position, self.starts, self.budget = op, position, starts, budget
        #: The results that the loop has gained, if `extend` has run.
        self.gradients: dict[Value, Value] | None = None

    def extend(self, step: Callable[..., Sequence[Value]]) -> None:
        """Carry a gradient for each capture. `step(*gradients)` adds those of one iteration."""
        with inserting(self.op):
            inits = [zeros_like(x) if start is None else start for x, start in self.starts.items()]
        finals = self.op.add_carries(inits, [()] * len(inits), step)
        self.gradients = dict(zip(self.starts, finals))

    def backward(self, sums: Cotangents) -> None:
        """Take the cotangent of the total to its initial value and to the captures."""
        assert self.gradients is not None
        cotangent = sums.take_dense(self.op.finals[self.position])
        sums.add(self.op.inits[self.position], cotangent)
        for value, gradient in self.gradients.items():
            if self.starts[value] is not None:
                del sums.dense[value]  # The gradient includes it.
            sums.add(value, mul0(cast(cotangent, gradient.dtype), gradient))
