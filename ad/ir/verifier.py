"""Checks that a block is well formed: scopes, types and the signatures of regions."""

from __future__ import annotations

from ad.ir.builder import TRUE, open_axes
from ad.ir.control import Cond, Loop
from ad.ir.core import BOOL, INT, Block, Op, Type, Value
from ad.ir.primitive import dim
from ad.ir.printer import show


class InvalidIR(Exception):
    """A fault in the compiler, never in the user's program."""


def _agree(a: Value | Type, b: Value | Type) -> bool:
    if a.dtype != b.dtype or len(a.shape) != len(b.shape):
        return False
    pairs = zip(a.shape, b.shape)
    return all(m == n for m, n in pairs if isinstance(m, int) and isinstance(n, int))


def _fault(op: Op) -> str | None:
    if isinstance(op, Loop):
        if not (_agree(op.count, Type(INT)) and _agree(op.go_on, Type(BOOL))):
            return "the count must be an int64 and the predicate a bool"
        if op.reverse and op.go_on is not TRUE:
            return "a reverse loop stops early"
        for carry, *others in zip(op.carries, op.inits, op.nexts, op.finals, strict=True):
            if not all(_agree(carry, other) for other in others):
                return "a carry changes type"
        if any(isinstance(n, Value) and n.block is op.body for row in op.rows for n in row.shape):
            return "a stacked row changes shape"
    elif isinstance(op, Cond):
        for result, *arms in zip(op.results, *(b.results for b in op.blocks), strict=True):
            if not all(_agree(result, value) for value in arms):
                return "the branches disagree"
    elif op.prim is not dim and not op.blocks:
        types = op.prim.infer(*op.args, **op.attrs)
        if not all(map(_agree, op.results, [types] if isinstance(types, Type) else types)):
            return "the results do not have the inferred types"
    return None


def verify(top: Block, after: str = "tracing") -> Block:
    def fail(reason: str, op: Op | None) -> None:
        raise InvalidIR(f"after {after}: {reason}\n{show(top, op)}")

    def check(block: Block, visible: set[Value], parent: Op | None) -> None:
        visible = visible | set(block.params)
        for op in block.ops:
            if any(v.const is None and v not in visible for v in op.args):
                fail("an argument is out of scope", op)
            for nested in op.blocks:
                check(nested, visible, op)
            for result in op.results:
                opened = open_axes(result)
                sizes = [n for k, n in enumerate(result.shape) if k not in opened]
                if any(isinstance(n, Value) and n not in {*op.results} | visible for n in sizes):
                    fail("a size is out of scope", op)
            visible.update(op.results)
            if reason := _fault(op):
                fail(reason, op)
        if any(v.const is None and v not in visible for v in block.results):
            fail("a result is out of scope", parent)

    check(top, set(), None)
    return top
