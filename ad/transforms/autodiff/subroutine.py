"""Code as a value: a block kept aside to be emitted elsewhere, and the transpose of a map."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any

from ad.ir import Block, Value, building, eliminate_dead_code, keeping_line, parameter, recording
from ad.ir.builder import type_of
from ad.ops.effects import marker
from ad.ops.indexing import conform, zeros, zeros_like
from ad.transforms.autodiff.reverse import Pullback
from ad.transforms.rewriter import Rewriter

Linear = Callable[[Sequence[Any]], list[Value]]


def transposed(linear: Linear, like: Sequence[Value]) -> Linear:
    """The transpose of a linear map whose arguments have the types of `like`."""
    with recording() as ops:
        probes = [marker(zeros_like(x)) for x in like]
        results = linear(probes)
    return Pullback(ops, probes, results)


class Subroutine:
    """A finished `block`. Whoever runs it supplies counterparts of the values it `captured`."""

    __name__ = "subroutine"

    def __init__(self, block: Block) -> None:
        self.block = eliminate_dead_code(block)
        used = block.captures()
        sizes = [n for x in (*used, *block.params) for n in x.shape if isinstance(n, Value)]
        self.captured = list(dict.fromkeys([*sizes, *used]))

    @staticmethod
    def of(like: Sequence[Value], body: Callable[..., Sequence[Value]]) -> Subroutine:
        """What `body` emits, given parameters with the types of `like`."""
        with building(Block()) as block:
            block.results = list(body(*[parameter(type_of(x)) for x in like]))
        return Subroutine(block)

    def stand_ins(self, captured: Sequence[Value]) -> list[Value]:
        """Zeros with the types that the parameters have, given these captured values."""
        copy = Rewriter(dict(zip(self.captured, captured, strict=True)))
        return [zeros(copy.shape(x.shape), x.dtype) for x in self.block.params]

    def emit(self, args: Sequence[Value], captured: Sequence[Value]) -> list[Value]:
        copy = Rewriter()
        for old, new in zip([*self.captured, *self.block.params], [*captured, *args], strict=True):
            copy.env[old] = conform(new, copy.shape(old.shape))
        with keeping_line():
            copy.run(self.block.ops)
        return copy.all(self.block.results)
