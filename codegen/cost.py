"""Rough estimates of how much work statements do, in simple instructions."""

from __future__ import annotations

import math
from collections.abc import Callable, Iterable
from typing import Any

from codegen import loopir as ir
from codegen.llvm.registers import F64, I64, Size, Value
from codegen.maths import operations

#: The stand-in for a size that is not known yet.
GUESS = 64
_MOST = 2.0**60


def guess(size: ir.Size) -> int:
    return size if isinstance(size, int) else GUESS


def estimate(body: Iterable[ir.Statement], size: Callable[[ir.Size], Size] = guess) -> Any:
    """The work of `body`: an int, or a register if `size` gives registers."""

    def real(atom: ir.Size) -> float | Value:
        number = size(atom)
        return number.cast(F64) if isinstance(number, Value) else float(number)

    # In floating point, because the trip counts of nested `while` loops overflow any integer.
    total = _total(body, real)
    if isinstance(total, Value):
        return total.e.minimum(total, _MOST).cast(I64)
    return int(min(_MOST, total))


def _total(body: Iterable[ir.Statement], size: Callable[[ir.Size], Any]) -> Any:
    return sum(_work(statement, size) for statement in body)


def _work(statement: ir.Statement, size: Callable[[ir.Size], Any]) -> Any:
    match statement:
        case ir.Let(_, operation):
            return operations.cost(operation, 1)
        case ir.Nest(_, extents, body):
            stored = [s.target.dtype.itemsize for s in body if isinstance(s, ir.Store)]
            lanes = 16 if max(stored, default=8) <= 4 else 8
            # Moving a vector takes about twice as long as computing one.
            point = _total(body, size) + sum(isinstance(s, ir.Load | ir.Store) for s in body)
            return math.prod(map(size, extents)) * (point / lanes) + len(body)
        case ir.Loop(count=count, body=body) | ir.Parallel(count=count, body=body):
            return size(count) * (_total(body, size) + 1)
        case ir.If(_, then, otherwise):
            return _total(then.body, size) + _total(otherwise.body, size)
        case ir.Kernel("matmul", [out], [a, *_]):
            return math.prod(map(size, (*out.shape, a.shape[-1]))) * (out.dtype.itemsize / 64) + 1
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

    _work(statement, note)
    return all(isinstance(size, int) for size in sizes)
