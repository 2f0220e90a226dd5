"""The backward pass of a loop whose tape would not fit: snapshot, recompute, tape a segment.

    first pass:     the loop itself, which pushes a snapshot now and then
    backward pass:  end = iterations
                    while end > 0:
                        start, state = the last snapshot
                        while more than a segment lies between start and end:
                            advance start and state by a stride, and push them
                        tape the iterations from start to end, and reverse them
                        end = start

All of it is ordinary IR, so it can be differentiated again.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence
from itertools import compress
from typing import Any, NamedTuple

from ad.ir import (
    INT,
    TRUE,
    Block,
    Loop,
    Step,
    Type,
    Value,
    as_value,
    building,
    cond,
    eliminate_dead_code,
    keeping_line,
    loop,
    parameter,
    recording,
    unpack,
)
from ad.ir.builder import inserting, open_axes, type_of
from ad.ops.effects import marker
from ad.ops.elementwise import cast, equal, maximum, minimum, select
from ad.ops.indexing import conform, read, row
from ad.ops.window import Window
from ad.transforms.remat.binomial import Schedule
from ad.transforms.remat.budget import Budget, size_known_on_entry
from ad.transforms.remat.replay import Replay, Rerun
from ad.transforms.remat.snapshots import Snapshots, requirements
from ad.transforms.rewriter import Rewriter
from ad.transforms.tape.footprint import Bytes, Footprint, emitted, split


class Segment(NamedTuple):
    """The iterations from `start` to `end`, which begin with the carries `values`.

    If it has a `budget`, it is one iteration, whose own loops must stay within that.
    """

    start: Value
    end: Value
    values: Sequence[Value]
    budget: Budget | None


class Segmented:
    """The plan that adds snapshots to `op`, whose plain tape `footprint` has measured."""

    def __init__(self, op: Loop, budget: Budget, footprint: Footprint, active: set[Value]) -> None:
        self.op, self.budget, self.active = op, budget, active
        live, needed = requirements(op, footprint.tape.wanted, active)
        chosen = [k for k, carry in enumerate(op.carries) if carry in live]
        self.carries, self.inits, self.nexts = (
            [values[k] for k in chosen] for values in (op.carries, op.inits, op.nexts)
        )
        self.ragged = [open_axes(carry) for carry in self.carries]
        self.captured = [value for value in op.body.captures() if value in active]
        self.rows = [value for value, stack in zip(op.rows, op.stacks) if stack in active]
        self.snapshots = Snapshots(self.carries, needed)
        self.nested = any(footprint.of(x) for x in list(op.body.walk()) if isinstance(x, Loop))
        self.total, self.trip_size = footprint.of(op), footprint.of_block(op.body)
        self.state_size = self.snapshots.size(self.nexts)
        self.size_is_known = (
            size_known_on_entry(op, footprint) and not split(self.state_size, op.body)[1]
        )
        self.template = self._template()
        self.columns, self.largest = self._first_pass()

    def _template(self) -> Block:
        """The body without effects: from the index, captures and carries, to nexts and rows."""
        op = self.op
        replay = Replay([op])
        with keeping_line(), building(Block()) as template:
            replay.env[op.index] = parameter(Type(INT))
            for value in self.captured:
                replay.env[value] = parameter(type_of(value))
            for carry, axes in zip(self.carries, self.ragged):
                replay.env[carry] = parameter(type_of(carry, axes))
            others = zip(op.carries, op.inits)
            replay.env.update((carry, init) for carry, init in others if carry not in replay.env)
            replay.run(list(op.body.ops))
            rows = [conform(replay[value], replay.shape(value.shape)) for value in self.rows]
            template.results = replay.all(self.nexts) + rows
        return eliminate_dead_code(template)

    def schedule(self, trips: Value, state_size: Value, trip_size: Value) -> Schedule:
        return Schedule.within(self.budget.share, trips, state_size, trip_size, self.nested)

    def _first_pass(self) -> tuple[list[Value], list[Value]]:
        """Push snapshots as the loop runs. Returns them, and the largest state and tape."""
        op, sizes = self.op, (self.state_size, self.trip_size)
        varying = [k for k, size in enumerate(sizes) if split(size, op.body)[1]]

        def due_after(position: Value, held: Value, largest: Sequence[Value]) -> Value:
            if not self.size_is_known:
                return position + self.schedule(position, *largest).blind_stride(position, held)
            schedule = self.schedule(op.count, *largest)
            due = position + schedule.stride(op.count - position, held)
            # The backward pass advances to the last segment itself, where no slot is left for it.
            return select((held < schedule.slots) & (due < op.count), due, -1)

        with inserting(op):
            entry: list[Bytes] = [self.snapshots.size(self.inits), split(sizes[1], op.body)[0]]
            largest = [emitted(size) for size in entry]
            if self.size_is_known:
                self._demand(*largest)
            # An iteration of unknown size is measured before the second snapshot is placed.
            first = as_value(1) if varying else due_after(as_value(0), as_value(1), largest)
            inits = [first, *(largest[k] for k in varying), *self.snapshots.first(self.inits)]

        def replaced(measured: Sequence[Value]) -> list[Value]:
            known = dict(zip(varying, measured))
            return [known.get(k, size) for k, size in enumerate(largest)]

        def step(due: Value, *rest: Value) -> list[Value]:
            before, columns = unpack(rest, len(varying))
            measured = [maximum(so_far, emitted(sizes[k])) for k, so_far in zip(varying, before)]
            position = op.count - op.index if op.reverse else op.index + 1

            def push() -> list[Value]:
                held = as_value(columns[0].shape[0])
                following = due_after(position, held + 1, replaced(measured))
                return [following, *self.snapshots.push(columns, held, position, self.nexts)]

            due, *pushed = cond(equal(position, due), push, lambda: [due, *columns])
            return [due, *measured, *pushed]

        finals = op.add_carries(inits, [(0,) * bool(x.shape) for x in inits], step)
        _, measured, columns = unpack(finals, 1, len(varying))
        return columns, replaced(measured)

    def _demand(self, state_size: Value, trip_size: Value) -> None:
        """One snapshot and one iteration must fit, unless the plain tape would have."""
        # With inner loops, half of the budget is theirs.
        least = 2 * state_size if self.nested else state_size + trip_size
        self.budget.demand(minimum(least, emitted(self.total)))

    def fold_backwards(
        self, sums: Sequence[Value], step: Callable[[Segment, Sequence[Value]], list[Value]]
    ) -> list[Value]:
        """Emit `sums = step(segment, sums)` for each segment, from the last to the first.

        The sums are the cotangents of the captures and of the active carries.
        """
        op, count = self.op, len(self.columns)
        schedule = self.schedule(op.trips, *self.largest)
        held = as_value(self.columns[0].shape[0])
        if not self.size_is_known:
            self._demand(*self.largest)
            # Snapshots that all lie near the start would only take up slots.
            rest = op.trips - row(self.columns[0], held - 1)
            held = select((4 * rest > 3 * op.trips) & (rest > schedule.length), 1, held)
            held = minimum(held, maximum(schedule.slots * 2 // 3, 1))
        ragged: list[tuple[int, ...]] = [()] * len(self.captured)
        ragged += [axes for carry, axes in zip(self.carries, self.ragged) if carry in self.active]

        def segment(_: Value, end: Value, held: Value, *rest: Value) -> Step:
            columns, sums = unpack(rest, count)
            held = held - cast(row(columns[0], held - 1) >= end, INT)
            start, held, columns, values = self._approach(schedule, end, held, columns)

            def reverse(inner: Budget | None) -> list[Value]:
                return step(Segment(start, end, values, inner), sums)

            inner = self.budget._replace(share=self.budget.share // 2)
            fits = 4 * self.largest[1] <= self.budget.share if self.nested else TRUE
            totals = cond(fits, lambda: reverse(None), lambda: reverse(inner))
            return Step([start, held, *columns, *keeping(totals, sums, ragged)], go_on=start > 0)

        axes = [(), (), *[(0,)] * count, *ragged]
        finals = loop(op.trips, [op.trips, held, *self.columns, *sums], segment, axes).finals
        return unpack(finals, 2, count)[-1]

    def _approach(
        self, schedule: Schedule, end: Value, held: Value, columns: Sequence[Value]
    ) -> tuple[Value, Value, list[Value], list[Value]]:
        """Advance from the last snapshot to the segment that stops at `end`."""
        count = len(columns)

        def leg(_: Value, start: Value, held: Value, *rest: Value) -> Step:
            (columns, values), stride = unpack(rest, count), schedule.stride(end - start, held)
            values = self._run(start, stride, self.captured, values).finals
            start = start + stride
            further = end - start > schedule.length
            held, *pushed = cond(
                further,
                lambda: [held + 1, *self.snapshots.push(columns, held, start, values)],
                lambda: [held, *columns],
            )
            return Step([start, held, *pushed, *values], go_on=further)

        start, values = self.snapshots.top(columns, held)
        axes = [(), (), *[(0,)] * count, *self.ragged]
        legs = (end - start - 1) // schedule.length
        finals = loop(legs, [start, held, *columns, *values], leg, axes).finals
        (start, held), columns, values = unpack(finals, 2, count)
        return start, held, columns, values

    def _index(self, position: Value) -> Value:
        return self.op.count - 1 - position if self.op.reverse else position

    def _step(self, position: Value, captured: Sequence[Value], values: Sequence[Value]) -> Step:
        with keeping_line():
            results = Rewriter().inline(self.template, [self._index(position), *captured, *values])
        nexts, rows = unpack(results, len(values))
        return Step(nexts, rows)

    def _run(
        self, start: Value, count: Value, captured: Sequence[Value], values: Sequence[Value]
    ) -> Loop:
        def body(index: Value, *carries: Value) -> Step:
            return self._step(start + index, captured, carries)

        return loop(count, values, body, self.ragged)

    def rerun(
        self, segment: Segment, sums: Sequence[Value], stacked: Sequence[Value | None]
    ) -> Rerun:
        """Emit one segment, to be taped. `stacked` are the cotangents of the loop's stacks."""
        start, end, on = segment.start, segment.end, [x in self.active for x in self.carries]
        with recording() as ops:
            index = self._index(start)
            captured = [marker(value) for value in self.captured]
            values = [marker(x) if varies else x for x, varies in zip(segment.values, on)]
            if segment.budget:
                finals, stacks, _ = self._step(start, captured, values)
                parts = [None if g is None else row(g, index) for g in stacked]
            else:
                run = self._run(start, end - start, captured, values)
                finals, stacks, sign = run.finals, run.stacks, -1 if self.op.reverse else 1
                parts = [None if g is None else _rows(g, index, sign, end - start) for g in stacked]
        # As outputs, the captures start from their sums so far, and are added to in place.
        inputs = captured + list(compress(values, on))
        return Rerun(ops, inputs, [*captured, *compress(finals, on), *stacks], [*sums, *parts])


def keeping(news: Sequence[Value], olds: Sequence[Value], ragged: Sequence[Any]) -> list[Value]:
    """The next values of carries, typed with the sizes that do not change."""
    return [new if axes else conform(new, old.shape) for new, old, axes in zip(news, olds, ragged)]


def _rows(stack: Value, first: Value, step: int, count: Value) -> Value:
    window = Window.part(stack.shape, 0, first, count)
    steps = [[step * s for s in window.steps[0]], *window.steps[1:]]
    return read(stack, Window.of(window.starts, steps, window.shape))
