"""Runs of ops whose intermediates are recomputed rather than kept."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

from ad.ir import Op, Primitive, Value, recording
from ad.ops.effects import barrier, marker
from ad.transforms.remat.replay import Replay, Rerun
from ad.transforms.tape.cotangents import Cotangents


class _Bracket(Primitive):
    """Two of these with one `token` enclose the ops. They compute nothing, and die unused."""

    speculatable = pure = False

    def infer(self, token: object) -> list[Any]:
        return []

    def evaluate(self, token: object) -> tuple[Any, ...]:
        return ()


bracket = _Bracket("checkpoint")


def opening(ops: Sequence[Op], closing: int) -> int:
    """The position of the bracket that `ops[closing]` closes; its own if there is none."""
    earlier = range(closing - 1, -1, -1)
    return next((k for k in earlier if ops[k].attrs == ops[closing].attrs), closing)


def recompute(ops: Sequence[Op], sums: Cotangents) -> tuple[list[Value], Rerun] | None:
    """Run `ops` again, if their results have cotangents. The copy takes those from `sums`.

    The active values that `ops` use are returned too, one for each input of the copy.
    """
    defined = dict.fromkeys(result for op in ops for result in op.results)
    outputs = [value for value in defined if value in sums]
    if not outputs:
        return None
    cotangents: list[Value | None] = [sums.take(value) for value in outputs]
    used = dict.fromkeys(x for op in ops for x in op.inputs() if x not in defined)
    varying = [value for value in used if value in sums.active]
    replay = Replay(ops)
    for value in used:
        if value.shape and value.is_float and value.const is None:
            replay.env[value] = barrier(value, cotangents[-1])
    with recording() as copy:
        inputs = [marker(replay[value]) for value in varying]
        replay.env.update(zip(varying, inputs))
        replay.run(ops)
    # As outputs, the inputs start from their sums so far, and are added to in place.
    cotangents += [sums.take(value) for value in varying]
    return varying, Rerun(copy, inputs, replay.all(outputs) + inputs, cotangents)
