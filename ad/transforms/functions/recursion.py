"""A recursive function as one loop over an explicit stack.

    def f(x):                           label, stack = ENTRY, [EXIT]
        if x < 1:                       while label != EXIT:
            return x                        if label == ENTRY:
        return x * f(x / 2)     ==>             if x < 1: result, label = x, stack.pop()
                                                else: stack += [x, AFTER]; x = x / 2
                                            else:  # AFTER
                                                result = stack.pop() * result; label = stack.pop()

Each iteration runs one of the body's `pieces`. Values go between them in registers, which are the
loop's carries. All of that is ordinary IR, so derivatives of any order, the memory budget and
lowering need no rule for recursion, and the processor's own stack is never used.
"""

from __future__ import annotations

from collections import Counter
from collections.abc import Sequence
from functools import partial
from typing import Any, NamedTuple

import numpy as np

from ad.ir import (
    FOREVER,
    INT,
    Block,
    Cond,
    Loop,
    MultiPrimitive,
    Op,
    Shape,
    Step,
    Type,
    Value,
    as_value,
    building,
    cond,
    constant,
    eliminate_dead_code,
    keeping_line,
    loop,
    parameter,
    state,
    unpack,
)
from ad.ir.builder import open_axes, type_of
from ad.ops.effects import require
from ad.ops.elementwise import select
from ad.ops.indexing import (
    conform,
    empty,
    read,
    reshape,
    resize,
    write,
)
from ad.ops.window import Window, elements
from ad.transforms.functions.pieces import Label, Pieces, around
from ad.transforms.optimise.stack_to_carry import RowCarrier
from ad.transforms.rewriter import Rewriter

#: The label to which the outermost call returns.
_EXIT = -1


class _Recurse(MultiPrimitive):
    """A call of the enclosing `function`. It only exists until `emit_recursion` has run."""

    speculatable = pure = False

    def infer(self, *args: Value, function: object, types: tuple[Type, ...]) -> list[Type]:
        return list(types)

    def has_effect(self, op: Op) -> bool:
        return True


recurse = _Recurse("recurse")


def emit_recursion(
    function: object, body: Block, args: Sequence[Value], types: Sequence[Type], limit: Value
) -> list[Value]:
    """Emit a call of `body`, in which each `recurse` of `function` is a call of `body` again.

    `body` may capture values, and has results of these `types`. Calls that nest more than `limit`
    deep raise RecursionError. Those of other functions are left as they are.
    """

    def is_call(op: Op) -> bool:
        return op.prim is recurse and op.attrs["function"] is function

    with keeping_line(), building(Block()) as flat:
        copy = _Unstacker(around(eliminate_dead_code(body), is_call))
        params = [parameter(type_of(x, open_axes(x))) for x in body.params]
        flat.results = copy.inline(body, params)
    with keeping_line():
        return _Machine(Pieces(flat, around(flat, is_call)), types, limit).emit(args)


class _Unstacker(RowCarrier):
    """A loop that is cut into pieces can only have carries."""

    def __init__(self, cut: set[Op]) -> None:
        super().__init__()
        self.cut = cut

    def loop(self, op: Loop) -> Sequence[Value]:
        return super().loop(op) if op in self.cut else Rewriter.loop(self, op)


def _too_deep() -> RecursionError:
    return RecursionError("maximum recursion depth exceeded")


class _State(NamedTuple):
    """What the loop carries. Each dtype has a stack, whose first `tops` elements are in use."""

    label: Value
    depth: Value
    stacks: dict[np.dtype, Value]
    tops: dict[np.dtype, Value]
    registers: dict[Any, Value]

    def flat(self) -> list[Value]:
        groups = self.stacks, self.tops, self.registers
        return [self.label, self.depth, *(x for group in groups for x in group.values())]

    def like(self, flat: Sequence[Value]) -> _State:
        (label, depth), stacks, tops, registers = unpack(flat, 2, len(self.stacks), len(self.tops))
        return _State(
            label,
            depth,
            dict(zip(self.stacks, stacks)),
            dict(zip(self.tops, tops)),
            dict(zip(self.registers, registers)),
        )

    def pushed(self, values: Sequence[Value]) -> _State:
        """With `values` on the stacks, such that the first is popped first."""
        stacks, tops = dict(self.stacks), dict(self.tops)
        for dtype in dict.fromkeys(x.dtype for x in values):
            mine = [x for x in reversed(values) if x.dtype == dtype]
            end = sum((elements(x.shape) for x in mine), tops[dtype])
            stack = resize(stacks[dtype], end, fill=False)
            for x in mine:
                window = _slot(stack, tops[dtype], x.shape)
                stack = write(stack, window, reshape(x, window.shape) if x.shape else x)
                tops[dtype] += elements(x.shape)
            stacks[dtype] = stack
        return self._replace(stacks=stacks, tops=tops)

    def popped(self, dtype: np.dtype, shape: Shape) -> tuple[_State, Value]:
        stack, top = self.stacks[dtype], self.tops[dtype] - elements(shape)
        x = read(stack, _slot(stack, top, shape))
        return self._replace(tops=self.tops | {dtype: top}), reshape(x, shape) if shape else x


def _slot(stack: Value, start: Value, shape: Shape) -> Window:
    if not shape:
        return Window.row(stack.shape, start)
    return Window.part(stack.shape, 0, start, elements(shape))


class _Machine:
    """Emits the loop that runs the pieces of a body."""

    def __init__(self, pieces: Pieces, types: Sequence[Type], limit: Value) -> None:
        self.pieces, self.limit = pieces, limit
        #: The type of each register.
        self.types: dict[Any, Type] = {}
        self.results = self._allocate(dict(enumerate(types)))
        #: The registers of the values that a jump to each label passes.
        self.passed = {
            label: self._allocate({x: pieces.type_of(x) for x in (*label.params, *label.kept)})
            for label in pieces.labels.values()
            if not label.follows_call
        }

    def _allocate(self, types: dict[Any, Type]) -> list[Any]:
        """A register for each of some values that are needed together.

        Values of one type share registers, so that an array is updated in place. A float scalar has
        its own, or one that needs no derivative would seem to need one.
        """
        keys, counts = [], Counter[Type]()
        for name, type_ in types.items():
            is_shared = type_.shape or type_.dtype.kind != "f"
            counts[type_] += 1
            keys.append((type_, counts[type_]) if is_shared else name)
            self.types[keys[-1]] = type_
        return keys

    def emit(self, args: Sequence[Value]) -> list[Value]:
        labels = list(self.pieces.labels.values())
        saved = (x.dtype for label in labels if label.follows_call for x in label.kept)
        stacks = {dtype: empty([0], dtype) for dtype in (INT, *saved)}
        blank = _State(as_value(0), as_value(1), stacks, dict.fromkeys(stacks, as_value(0)), {})
        first = self._jump(blank.pushed([as_value(_EXIT)]), labels[0], args, Rewriter())

        def body(_: Value, *carries: Value) -> Step:
            nexts = self._dispatch(first.like(carries), labels)
            return Step(nexts, go_on=nexts[0] > _EXIT)

        ragged: list[Sequence[int]] = [(), (), *[(0,)] * len(stacks), *[()] * len(stacks)]
        ragged += [[k for k, n in enumerate(t.shape) if n is None] for t in self.types.values()]
        last = first.like(loop(FOREVER, first.flat(), body, ragged).finals)
        return [last.registers[key] for key in self.results]

    def _dispatch(self, now: _State, labels: Sequence[Label]) -> list[Value]:
        """Run the piece that `now` is at, which is one of `labels`, by bisection."""
        if len(labels) == 1:
            return self._enter(now, labels[0])
        low, high = unpack(labels, len(labels) // 2)
        return cond(
            now.label < high[0].number,
            lambda: self._dispatch(now, low),
            lambda: self._dispatch(now, high),
        )

    def _enter(self, now: _State, label: Label) -> list[Value]:
        copy, op = Rewriter(), label.op
        if label.follows_call:
            for x in label.kept:
                now, copy.env[x] = now.popped(x.dtype, copy.shape(x.shape))
            copy.env.update((x, now.registers[key]) for x, key in zip(label.params, self.results))
        else:
            passed = dict(zip((*label.params, *label.kept), self.passed[label]))
            for x in (*label.kept, *label.params):
                value = now.registers[passed[x]]
                opened = open_axes(x) if x in label.params else ()
                shape = (value.shape[k] if k in opened else n for k, n in enumerate(x.shape))
                copy.env[x] = conform(value, copy.shape(shape))
        copy.run(label.remade)
        if op is None:
            return self._run(now, copy, self.pieces.body, 0)
        if not isinstance(op, Loop):
            return self._run(now, copy, *self.pieces.after(op))

        def leave() -> list[Value]:
            copy.env.update(zip(op.finals, copy.all(op.carries)))
            return self._run(now, copy, *self.pieces.after(op))

        # The loop's first result, its trip count, also serves as the bound on its index.
        index, bound = copy[op.index], copy[op.result]
        goes_on = index >= 0 if op.reverse else index < bound
        return cond(goes_on, lambda: self._run(now, copy, op.body, 0), leave)

    def _run(self, now: _State, copy: Rewriter, block: Block, start: int) -> list[Value]:
        """Emit `block` from `start` up to a jump, and return the carries after that."""
        labels = self.pieces.labels
        for op in block.ops[start:]:
            if op not in self.pieces.cut:
                copy.run([op])
                continue
            state.line = op.line
            if isinstance(op, Cond):
                then, otherwise = (partial(self._run, now, copy, arm, 0) for arm in op.blocks)
                return cond(copy[op.test], then, otherwise)
            if isinstance(op, Loop):
                count, *inits = copy.all(op.args)
                index = count - 1 if op.reverse else as_value(0)
                return self._jump(now, labels[op], [index, count, *inits], copy).flat()
            require(now.depth < self.limit, _too_deep)
            frame = [as_value(labels[op].number), *copy.all(labels[op].kept)]
            deeper = now.pushed(frame)._replace(depth=now.depth + 1)
            return self._jump(deeper, labels[None], copy.all(op.args), copy).flat()
        return self._leave(now, copy, block)

    def _leave(self, now: _State, copy: Rewriter, block: Block) -> list[Value]:
        """The jump at the end of `block`."""
        parent, labels = self.pieces.parents.get(block), self.pieces.labels
        results = copy.all(block.results)
        if parent is None:
            now, label = now.popped(INT, ())
            registers = self._filled(dict(zip(self.results, results)))
            return now._replace(label=label, depth=now.depth - 1, registers=registers).flat()
        if isinstance(parent, Loop):
            index = copy[parent.index] + (-1 if parent.reverse else 1)
            bound = select(results[0], copy[parent.result], index)
            return self._jump(now, labels[parent], [index, bound, *results[1:]], copy).flat()
        if parent in labels:
            return self._jump(now, labels[parent], results, copy).flat()
        copy.env.update(zip(parent.results, results))
        return self._run(now, copy, *self.pieces.after(parent))

    def _jump(self, now: _State, label: Label, args: Sequence[Value], copy: Rewriter) -> _State:
        values = dict(zip(self.passed[label], [*args, *copy.all(label.kept)], strict=True))
        return now._replace(label=as_value(label.number), registers=self._filled(values))

    def _filled(self, values: dict[Any, Value]) -> dict[Any, Value]:
        """All registers. The unused ones are blank, since keeping an array could force a copy."""
        registers = {}
        for key, (dtype, shape) in self.types.items():
            if (x := values.get(key)) is not None:
                x = conform(x, [m if n is None else n for m, n in zip(x.shape, shape)])
            else:
                x = (
                    empty([0 if n is None else n for n in shape], dtype)
                    if shape
                    else constant(0, dtype)
                )
            registers[key] = x
        return registers
