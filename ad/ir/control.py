"""The two ops with regions: `loop` and `cond`."""

from __future__ import annotations

import itertools
from collections.abc import Callable, Iterator, Sequence
from typing import Any, NamedTuple, TypeVar

from ad.ir.builder import (
    FALSE,
    TRUE,
    appending,
    as_size,
    as_value,
    building,
    decided,
    define,
    emit,
    keeping_line,
    open_axes,
    parameter,
    type_of,
)
from ad.ir.core import INT, PRIMITIVES, Block, Op, Size, Type, Value
from ad.ir.primitive import Primitive

T = TypeVar("T")
FOREVER = 2**63 - 1  # The count of a loop that only its predicate ends.
LOOP, COND = Primitive("loop"), Primitive("cond")


class Step(NamedTuple):
    """What one iteration yields: the next carries, rows to stack, and whether to go on."""

    nexts: Sequence[Value]
    rows: Sequence[Value] = ()
    go_on: Value = TRUE


class Loop(Op):
    """Up to `count` iterations, the last being the first whose `go_on` is false.

    `carries` start as `inits`, move to `nexts` and end as `finals`; their open axes may change
    size. Iteration `index` puts `rows[k]` at `stacks[k][index]`. A `reverse` loop counts down, and
    never stops early.
    """

    def __init__(self, count: Value, inits: Sequence[Value], body: Block, reverse: bool) -> None:
        super().__init__(LOOP, [count, *inits], {"reverse": reverse})
        self.body, self.blocks, self.reverse = body, (body,), reverse

    @property
    def count(self) -> Value:
        return self.args[0]

    @property
    def inits(self) -> list[Value]:
        return self.args[1:]

    @property
    def index(self) -> Value:
        return self.body.params[0]

    @property
    def carries(self) -> list[Value]:
        return self.body.params[1:]

    @property
    def go_on(self) -> Value:
        return self.body.results[0]

    @property
    def nexts(self) -> list[Value]:
        return self.body.results[1 : len(self.args)]

    @property
    def rows(self) -> list[Value]:
        return self.body.results[len(self.args) :]

    @property
    def finals(self) -> list[Value]:
        return self.results[1 : len(self.args)]

    @property
    def stacks(self) -> list[Value]:
        return self.results[len(self.args) :]

    @property
    def ragged(self) -> list[tuple[int, ...]]:
        """For each carry, the axes that may change size."""
        return [open_axes(carry) for carry in self.carries]

    @property
    def trips(self) -> Value:
        """The trip count: how many iterations ran."""
        return self.count if self.go_on is TRUE else self.results[0]

    def flows(self) -> Iterator[tuple[Value, Sequence[Value]]]:
        yield self.results[0], ()
        for carry, final, *sources in zip(self.carries, self.finals, self.inits, self.nexts):
            yield carry, sources
            yield final, [carry]
        yield from ((stack, [row]) for stack, row in zip(self.stacks, self.rows))

    def controls(self) -> Sequence[Value]:
        return self.count, self.go_on

    def prune(self, live: set[Value]) -> None:
        carried = [True] + [carry in live for carry in self.carries]
        kept = carried + [stack in live for stack in self.stacks]
        for values in (self.args, self.body.params, self.body.results, self.results):
            values[:] = [value for value, keep in zip(values, kept) if keep]

    def add_row(self, row: Value) -> Value:
        """Stack one more value of the body, whose shape is the same in every iteration."""
        for known, stack in zip(self.rows, self.stacks):
            if known is row:
                return stack
        self.body.results.append(row)
        self.results.append(self._define(Type(row.dtype, (as_size(self.trips), *row.shape))))
        return self.results[-1]

    def add_carry(self, init: Value, ragged: Sequence[int], step: Callable[..., Value]) -> Value:
        """Carry one more value, which `step` advances at the end of the body."""
        return self.add_carries([init], [ragged], lambda carry: [step(carry)])[0]

    def add_carries(
        self,
        inits: Sequence[Value],
        ragged: Sequence[Sequence[int]],
        step: Callable[..., Sequence[Value]],
    ) -> list[Value]:
        """As `add_carry`, for values that advance together."""
        at, types = len(self.args), [type_of(*pair) for pair in zip(inits, ragged, strict=True)]
        with appending(self.body):
            following = step(*map(parameter, types))
        self.args += inits
        self.body.results[at:at] = following
        self.results[at:at] = finals = [self._define(type_) for type_ in types]
        return finals

    def _define(self, type_: Type) -> Value:
        assert self.results[0].block is not None
        return define(type_, self.results[0].block, self)


class Cond(Op):
    """Run `blocks[0]` if `test` holds, else `blocks[1]`."""

    def __init__(self, test: Value, then: Block, otherwise: Block) -> None:
        super().__init__(COND, [test], {})
        self.test, self.blocks = test, (then, otherwise)

    def flows(self) -> Iterator[tuple[Value, Sequence[Value]]]:
        return zip(self.results, zip(*(block.results for block in self.blocks)))

    def prune(self, live: set[Value]) -> None:
        kept = [result in live for result in self.results]
        for values in (self.results, *(block.results for block in self.blocks)):
            values[:] = [value for value, keep in zip(values, kept) if keep]


def unpack(flat: Sequence[T], *lengths: int) -> list[list[T]]:
    """A flat list of carries or operands as groups of these `lengths`, and then the rest."""
    ends = [0, *itertools.accumulate(lengths), None]
    return [list(flat[start:stop]) for start, stop in itertools.pairwise(ends)]


def loop_body(count: Value, types: Sequence[Type]) -> Block:
    """An empty body whose parameters are the index and the carries."""
    body = Block(is_loop=True)
    body.count = count
    with building(body):
        for type_ in (Type(INT), *types):
            parameter(type_)
    return body


def close_loop(body: Block, inits: Sequence[Value], step: Step, reverse: bool = False) -> Loop:
    assert body.count is not None
    body.results = [step.go_on, *step.nexts]
    op = Loop(body.count, inits, body, reverse)
    emit(op, [Type(INT), *(type_of(carry, open_axes(carry)) for carry in op.carries)])
    for row in step.rows:
        body.results.append(row)
        op.results.append(op._define(Type(row.dtype, (as_size(op.trips), *row.shape))))
    return op


def loop(
    count: Size,
    inits: Sequence[Value],
    body: Callable[..., Step],
    ragged: Sequence[Sequence[int]] | None = None,
    reverse: bool = False,
) -> Loop:
    """Emit a loop of `body(index, *carries)`. `count` is not negative.

    `ragged` gives, for each carry, the axes that change size.
    """
    ragged = ragged or [()] * len(inits)
    for init in inits:
        init.note_overwritten()
    block = loop_body(as_value(count), [type_of(v, axes) for v, axes in zip(inits, ragged)])
    with keeping_line(), building(block):
        step = body(*block.params)
    return close_loop(block, inits, step, reverse)


def arm(test: Value, outcome: bool) -> Block:
    block = Block()
    block.facts[test] = TRUE if outcome else FALSE
    if test.op and test.op.prim is PRIMITIVES["invert"]:
        block.facts[test.op.args[0]] = FALSE if outcome else TRUE
    return block


def joined_type(a: Value, b: Value) -> Type:
    return type_of(a, [k for k, (m, n) in enumerate(zip(a.shape, b.shape)) if m != n])


def close_cond(test: Value, then: Block, otherwise: Block) -> list[Value]:
    """Emit a cond of two finished blocks. What both return alike does not go through it."""
    pairs = list(zip(then.results, otherwise.results, strict=True))
    differing = list(dict.fromkeys((a, b) for a, b in pairs if a is not b))
    merged: dict[Any, Value] = {(TRUE, FALSE): test}
    differing = [pair for pair in differing if pair not in merged]
    then.results, otherwise.results = [a for a, _ in differing], [b for _, b in differing]
    if differing or then.ops or otherwise.ops:
        types = [joined_type(*pair) for pair in differing]
        merged.update(zip(differing, emit(Cond(test, then, otherwise), types)))
    return [a if a is b else merged[a, b] for a, b in pairs]


def cond(
    test: Value, then: Callable[[], Sequence[Value]], otherwise: Callable[[], Sequence[Value]]
) -> list[Value]:
    test = decided(test)
    if test.const is not None:
        return list(then() if test.const else otherwise())
    blocks = arm(test, True), arm(test, False)
    for block, run in zip(blocks, (then, otherwise)):
        with keeping_line(), building(block):
            block.results = list(run())
    return close_cond(test, *blocks)
