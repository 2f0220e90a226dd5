"""Checks that a block is well formed: scopes, types, effects and the signatures of regions."""

from __future__ import annotations

from collections.abc import Sequence

from ad.ir.builder import TRUE, open_axes
from ad.ir.control import Cond, Loop
from ad.ir.core import BOOL, INT, Block, Op, Type, Value
from ad.ir.function import callee, functions_in
from ad.ir.primitive import dim
from ad.ir.printer import show


class InvalidIR(Exception):
    """A fault in the compiler, never in the user's program."""


def _agree(a: Value | Type, b: Value | Type) -> bool:
    if a.dtype != b.dtype or len(a.shape) != len(b.shape):
        return False
    pairs = zip(a.shape, b.shape)
    return all(m == n for m, n in pairs if isinstance(m, int) and isinstance(n, int))


def _can_take(params: Sequence[Value], args: Sequence[Value]) -> bool:
    return len(params) == len(args) and all(map(_agree, params, args))


def _fault(op: Op) -> str | None:
    if op.prim.speculatable and op.prim.has_effect(op):
        return "an op with an effect claims that it may be moved"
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
    elif (function := callee(op)) and not _can_take(function.block.params, op.args):
        return "the arguments do not fit the function"
    elif op.prim is not dim:
        types = op.prim.infer(*op.args, **op.attrs)
        if not all(map(_agree, op.results, [types] if isinstance(types, Type) else types)):
            return "the results do not have the inferred types"
    return None


def verify(top: Block, after: str = "tracing") -> Block:
    """Return `top`, or raise `InvalidIR` with the offending op marked in its text."""
    visible: set[Value] = set()

    def fail(reason: str, op: Op | None) -> None:
        raise InvalidIR(f"after {after}: {reason}\n{show(top, op)}")

    def define(values: Sequence[Value], block: Block, op: Op | None) -> None:
        for value in values:
            if value in visible:
                fail("a value is defined twice", op)
            if value.block is not block or value.op is not op:
                fail("a value names another block or op than the one that defines it", op)
            visible.add(value)

    def check(block: Block, parent: Op | None) -> None:
        define(block.params, block, None)
        for op in block.ops:
            if any(v.const is None and v not in visible for v in op.args):
                fail("an argument is out of scope", op)
            for nested in op.blocks:
                check(nested, op)
            define(op.results, block, op)
            for result in op.results:
                opened = open_axes(result)
                sizes = [n for k, n in enumerate(result.shape) if k not in opened]
                if any(isinstance(n, Value) and n not in visible for n in sizes):
                    fail("a size is out of scope", op)
            if reason := _fault(op):
                fail(reason, op)
        if any(v.const is None and v not in visible for v in block.results):
            fail("a result is out of scope", parent)
        visible.difference_update(block.params, *(op.results for op in block.ops))

    for block in (*(function.block for function in functions_in(top)), top):
        check(block, None)
    return top


def ordered_effects(block: Block) -> list[Op]:
    """The ops whose effect must happen exactly once, in program order."""
    return [op for op in block.walk() if not op.prim.pure and op.prim.has_effect(op)]


def verify_effects(before: Sequence[Op], block: Block, after: str) -> None:
    """Check that a pass has neither repeated nor reordered the `ordered_effects` of its input.

    It may drop some, with a branch that is never taken.
    """
    remaining = iter(before)
    for op in ordered_effects(block):
        if not any(old.prim is op.prim and old.attrs == op.attrs for old in remaining):
            raise InvalidIR(f"after {after}: an effect is new or out of order\n{show(block, op)}")
