"""Choosing the code that is written once, as a function, and called from wherever it is wanted.

LLVM's time grows with the text that it is given, and faster than that with one function's length.
So equal nests and kernels share a function, and a long body calls its nests, kernels and elementary
functions. A small program, or a short loop of brief nests, stays as it is: there a call would show.
"""

from __future__ import annotations

from collections import Counter
from collections.abc import Hashable, Sequence
from dataclasses import dataclass
from typing import Any

from codegen import cost
from codegen import loopir as ir
from codegen.llvm.target import Target
from codegen.maths.elementary import FUNCTIONS

#: A body is long if it has more statements than this, counting those of its nests.
_LONG_BODY = 1000
#: A body with more elementary functions than this calls them.
_MOST_FUNCTIONS = 24
#: With this many copies, even brief code is shared: they would crowd the instruction cache.
_MANY_COPIES = 8


@dataclass(frozen=True)
class Pattern:
    """A nest or kernel apart from the names of its variables."""

    key: Hashable
    #: The variables that it takes from outside, in order of appearance.
    free: Sequence[ir.Var]


class Sharing:
    """What to call: `patterns` by the `id` of a statement, and `functions` by their results."""

    def __init__(self, program: ir.Program, target: Target) -> None:
        self.functions: set[ir.Var] = set()
        found: list[tuple[ir.Statement, Pattern, bool]] = []
        for body in ir.all_bodies(program):
            lets = [s.result for s in body if isinstance(s, ir.Let) and s.operation in FUNCTIONS]
            if len(lets) > _MOST_FUNCTIONS:
                self.functions.update(lets)
            length = sum(len(s.body) if isinstance(s, ir.Nest) else 1 for s in body)
            found += [(s, _pattern(s), length > _LONG_BODY) for s in body if _has_loops(s)]
        copies = Counter(pattern.key for _, pattern, _ in found)
        self.patterns = {
            id(statement): pattern
            for statement, pattern, in_long_body in found
            if in_long_body
            or copies[pattern.key] >= _MANY_COPIES
            or (copies[pattern.key] > 1 and cost.estimate([statement], target) >= cost.CALL_WORK)
        }


def _has_loops(statement: ir.Statement) -> bool:
    """Tiny arrays become scalars in registers, which a call would put back in memory."""
    if isinstance(statement, ir.Kernel):
        shapes = [view.shape for view in (*statement.outputs, *statement.inputs)]
    else:
        shapes = [statement.extents] if isinstance(statement, ir.Nest) else []
    return any(cost.points(shape) > ir.TINY for shape in shapes)


def _pattern(statement: ir.Statement) -> Pattern:
    numbers: dict[ir.Var, int] = {}
    local: set[ir.Var] = set()

    def atoms(*items: Any) -> tuple[Any, ...]:
        """A variable by its number, and a constant by its type and bits."""
        return tuple(
            (numbers.setdefault(x, len(numbers)),) if isinstance(x, ir.Var) else repr(x)
            for x in items
        )

    def access(x: ir.Access) -> tuple[Any, ...]:
        return x.dtype, atoms(x.pointer, x.offset, *x.strides)

    key: list[Any] = []
    if isinstance(statement, ir.Kernel):
        key += statement.name, len(statement.outputs), repr(statement.options)
        for view in (*statement.outputs, *statement.inputs):
            key += view.dtype, atoms(view.pointer, *view.shape, *view.strides)
    elif isinstance(statement, ir.Nest):
        local.update(statement.indices)
        key += atoms(*statement.indices, *statement.extents)
        for s in statement.body:
            if isinstance(s, ir.Let):
                key.append((s.operation, s.result.dtype, atoms(s.result, *s.args)))
                local.add(s.result)
            elif isinstance(s, ir.Load):
                key.append((access(s.source), atoms(s.result, s.mask)))
                local.add(s.result)
            elif isinstance(s, ir.Store):
                key.append((s.mode, access(s.target), atoms(s.value)))
            else:
                key.append((s.host, atoms(s.test, *s.args)))
    return Pattern(tuple(key), [x for x in numbers if x not in local])
