"""Cutting a recursive function at its calls, and finding which values each piece needs."""

from __future__ import annotations

import dataclasses
from collections.abc import Callable, Iterable, Iterator

from ad.ir import Block, Cond, Loop, Op, Type, Value, walk
from ad.ir.builder import open_axes
from ad.ops.elementwise import Elementwise
from ad.ops.indexing import iota_p, read_p, window_of

#: What follows a cond is copied into both arms if it has this many ops or fewer, to save a jump.
SHORT_TAIL = 6


def around(body: Block, is_call: Callable[[Op], bool]) -> set[Op]:
    """The calls in `body`, and the loops and conds around them."""
    found: set[Op] = set()
    for op in reversed(list(body.walk())):
        if is_call(op) or any(inner in found for block in op.blocks for inner in block.ops):
            found.add(op)
    return found


@dataclasses.dataclass(eq=False)
class Label:
    """Where a piece begins: at the start, at the test of the loop `op`, or after any other `op`."""

    number: int
    op: Op | None
    #: The values that a jump to it defines.
    params: list[Value]
    #: The earlier values that are still needed, each after its sizes.
    kept: list[Value] = dataclasses.field(default_factory=list)
    #: The ops that make the other needed values, which is cheaper than keeping those.
    remade: list[Op] = dataclasses.field(default_factory=list)

    @property
    def follows_call(self) -> bool:
        return self.op is not None and not self.op.blocks


class Pieces:
    """The labels of `body`, which is cut at the ops in `cut`. Its loops there stack no rows."""

    def __init__(self, body: Block, cut: set[Op]) -> None:
        self.body, self.cut = body, cut
        self.parents = {block: op for op in body.walk() for block in op.blocks}
        self._local = {*body.params, *_defined(body.ops)}
        self._positions = {
            op: (block, k) for block in (body, *self.parents) for k, op in enumerate(block.ops)
        }
        self.labels: dict[Op | None, Label] = {}
        self._add(None, body.params, self._needed(body, 0))
        for op in (op for op in body.walk() if op in cut):
            if isinstance(op, Loop):
                self._add(op, [op.index, op.result, *op.carries], self._needed(op.body, 0))
            elif not (isinstance(op, Cond) and self._has_short_tail(op)):
                self._add(op, op.results, self._needed(*self.after(op)))

    def after(self, op: Op) -> tuple[Block, int]:
        block, position = self._positions[op]
        return block, position + 1

    def type_of(self, x: Value) -> Type:
        """The type of `x` as seen from outside the body."""
        return Type(x.dtype, tuple(None if n in self._local else n for n in x.shape))

    def _has_short_tail(self, op: Op) -> bool:
        block, start = self.after(op)
        tail = list(walk(block.ops[start:]))
        return len(tail) <= SHORT_TAIL and self.cut.isdisjoint(tail)

    def _needed(self, block: Block, start: int) -> list[Value]:
        """The local values that exist before `block.ops[start]`, and are used from there on."""
        ops, parent = block.ops[start:], self.parents.get(block)
        used = [x for op in ops for x in op.inputs()] + block.results
        if parent is not None:
            used += [x for x in self._needed(*self.after(parent)) if x not in parent.results]
        if isinstance(parent, Loop):
            used += [parent.index, parent.result, *parent.captures()]
            used += [n for n in _sizes(parent.carries) if n.block is not block]
        later = set(_defined(ops))
        return [x for x in (*used, *_sizes(used)) if x in self._local and x not in later]

    def _add(self, op: Op | None, params: list[Value], needed: list[Value]) -> None:
        label = self.labels[op] = Label(len(self.labels), op, params)
        seen = {*params, *(x.shape[axis] for x in params for axis in open_axes(x))}

        at_hand, sizes = set(needed), set(_sizes([*params, *needed]))

        def is_derived(x: Value) -> bool:
            """Whether `x` is an int or a bool that follows from values which are needed anyway."""
            if x.op is None or x.shape or x.is_float or not isinstance(x.op.prim, Elementwise):
                return False
            return all(y in at_hand for y in x.op.args if y in self._local)

        def visit(values: Iterable[Value]) -> None:
            for x in values:
                if x in self._local and x not in seen:
                    seen.add(x)
                    visit(_sizes([x]))
                    if x.op and (self._is_captured_view(x) or (x not in sizes and is_derived(x))):
                        visit(x.op.args)
                        label.remade.append(x.op)
                    else:
                        label.kept.append(x)

        visit([*_sizes(params), *needed])

    def _is_captured_view(self, x: Value) -> bool:
        op = x.op
        if op is None or not x.shape or not (op.prim.is_view or op.prim is iota_p):
            return False
        if not op.prim.pure or (op.prim is read_p and window_of(op).gathers):
            return False
        return all(self._is_captured_view(y) for y in op.args if y.shape and y in self._local)


def _sizes(values: Iterable[Value]) -> list[Value]:
    return [n for x in values for n in x.shape if isinstance(n, Value)]


def _defined(ops: Iterable[Op]) -> Iterator[Value]:
    for op in walk(ops):
        yield from op.results
        for block in op.blocks:
            yield from block.params
