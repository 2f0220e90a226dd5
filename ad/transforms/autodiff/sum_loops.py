"""Loops that only add to a total need no tape: each trip is reversed as soon as it has run.

    for i in range(n):                  for i in range(n):
        total += f(x, i)        ==>         total += f(x, i)
                                            slope += the gradient of f(x, i)

The backward pass of the loop is then `slope` times the cotangent of the total.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence

from ad.ir import Cond, Loop, Value, constant
from ad.ir.analysis import flow_graph, reachable
from ad.ir.builder import inserting
from ad.ops.elementwise import add, subtract
from ad.ops.indexing import zeros_like


def running_total(op: Loop, active: set[Value]) -> int | None:
    """The position of the only active carry, if it is a scalar to which each trip just adds."""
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


def add_slopes(
    op: Loop,
    position: int,
    starts: dict[Value, Value | None],
    reverse: Callable[[Sequence[Value], Sequence[Value]], list[Value]],
) -> dict[Value, Value]:
    """Make `op` sum the gradient of its total, with respect to each captured value in `starts`.

    `reverse(outputs, cotangents)` emits the backward pass of one trip.
    """
    total = op.nexts[position]
    with inserting(op):
        inits = [zeros_like(x) if start is None else start for x, start in starts.items()]

    def step(*sums: Value) -> list[Value]:
        # As outputs, the captures start from their sums so far, and are added to in place.
        return reverse([total, *starts], [constant(1, total.dtype), *sums])

    return dict(zip(starts, op.add_carries(inits, [()] * len(inits), step)))
