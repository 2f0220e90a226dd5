"""How many bytes of tape a loop takes, as a polynomial in sizes and trip counts."""

from __future__ import annotations

import math
from collections import Counter
from collections.abc import Callable, Iterable

from ad.ir import Block, Cond, Loop, Op, Size, Value, as_value, at_line
from ad.ir.builder import appending
from ad.ops.bounds import ceiling
from ad.transforms.tape.storage import Tape

#: The coefficient of each product of int64 values. Unlike ops, it may be emitted in any block.
Bytes = Counter[tuple[Value, ...]]


def times(amount: Bytes, factors: Iterable[Size]) -> Bytes:
    values = [as_value(n) for n in factors]
    scale = math.prod(int(n.const) for n in values if n.const is not None)
    unknown = tuple(n for n in values if n.const is None)
    return +Counter({term + unknown: scale * count for term, count in amount.items()})


def bytes_of(value: Value) -> Bytes:
    return times(Counter({(): value.dtype.itemsize}), value.shape)


def emitted(amount: Bytes, lookup: Callable[[Value], Value] = lambda n: n) -> Value:
    terms = (
        math.prod(map(lookup, term), start=min(count, 2**62)) for term, count in amount.items()
    )
    return as_value(sum(terms))


def is_constant(amount: Bytes) -> bool:
    return not any(amount)


def split(amount: Bytes, block: Block) -> tuple[Bytes, Bytes]:
    """The terms that are known outside `block`, and the rest."""
    inside = Counter({t: c for t, c in amount.items() if any(n.block is block for n in t)})
    return amount - inside, inside


class Footprint:
    """Measures the tapes made so far. What only a run can tell, regions gain results to count."""

    def __init__(self, tape: Tape) -> None:
        self.tape = tape
        #: For a loop whose iterations differ in size, the bytes that vary, summed so far.
        self.running: dict[Loop, Value] = {}
        self._totals: dict[Op, Bytes] = {}
        self._ceilings: dict[Value, float] = {}

    def of_block(self, block: Block) -> Bytes:
        """The tape of one run of `block`."""
        parts = [bytes_of(value) for value in self.tape.taped[block]]
        return sum(parts + [self.of(op) for op in list(block.ops) if op.blocks], Counter())

    def of(self, op: Op) -> Bytes:
        if op not in self._totals:
            with at_line(op.line):
                if isinstance(op, Loop):
                    self._totals[op] = self._loop(op)
                else:
                    assert isinstance(op, Cond)
                    self._totals[op] = sum((self._arm(op, arm) for arm in op.blocks), Counter())
        return self._totals[op]

    def ceiling(self, amount: Bytes) -> float:
        """A number that `amount` never exceeds."""
        total: float = 0
        for term, count in amount.items():
            bounds = [self._ceilings[n] if n in self._ceilings else ceiling(n) for n in term]
            total += count * math.prod(bounds) if min(bounds, default=1) > 0 else 0
        return total

    def _loop(self, op: Loop) -> Bytes:
        fixed, varying = split(self.of_block(op.body), op.body)
        total = times(fixed, [op.trips])
        if varying:
            counted = op.add_carry(as_value(0), (), lambda so_far: so_far + emitted(varying))
            self.running[op], total[counted,] = op.nexts[-1], 1
            self._ceilings[counted] = self.ceiling(times(varying, [op.trips]))
        return total

    def _arm(self, op: Cond, arm: Block) -> Bytes:
        total, varying = split(self.of_block(arm), arm)
        for value in (x for x in self.tape.taped[arm] if x in self.tape.occasional):
            total, varying = total - bytes_of(value), varying + bytes_of(value)
        if varying:
            with appending(arm):
                amount = emitted(varying)
            counted = Tape().export_or_zero(op, arm, amount)
            total[counted,], self._ceilings[counted] = 1, self.ceiling(varying)
        return total
