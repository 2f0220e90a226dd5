"""Which inputs a result depends on whichever branches are taken."""

from __future__ import annotations

import functools
import operator
from collections.abc import Callable, Iterator, Sequence

from ad.ir import Block, Cond, Loop, Op, Value
from ad.ir.function import Function, callee
from ad.ops.indexing import write_p


class _Sweep:
    """Gives each value a mask, with a bit for each input whose derivative surely gets there."""

    def __init__(self, block: Block, inputs: Sequence[Value]) -> None:
        self.inputs, self.masks = set(inputs), {x: 1 << k for k, x in enumerate(inputs)}
        self._block(block)

    def of(self, values: Sequence[Value], join: Callable[[int, int], int] = operator.or_) -> int:
        masks = [self.masks.get(x, 0) for x in values]
        return functools.reduce(join, masks) if masks else 0

    def _flows(self, op: Op) -> Iterator[tuple[Value, Sequence[Value]]]:
        if function := callee(op):
            for result, mask in zip(op.results, _of_results(function)):
                yield result, [x for k, x in enumerate(op.args) if mask >> k & 1]
        elif op.prim is write_p and op.args[1] in self.inputs:
            yield op.result, op.args[:1]  # As in `heads[k]`, which stacks and then chooses.
        elif op.prim.passes_derivative(op):
            yield from op.flows()

    def _op(self, op: Op) -> bool:
        """Whether any mask grew."""
        has_grown = any([self._block(inner) for inner in op.blocks])
        for value, origins in self._flows(op):
            mask = self.of(origins, operator.and_ if isinstance(op, Cond) else operator.or_)
            if value.is_float and mask & ~self.masks.get(value, 0):
                self.masks[value], has_grown = self.masks.get(value, 0) | mask, True
        return has_grown

    def _block(self, block: Block) -> bool:
        has_grown = False
        for op in block.ops:
            while self._op(op):
                has_grown = True
                if not isinstance(op, Loop):
                    break
        return has_grown


def _of_results(function: Function) -> list[int]:
    if _of_results not in function.derived:
        sweep = _Sweep(function.block, function.block.params)
        function.derived[_of_results] = [sweep.of([x]) for x in function.block.results]
    return function.derived[_of_results]


def surely_reached(block: Block, inputs: Sequence[Value], outputs: Sequence[Value]) -> set[Value]:
    """The `inputs` whose derivatives flow to one of `outputs` on every path through `block`."""
    mask = _Sweep(block, inputs).of(outputs)
    return {x for k, x in enumerate(inputs) if mask >> k & 1}
