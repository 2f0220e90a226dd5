"""Running ops again without their effects: what Python returned the first time is read back."""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from typing import NamedTuple

from ad.ir import TRUE, Block, Cond, Loop, Op, Step, Value, cond, loop
from ad.ops.effects import is_ordered
from ad.ops.indexing import conform
from ad.transforms.rewriter import Rewriter
from ad.transforms.tape.storage import Tape, restored


class Rerun(NamedTuple):
    """Ops that were emitted again, through which `cotangents` go from `outputs` to `inputs`."""

    ops: list[Op]
    inputs: list[Value]
    outputs: list[Value]
    cotangents: list[Value | None]


class Replay(Rewriter):
    """Copies `ops`, or the insides of a loop among them, whose regions gain the tapes needed."""

    def __init__(self, ops: Iterable[Op]) -> None:
        super().__init__()
        self._tape = Tape()
        self._owners: dict[Block | None, Op] = {}
        self._records: dict[Value, Sequence[Value]] = {}
        #: Regions that hold a recorded call. Rounding must not send their copies another way.
        self._steered: set[Op] = set()
        for op in list(ops):
            self._survey(op)

    def _survey(self, op: Op) -> bool:
        self._owners.update(dict.fromkeys(op.blocks, op))
        if is_ordered(op):
            self._record(op.results)
            return bool(op.results)
        if any([self._survey(inner) for block in op.blocks for inner in list(block.ops)]):
            self._steered.add(op)
            self._record([op.trips] if isinstance(op, Loop) else op.args)
        return op in self._steered

    def _record(self, values: Iterable[Value]) -> None:
        for value in list(values):
            owner = self._owners.get(value.block)
            if owner is not None and value not in self._records:
                if isinstance(owner, Loop):
                    record = self._tape.record(owner, value)
                else:
                    record = [self._tape.export(owner, value.block, value)]  # type: ignore[arg-type]
                self._records[value] = record
                self._record([*record, *(n for n in value.shape if isinstance(n, Value))])

    def _recall(self, value: Value) -> Value:
        """`value` as it was at the same point of the first run."""
        if value not in self._records:
            return value
        owner, record = self._owners[value.block], [self._recall(x) for x in self._records[value]]
        shape = tuple(self._recall(n) if isinstance(n, Value) else n for n in value.shape)
        if isinstance(owner, Loop):
            return restored(record, self[owner.index], shape)
        return conform(record[0], shape)

    def op(self, op: Op) -> Sequence[Value]:
        if is_ordered(op):
            return [self._recall(result) for result in op.results]
        if isinstance(op, Cond) and op in self._steered:
            then, otherwise = op.blocks
            test = self._recall(op.test)
            return cond(test, lambda: self.inline(then), lambda: self.inline(otherwise))
        return super().op(op)

    def loop(self, op: Loop) -> Sequence[Value]:
        if op not in self._steered:
            return super().loop(op)

        def body(*params: Value) -> Step:
            self.inline(op.body, params)
            return Step(self.all(op.nexts), self.rows(op), TRUE)

        new = loop(self._recall(op.trips), self.all(op.inits), body, op.ragged, op.reverse)
        return [new.trips, *new.results[1:]]
