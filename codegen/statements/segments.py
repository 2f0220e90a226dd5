"""Cutting a long list of statements into segments that LLVM can compile one at a time.

Its schedulers are quadratic in the length of a basic block, and its register allocator in the
number of values that are live at once. So each segment is a block of its own, and a value that is
needed two or more segments later waits in memory, where the allocator would have put it anyway.
"""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterator, Sequence
from typing import Any

from codegen import loopir as ir
from codegen.llvm.registers import I64, PTR, Cell, Value
from codegen.statements.scope import Scope

_SEGMENT = 100
#: Fewer statements than this are left whole.
_LONG = 4 * _SEGMENT


def in_segments(body: Sequence[Any], scope: Scope, inputs: Sequence[ir.Var] = ()) -> Iterator[Any]:
    """The statements, each to be emitted as it is given. `inputs` count as defined by the first."""
    if len(body) < _LONG:
        yield from body
        return
    segments = [body[start : start + _SEGMENT] for start in range(0, len(body), _SEGMENT)]
    defined = [[x for s in segment for x in ir.results(s)] for segment in segments]
    defined[0] += inputs
    first: dict[Any, int] = {x: k for k, variables in enumerate(defined) for x in variables}
    needed = [
        [x for x in dict.fromkeys(ir.mentioned(segment)) if first.get(x, k) < k - 1]
        for k, segment in enumerate(segments)
    ]
    last = {x: k for k, variables in enumerate(needed) for x in variables}
    waiting = _Waiting(scope, body)
    for k, segment in enumerate(segments):
        for x in needed[k]:
            waiting.fetch(x, is_last=last[x] == k)
        yield from segment
        for x in defined[k]:
            if x in last:
                waiting.put(x)
        scope.e.end_block()


class _Waiting:
    """The values that are out of registers."""

    def __init__(self, scope: Scope, body: Sequence[Any]) -> None:
        self.scope, self.e = scope, scope.e
        self.buffers = {s.result: s.buffer for s in body if isinstance(s, ir.Address)}
        self.cells: dict[ir.Var, Cell] = {}
        self.free: dict[Any, list[Cell]] = defaultdict(list)

    def _has_fixed_address(self, x: ir.Var) -> bool:
        return x in self.buffers and self.e.is_fixed(self.buffers[x])

    def put(self, x: ir.Var) -> None:
        value = self.scope.bound[x]
        if not isinstance(value, Value) or value.constant is not None or self._has_fixed_address(x):
            return
        root = self.scope.roots.get(x)
        if value.dtype == PTR and isinstance(root, ir.Buffer) and self.e.is_on_stack(root):
            return  # With its address in memory, the buffer could not stay in registers.
        if value.dtype == I64 and value.factors:
            return  # Nests are planned from the factors of their strides.
        free = self.free[value.dtype, value.lanes]
        cell = self.cells[x] = free.pop() if free else self.e.memory_cell(value.dtype, value.lanes)
        cell.set(value)

    def fetch(self, x: Any, is_last: bool) -> None:
        if self._has_fixed_address(x):
            self.scope[x] = self.e.address(self.buffers[x])
        elif cell := self.cells.get(x):
            self.scope[x] = cell.get()
            if is_last:
                self.free[cell.dtype, cell.lanes].append(cell)
