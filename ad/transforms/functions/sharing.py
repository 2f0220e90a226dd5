"""Sharing the code of a helper that is called many times, so that it is compiled once.

The tracer inlines every call. Once enough calls have made the same ops, the ops of each further one
are replaced by a `call` of one function:

    a = exp(x); b = a * y; c = tanh(b)      ==>      a, b, c = call(x, y)

Every value stays what it was, and is now a result of the call, so the tracer need not know. The
results that nothing uses are dropped later. Loops and effects stay where they are.
"""

from __future__ import annotations

from collections import Counter
from collections.abc import Hashable, Iterator, Sequence
from typing import Any

from ad.ir import Block, Cond, Function, Loop, Op, Value, dim, keeping_line, state, walk
from ad.ir.builder import FOLD_LIMIT, appending, open_axes
from ad.ops.indexing import conform, iota_p, read_p, resize, write_p
from ad.transforms.cost import code_size, is_cheap_to_copy
from ad.transforms.functions.calls import call
from ad.transforms.rewriter import Rewriter
from ad.transforms.tape.residuals import reads_little

#: Less code than this is never shared, nor is code that is not much larger than its arguments.
LEAST_SIZE, SIZE_PER_ARGUMENT = 24, 2
#: How much of one piece of code is inlined first. In a loop, where fission and threads need to see
#: every op, it is far more.
INLINED, INLINED_IN_LOOPS = 300, 4000


class Sharing:
    """The code that the calls of one trace have made."""

    def __init__(self) -> None:
        self._templates: dict[Hashable, _Template] = {}

    def share(self, name: str, ops: list[Op]) -> None:
        """Replace what can be shared of `ops`, which end the current block, if that is due."""
        if code_size(ops) < LEAST_SIZE or (parts := _partition(ops)) is None:
            return
        before, body, after = parts
        outer: dict[Value, None] = {}
        key, size = (name, *_tokens(body, {}, outer)), code_size(body)
        if size < max(LEAST_SIZE, SIZE_PER_ARGUMENT * sum(x.const is None for x in outer)):
            return
        template = self._templates.setdefault(key, _Template(list(outer)))
        results = [x for op in body if not _is_view(op) for x in op.results]
        if not (results and template.is_due(size)):
            return
        # Views cost nothing, and the simplifier must see them. They are made again after the call.
        views = [op for op in body if _is_view(op)]
        function, args = template.function(name, body, list(outer), results)
        made = Op(call, args, {"function": function}, results, state.line)
        for op in (made, *views, *after):
            for x in op.results:
                x.redefine(op)
        state.stack[-1].ops[-len(ops) :] = [*before, made, *views, *after]


class _Template:
    """Code that has been made before, at first from the values `outer`."""

    def __init__(self, outer: list[Value]) -> None:
        self._first = outer
        #: The positions in `outer` of the arguments: all but the constants that never differ.
        self._varying = {
            k for k, x in enumerate(outer) if x.const is None or x.const.size > FOLD_LIMIT
        }
        self._sizes: Counter[Block] = Counter()
        self._function: Function | None = None

    def is_due(self, size: int) -> bool:
        """Count one more use. Those in other branches or in discarded loop bodies do not add up."""
        self._sizes[state.stack[-1]] += size
        limit = INLINED_IN_LOOPS if any(block.is_loop for block in state.stack) else INLINED
        return sum(self._sizes[block] for block in state.stack) > max(limit, 2 * size)

    def function(
        self, name: str, body: list[Op], outer: list[Value], results: list[Value]
    ) -> tuple[Function, list[Value]]:
        """The function, and the arguments with which it does what `body` does."""
        varying = self._varying | {k for k, x in enumerate(outer) if x is not self._first[k]}
        args = [outer[k] for k in sorted(varying)]
        if self._function is None or varying != self._varying:
            copy = Rewriter()
            with keeping_line(), appending(Block()) as block:
                copy.parameters(args)
                copy.run(body)
                block.results = [conform(copy[x], copy.shape(x.shape)) for x in results]
            self._function, self._varying = Function(name, block), varying
        return self._function, args


def _is_view(op: Op) -> bool:
    return op.prim.is_view or op.prim is iota_p


def _partition(ops: Sequence[Op]) -> tuple[list[Op], list[Op], list[Op]] | None:
    """The ops that can go in a function, between those that must come before and after it."""
    before, body, after = list[Op](), list[Op](), list[Op]()
    inside, later, owned = set[Value](), set[Value](), set[Value]()
    for op in ops:
        # Markers belong to a derivative, which may still refer to the ops around them.
        if not (op.prim.pure or op.has_effect):
            return None
        inputs = op.inputs()
        is_free = inside.isdisjoint(inputs)
        if later.isdisjoint(inputs) and _can_share(op, is_free, inside, owned):
            body.append(op)
            inside.update(op.results)
            if not op.prim.is_view or op.args[0] in owned:
                owned.update(op.results)
        elif is_free and not after:
            before.append(op)
        else:
            after.append(op)
            later.update(op.results)
    return before, body, after


def _can_share(op: Op, is_free: bool, inside: set[Value], owned: set[Value]) -> bool:
    """`inside` are the function's values so far, `owned` those of them with memory of their own."""
    for each in walk([op]):
        if isinstance(each, Loop) or each.has_effect or not each.prim.pure:
            return False
        if each.prim.varies_with(each) is not None:
            return False  # A custom rule is made afresh by each call.
    if op.prim is dim or any(open_axes(x) or not inside.isdisjoint(x.shape) for x in op.results):
        return False
    if is_free and not any(x.shape or x.is_float for x in op.results):
        return False  # Proofs about indices need to see their arithmetic.
    # A call takes time in proportion to its arrays, and its derivative does too.
    is_partial = op.prim in (write_p, resize) or (op.prim is read_p and reads_little(op))
    borrowed = op.captures() if isinstance(op, Cond) else op.args[:is_partial]
    return all(x in owned or is_cheap_to_copy(x) for x in borrowed)


def _tokens(
    ops: Sequence[Op], numbers: dict[Value, int], outer: dict[Value, None]
) -> Iterator[Any]:
    """What `ops` do, whichever values they start from. `outer` gets those, each after its sizes."""

    def token(x: Value) -> Any:
        if x.const is not None and not (x.shape or x.is_float):
            return x
        if x in numbers:
            return numbers[x]
        type_ = x.dtype, *(n if isinstance(n, int) else (token(n),) for n in x.shape)
        numbers[x], outer[x] = len(numbers), None
        return type_

    for op in ops:
        yield op.prim, *op.attrs.items(), *map(token, op.args)
        for block in op.blocks:
            yield from _tokens(block.ops, numbers, outer)
            yield tuple(map(token, block.results))
        for x in op.results:
            numbers[x] = len(numbers)
