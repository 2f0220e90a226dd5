"""`debug_nans`: finding where a NaN or infinity that reaches a result was made."""

from __future__ import annotations

import dataclasses
import functools
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple, ParamSpec, TypeVar

import numpy as np

from ad.driver.backends import Entry, evaluator
from ad.driver.compiled import Compiled, default_backend
from ad.errors import Backward, Line
from ad.ir import Block, Loop, Op, Value
from ad.ir.evaluator import Evaluator
from ad.ops.effects import barrier, check, is_ordered, marker, stop_gradient
from ad.ops.elementwise import Elementwise, select
from ad.ops.indexing import conform_p, read_p, reshape_p, resize, write_p
from ad.ops.linalg.matmul import matmul
from ad.ops.reduction import reduction
from ad.trace.guards.outputs import Traced
from ad.trace.registry import dispatch
from ad.transforms.autodiff.custom_rules import Ruled
from ad.transforms.inlining import Inliner

P = ParamSpec("P")
R = TypeVar("R")
#: The age of a finite element. Others count down from `FIRST`, so the oldest is largest.
FINITE, FIRST = 0, 2**62


class _Birth(NamedTuple):
    number: float
    cause: str
    line: Line | None
    trips: tuple[tuple[Line | None, int], ...]

    def __str__(self) -> str:
        what = f"{self.number} reaches a result. It {self.cause}"
        if self.line is None:
            return f"{what}."
        direction = "backward" if isinstance(self.line, Backward) else "forward"
        loops = [f"in iteration {k} of\n  {line}" for line, k in self.trips[::-1]]
        return "\n".join([f"{what} in the {direction} pass at", f"  {self.line}", *loops])


class _Tracker(Evaluator):
    """Follows each element that is not finite from the op that made it, through any masking."""

    def __init__(self) -> None:
        super().__init__()
        self.births: list[_Birth] = []
        self.ages: dict[Value, Any] = {}  # Only of the values that are not wholly finite.
        self._trips: list[list[Any]] = []
        self._yielded: list[Any] = []

    def run(self, block: Block, args: Sequence[Any]) -> list[Any]:
        data = [np.asarray(x, p.dtype)[()] for x, p in zip(args, block.params)]
        for param, x in zip(block.params, data):
            self._settle(param, x, None, "was already in an argument or a captured value", None)
        results = self.block(block, data)
        if oldest := max((np.max(age) for age in self._yielded if age is not None), default=0):
            raise FloatingPointError(str(self.births[FIRST - oldest]))
        return results

    def _age(self, value: Value, line: Line | None = None) -> Any:
        if value.const is not None:
            self._settle(value, value.const, None, "is a constant, used", line)
        return self.ages.get(value)

    def _settle(self, value: Value, data: Any, inherited: Any, cause: str, line: Any) -> None:
        """Give each bad element of `value` the age that it inherits, or else a new one."""
        if not value.is_float or not (bad := ~np.isfinite(data)).any():
            self.ages.pop(value, None)
            return
        ages = np.where(bad, FINITE if inherited is None else inherited, FINITE)
        if (is_new := bad & (ages == FINITE)).any():
            ages[is_new] = FIRST - len(self.births)
            trips = tuple((op.line, int(self[op.index])) for op, *_ in self._trips)
            self.births.append(_Birth(float(np.asarray(data)[is_new][0]), cause, line, trips))
        self.ages[value] = ages

    def _hand(self, values: Sequence[Value], ages: Sequence[Any]) -> None:
        for value, age in zip(values, ages):
            if age is None:
                self.ages.pop(value, None)
            else:
                self.ages[value] = age

    def block(self, block: Block, args: Sequence[Any] = ()) -> list[Any]:
        results = super().block(block, args)
        line = self._trips[-1][0].line if self._trips else None
        self._yielded = [self._age(value, line) for value in block.results]
        if block.is_loop:
            op, rows = self._trips[-1]
            self._hand(op.carries, self._yielded[1:])
            rows.append(self._yielded[1 + len(op.carries) :])
        return results

    def loop(self, op: Loop, count: int, *carries: Any) -> list[Any]:
        self._hand(op.carries, [self._age(init, op.line) for init in op.inits])
        rows: list[Any] = []
        self._trips.append([op, rows])
        results = super().loop(op, count, *carries)
        self._trips.pop()
        self._yielded = [None, *map(self.ages.get, op.carries)]
        for k, stack in enumerate(results[len(self._yielded) :]):
            ages = np.zeros(stack.shape, np.int64)
            for at, trip in enumerate(rows[::-1] if op.reverse else rows):
                ages[at] = FINITE if trip[k] is None else trip[k]
            self._yielded.append(ages if ages.any() else None)
        return results

    def op(self, op: Op) -> None:
        super().op(op)
        if op.blocks:
            return self._hand(op.results, self._yielded)
        for k, result in enumerate(op.results):
            is_bad = result.is_float and not np.isfinite(self[result]).all()
            inherited = self._inherited(op, k) if is_bad else None
            cause = f"is made by `{getattr(op.attrs.get('function'), '__name__', op.prim.name)}`"
            cause = "is made" if isinstance(op.line, Backward) else cause
            self._settle(result, self[result], inherited, cause, op.line)

    def _inherited(self, op: Op, position: int) -> Any:
        """For each element of a result, the oldest bad element that it is computed from."""
        found = [self._age(arg, op.line) for arg in op.args]
        if all(age is None for age in found):
            return None
        data, prim = [self[arg] for arg in op.args], op.prim
        ages = [np.zeros(np.shape(x), np.int64) if a is None else a for a, x in zip(found, data)]
        if prim is select:
            return np.where(data[0], ages[1], ages[2])
        if isinstance(prim, Elementwise):
            return functools.reduce(np.maximum, ages)
        if prim is write_p and op.attrs["mode"] == "add":
            added = write_p.evaluate(0 * ages[0], np.sign(ages[1]), *data[2:], **op.attrs)
            last = write_p.evaluate(
                0 * ages[0], ages[1], *data[2:], steps=op.attrs["steps"], mode="set"
            )
            # Where several terms meet, the last may be a finite one.
            return np.maximum(
                ages[0], np.where(last, last, np.sign(added) * np.max(ages[1], initial=FINITE))
            )
        if prim is write_p:
            return write_p.evaluate(*ages[:2], *data[2:], **op.attrs)
        if prim in (read_p, reshape_p, conform_p, resize):
            return prim.evaluate(ages[0], *data[1:], **op.attrs)
        if prim is reduction:
            return np.max(ages[0], op.attrs["axes"])
        if prim is matmul and min(age.ndim for age in ages) >= 2:
            return np.maximum(ages[0].max(-1, keepdims=True), ages[1].max(-2, keepdims=True))
        is_identity = prim in (check, marker, stop_gradient, barrier) or isinstance(prim, Ruled)
        return ages[position] if is_identity else max(np.max(a, initial=FINITE) for a in ages)


def _tracked(block: Block, *args: Any) -> list[Any]:
    with np.errstate(all="ignore"):
        return _Tracker().run(block, args)


def _watchful(traced: Traced) -> Entry:
    """Run the kernel, and only if that gives something bad, run again on the tracker."""
    slow = evaluator(dataclasses.replace(traced, block=Inliner().function(traced.block)), _tracked)
    if any(is_ordered(op) for op in traced.block.walk()):
        return slow  # Its effects must not happen twice.
    fast = default_backend()(traced)
    leading = (fast.new_workspace(), *fast.leading) if fast.new_workspace else fast.leading

    def run(inputs: tuple[Any, ...]) -> Any:
        before = {k: np.copy(inputs[k]) for k in traced.stores.values()}
        results = fast.run((*leading, *inputs, *fast.trailing))
        if results is None:
            return None
        if all(np.isfinite(x).all() for x in (*results, *(inputs[k] for k in before))):
            return results
        for k, contents in before.items():
            inputs[k][...] = contents
        return slow.run(inputs)

    return Entry(run)


def debug_nans(function: Callable[P, R]) -> Compiled[P, R]:
    """`function`, compiled to raise `FloatingPointError` if a result holds a NaN or infinity.

    The message has the line, the iteration and the direction of the first one that reached a
    result. Those that are masked on the way are ignored.
    """
    watched: Compiled[P, R] = Compiled(function, dispatch)
    watched.backend = _watchful
    return watched
