"""Rough estimates of how much work statements do, in simple instructions."""

from __future__ import annotations

import math
from collections.abc import Callable, Iterable
from typing import Any

from codegen import loopir as ir
from codegen import scalar

#: The stand-in for a size that is not known yet.
GUESS = 64


def guess(size: ir.Size) -> int:
    return size if isinstance(size, int) else GUESS


def estimate(body: Iterable[ir.Statement], size: Callable[[ir.Size], Any] = guess) -> Any:
    """The work of `body`. It is a register if `size` gives registers."""
    return sum(_estimate(statement, size) for statement in body)


def _estimate(statement: ir.Statement, size: Callable[[ir.Size], Any]) -> Any:
    match statement:
        case ir.Let(result, operation) if result.dtype is not None:
            return int(scalar.cost(operation, result.dtype, 1))
        case ir.Nest(_, extents, body):
            return math.prod(map(size, extents)) * estimate(body) // 8 + len(body)
        case ir.Loop(count=count, body=body) | ir.Parallel(count=count, body=body):
            return size(count) * (estimate(body, size) + 1)
        case ir.If(_, then, otherwise):
            return estimate(then.body, size) + estimate(otherwise.body, size)
        case ir.Kernel("matmul", [out], [a, *_]):
            return math.prod(map(size, (*out.shape, a.shape[-1]))) // 16 + 1
        case ir.Kernel(_, outputs, inputs):
            return 4 * sum(math.prod(map(size, view.shape)) for view in (*outputs, *inputs))
        case ir.Host():
            return 4000
    return 1


def is_static(statement: ir.Statement) -> bool:
    """Whether every size that the statement's work depends on is a constant."""
    sizes: list[ir.Size] = []

    def note(size: ir.Size) -> int:
        sizes.append(size)
        return 1

    _estimate(statement, note)
    return all(isinstance(size, int) for size in sizes)
