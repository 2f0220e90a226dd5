"""The meaning of the IR, in NumPy. Every pass is tested by evaluating before and after."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import numpy as np

from ad.ir.control import Cond, Loop
from ad.ir.core import Block, Op, Value


class Evaluator:
    def __init__(self, env: dict[Value, Any] | None = None) -> None:
        self.env = env or {}

    def __getitem__(self, value: Value) -> Any:
        return self.env[value] if value.const is None else value.const

    def block(self, block: Block, args: Sequence[Any] = ()) -> list[Any]:
        self.env.update(zip(block.params, args, strict=True))
        for op in block.ops:
            self.op(op)
        return [self[value] for value in block.results]

    def op(self, op: Op) -> None:
        args = [self[value] for value in op.args]
        if isinstance(op, Loop):
            results = self.loop(op, *args)
        elif isinstance(op, Cond):
            results = self.block(op.blocks[0 if args[0] else 1])
        else:
            data = op.prim.evaluate(*args, **op.attrs)
            data = data if isinstance(data, tuple) else (data,)
            results = [np.asarray(item, v.dtype)[()] for item, v in zip(data, op.results)]
        self.env.update(zip(op.results, results))

    def loop(self, op: Loop, count: int, *carries: Any) -> list[Any]:
        trips = []
        for index in range(count)[:: -1 if op.reverse else 1]:
            go_on, *rest = self.block(op.body, [np.int64(index), *carries])
            carries = tuple(rest[: len(carries)])
            trips.append(rest[len(carries) :])
            if not go_on:
                break
        stacks = []
        for k, row in enumerate(op.rows):
            shape = [self[n] if isinstance(n, Value) else n for n in row.shape]
            stack = np.array([trip[k] for trip in trips], row.dtype).reshape(len(trips), *shape)
            stacks.append(stack[::-1] if op.reverse else stack)
        return [np.int64(len(trips)), *carries, *stacks]


def evaluate(block: Block, *args: Any) -> list[Any]:
    with np.errstate(all="ignore"):
        return Evaluator().block(
            block, [np.asarray(x, p.dtype)[()] for x, p in zip(args, block.params)]
        )
