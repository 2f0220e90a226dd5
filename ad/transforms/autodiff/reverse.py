"""Reverse mode: sweep the ops backwards, transposing each.

The backward pass of a region is first drafted as if every value of the region were still at hand.
`Tape` then decides which of them to keep, and emits the draft for real.
"""

from __future__ import annotations

from collections.abc import Sequence
from itertools import compress

from ad.errors import backward
from ad.ir import Block, Cond, Loop, Op, Step, Value, building, cond, loop, parameter, state
from ad.ir.builder import open_axes, splice, type_of
from ad.ops.effects import marker
from ad.ops.elementwise import cast, mul0
from ad.ops.indexing import Scatter, compose, conform, conform_p, read_p, row, window_of, zeros_like
from ad.transforms.autodiff.activity import Activity, tangents_of
from ad.transforms.autodiff.notes import Note, note
from ad.transforms.autodiff.sum_loops import add_slopes, running_total
from ad.transforms.remat.budget import Budget, allot, outermost_loops
from ad.transforms.remat.checkpoint import bracket, opening, recompute
from ad.transforms.remat.segments import Segments, keeping
from ad.transforms.tape.cotangents import Cotangents
from ad.transforms.tape.footprint import Footprint
from ad.transforms.tape.residuals import arrays_updated_in_place, is_small
from ad.transforms.tape.storage import Tape


class Pullback:
    """The map from the cotangents of `outputs` to those of `inputs`, emitted at each call.

    `ops` are already emitted, and `inputs` are results of markers among them. Their loops and conds
    gain tapes in place, which stay within `memory` bytes if that is given.

    A primitive supplies its own pullback by saying that it `has_vjp`: its `transpose` may use any
    argument or result of the op, and emit anything. Any other op has its `jvp` reversed.
    """

    def __init__(
        self,
        ops: Sequence[Op],
        inputs: Sequence[Value],
        outputs: Sequence[Value],
        memory: int | Budget | None = None,
    ) -> None:
        self.ops, self.inputs, self.outputs = list(ops), list(inputs), list(outputs)
        self.active = Activity(self.ops, outputs).of(inputs)
        self.budget = Budget(memory, memory) if isinstance(memory, int) else memory
        self.tape = Tape()
        self._segments: dict[Loop, Segments] = {}
        #: For each loop that sums its own slopes: those, and the sums that they started from.
        self._slopes: dict[Loop, tuple[dict[Value, Value], dict[Value, Value | None]]] = {}
        #: Sums that exist before `ops` do, so that a loop among them may add to them.
        self._early: Sequence[Value] = ()
        self._reserved = 0  # The part of the budget that is lent to the insides of such loops.

    def __call__(self, cotangents: Sequence[Value | None]) -> list[Value]:
        if self.budget is None:
            return self._backward(cotangents)
        # Only a backward pass can tell what it needs, so the first is a trial with plain tapes.
        line, self._segments = state.line, {}
        with building(Block()) as trial:
            totals = self._backward(cotangents)
        footprint = Footprint(self.tape)
        loops, left = self._loops(), self.budget._replace(share=self.budget.share - self._reserved)
        for op, share in allot(loops, footprint, left).items():
            state.line = op.line
            self._segments[op] = Segments(op, share, footprint, self.active)
        for op in loops:
            note(Note(op, footprint, self._segments.get(op)))
        state.line = line
        if self._segments:
            return self._backward(cotangents)
        splice(trial)
        return totals

    def _backward(self, cotangents: Sequence[Value | None]) -> list[Value]:
        line, sums = state.line, Cotangents(self.active)
        for output, cotangent in zip(self.outputs, cotangents, strict=True):
            sums.add(output, cotangent)
        inputs = dict.fromkeys(self.inputs)
        self.sweep([op for op in self.ops if not (op.results and op.result in inputs)], sums)
        state.line = line
        totals = {value: sums.take_dense(value) for value in inputs}
        return [totals[value] for value in self.inputs]

    def sweep(self, ops: Sequence[Op], sums: Cotangents) -> None:
        """Turn the cotangents of the results of `ops` into those of what they use."""
        at = len(ops)
        while at:
            op = ops[at := at - 1]
            if op.prim is bracket:
                start = opening(ops, at)
                recompute(
                    ops[start + 1 : at], sums, Pullback, None if self.tape.depth else self.budget
                )
                at = start
            if not any(result in sums for result in op.results):
                continue
            state.line = backward(op.line)
            if isinstance(op, Loop) and op in self._segments:
                self._loop_in_segments(op, sums)
            elif isinstance(op, Loop):
                if not self._total(op, sums):
                    self._loop(op, sums)
            elif isinstance(op, Cond):
                self._cond(op, sums)
            elif not _pass_through_view(op, sums):
                self._primitive(op, sums)

    def _primitive(self, op: Op, sums: Cotangents) -> None:
        active = [arg in self.active for arg in op.args]
        cotangents = [sums.take(result) for result in op.results]
        if op.prim.has_vjp(op, active):
            for arg, term in zip(op.args, op.prim.vjp(op, cotangents, active)):
                sums.add(arg, term)
            return
        # Only the part of the rule that does not depend on these stand-ins stays alive.
        ops = state.stack[-1].ops
        start = len(ops)
        probes = [marker(zeros_like(arg)) if on else None for arg, on in zip(op.args, active)]
        pairs = [(d, g) for d, g in zip(tangents_of(op, probes), cotangents) if d is not None]
        linear = Pullback(ops[start:], [p for p in probes if p is not None], [d for d, _ in pairs])
        linear.tape = self.tape
        terms = linear([g for _, g in pairs])
        for arg, term in zip((arg for arg, on in zip(op.args, active) if on), terms):
            sums.add(arg, term)

    def _captured(self, op: Op) -> list[Value]:
        used = dict.fromkeys(value for block in op.blocks for value in block.captures())
        return [value for value in used if value in self.active]

    def _loops(self) -> list[Loop]:
        return [op for op in outermost_loops(self.ops) if not self.active.isdisjoint(op.results)]

    def _total(self, op: Loop, sums: Cotangents) -> bool:
        """Reverse `op` with no tape, if it only adds to a total and that is no dearer."""
        position = running_total(op, self.active)
        if position is None or (
            op not in self._slopes and not self._sum_slopes(op, position, sums)
        ):
            return False
        slopes, starts = self._slopes[op]
        cotangent = sums.take_dense(op.finals[position])
        sums.add(op.inits[position], cotangent)
        for value, slope in slopes.items():
            if starts[value] is not None:
                del sums.dense[value]
            sums.add(value, mul0(cast(cotangent, slope.dtype), slope))
        return True

    def _sum_slopes(self, op: Loop, position: int, sums: Cotangents) -> bool:
        cotangent = sums.dense.get(op.finals[position])
        is_last = not self.tape.depth and cotangent is not None and cotangent.const == 1
        is_repeated = any(block.is_loop for block in state.stack)
        starts: dict[Value, Value | None] = {}
        for value in self._captured(op):
            so_far = sums.dense.get(value)
            early = [x for x in self._early if x is so_far and x.block is op.result.block]
            starts[value] = early[0] if is_last and early else None
            # A large slope must not be taped, nor cleared and added on each trip of an outer loop.
            if starts[value] is None and not is_small(value):
                if self.tape.depth or (is_repeated and so_far is not None):
                    return False
        budget, loops = self.budget, self._loops()
        if any(isinstance(inner, Loop) for inner in op.body.walk()):
            if self.tape.depth:
                return False
            if budget and len(loops) > 1:
                budget = budget._replace(share=budget.share // 2)
                self._reserved = budget.share
        updated_in_place, ops = arrays_updated_in_place(op), list(op.body.ops)

        def reverse(outputs: Sequence[Value], cotangents: Sequence[Value]) -> list[Value]:
            trip = Pullback(ops, list(starts), outputs, budget)
            trip.tape.updated_in_place, trip._early = updated_in_place, cotangents[1:]
            return trip(cotangents)

        self._slopes[op] = add_slopes(op, position, starts, reverse), starts
        return True

    def _loop_in_segments(self, op: Loop, sums: Cotangents) -> None:
        segments = self._segments[op]
        on = [carry in self.active for carry in op.carries]
        starts = [sums.take_dense(x) for x in (*segments.captured, *compress(op.finals, on))]
        stacked = [sums.take(stack) for stack in op.stacks if stack in self.active]
        totals = segments.backward(starts, stacked, Pullback)
        for value, total in zip([*segments.captured, *compress(op.inits, on)], totals, strict=True):
            sums.add(value, total)

    def _loop(self, op: Loop, sums: Cotangents) -> None:
        self.tape.updated_in_place |= arrays_updated_in_place(op)
        on = [carry in self.active for carry in op.carries]
        carries, nexts, inits, finals = (
            list(compress(values, on)) for values in (op.carries, op.nexts, op.inits, op.finals)
        )
        starts = [sums.take_dense(final) for final in finals]
        stacked = [(value, sums.take(stack)) for value, stack in zip(op.rows, op.stacks)]
        captured, inner = self._captured(op), Cotangents(self.active)
        with building(Block()) as draft:
            # Sums are threaded through the loop, so that each trip adds only what it touches.
            threaded = {value: parameter(type_of(value)) for value in captured}
            inner.dense.update(threaded)
            incoming = [parameter(type_of(carry, open_axes(carry))) for carry in carries]
            for value, cotangent in zip(nexts, incoming):
                inner.add(value, cotangent)
            for value, stack in stacked:
                inner.add(value, None if stack is None else row(stack, op.index))
            self.tape.depth += 1
            self.sweep(list(op.body.ops), inner)
            self.tape.depth -= 1
            state.line = backward(op.line)
            totals = {value: inner.take_dense(value) for value in captured}
            captured = [value for value in captured if totals[value] is not threaded[value]]
            draft.params = [threaded[value] for value in captured] + incoming
            draft.results = [totals[v] for v in captured] + [inner.take_dense(c) for c in carries]

        ragged = [()] * len(captured) + [open_axes(carry) for carry in carries]
        starts = [sums.take_dense(value) for value in captured] + starts

        def trip(index: Value, *params: Value) -> Step:
            return Step(keeping(self.tape.replay_trip(op, index, draft, params), params, ragged))

        trips = loop(op.trips, starts, trip, ragged, not op.reverse)
        for value, total in zip(captured + inits, trips.finals):
            sums.add(value, total)

    def _cond(self, op: Cond, sums: Cotangents) -> None:
        cotangents = [sums.take(result) for result in op.results]
        captured = self._captured(op)
        before = {value: sums.take_dense(value) for value in captured if value in sums.dense}
        drafts, inners = [Block(), Block()], [Cotangents(self.active), Cotangents(self.active)]
        for arm, draft, inner in zip(op.blocks, drafts, inners):
            with building(draft):
                inner.dense.update(before)
                for value, cotangent in zip(arm.results, cotangents):
                    inner.add(value, cotangent)
                self.sweep(list(arm.ops), inner)
        state.line = backward(op.line)
        captured = [value for value in captured if any(value in inner for inner in inners)]
        for draft, inner in zip(drafts, inners):
            with building(draft):
                draft.results = [inner.take_dense(value) for value in captured]

        def replay(k: int) -> list[Value]:
            results = self.tape.replay_arm(op, op.blocks[k], drafts[k])
            return [conform(total, value.shape) for total, value in zip(results, captured)]

        for value, total in zip(captured, cond(op.test, lambda: replay(0), lambda: replay(1))):
            sums.add(value, total)


def _pass_through_view(op: Op, sums: Cotangents) -> bool:
    """Hand the sparse cotangent of a view to its base, without making it dense."""
    if op.prim not in (read_p, conform_p, marker) or op.result in sums.dense:
        return False
    if op.prim is read_p and not window_of(op).is_injective:
        return False
    for window, part in sums.sparse.pop(op.result).items():
        window = compose(window_of(op), window) if op.prim is read_p else window
        sums.add(op.args[0], Scatter(window, part))
    return True
