"""Interval analysis of traced ints: the proofs that spare most of them any check for overflow.

An int from outside may have any value. Where a proof needs it to be small, and in the traced call
it is, a guard keeps it so; a later call with a larger one compiles another version.
"""

from __future__ import annotations

import functools
import itertools
import math
import operator
from collections.abc import Callable, Iterable, Sequence
from typing import NamedTuple

import numpy as np

from ad.ir import BOOL, Cond, Loop, Op, Value, dim
from ad.ops.bounds import at_most
from ad.trace.context import current

#: No array is longer, and no loop that ever ends has more iterations.
LONGEST = 2**48
#: What guards may hold outside ints below. The last two suit products of two and of three.
LIMITS = LONGEST, 2**31, 2**20
#: A counter starts within `COUNTER` and moves by at most `STEP` at a time. It would need 2**44
#: steps to double, so the analysis takes it never to leave that range.
COUNTER, STEP = 2**56, 2**12


class Interval(NamedTuple):
    low: float
    high: float
    #: The outside ints and sizes that it assumes to be small, each with its limit.
    assumptions: frozenset[tuple[Value, int]] = frozenset()

    @property
    def magnitude(self) -> float:
        return max(-self.low, self.high)

    def within(self, other: Interval) -> bool:
        return other.low <= self.low and self.high <= other.high


def range_of(dtype: np.dtype) -> Interval:
    if dtype.kind == "f":  # Of the floats that convert to an int64.
        return Interval(1024 - 2**63, 2**63 - 1024)
    return Interval(0, 1) if dtype == BOOL else Interval(np.iinfo(dtype).min, np.iinfo(dtype).max)


INT64 = range_of(np.dtype(np.int64))
_ANY = Interval(-math.inf, math.inf)


def _hull(*parts: Interval) -> Interval:
    return Interval(min(x.low for x in parts), max(x.high for x in parts))


def _at_corners(function: Callable[..., float]) -> Callable[..., Interval]:
    """The rule for a function that is monotonic in each argument."""

    def rule(*args: Interval) -> Interval:
        corners = list(itertools.starmap(function, itertools.product(*(x[:2] for x in args))))
        return Interval(min(corners), max(corners))

    return rule


def _up_to(magnitude: float, *args: Interval) -> Interval:
    """The result is not negative unless one of `args` may be."""
    return Interval(0 if all(x.low >= 0 for x in args) else -magnitude, magnitude)


def _floor_divide(a: Interval, b: Interval) -> Interval:
    return _at_corners(operator.floordiv)(a, b) if b.low > 0 else _up_to(a.magnitude, a, b)


def _power(a: Interval, b: Interval) -> Interval:
    if a.magnitude <= 1:
        return _up_to(1, a)
    return _up_to(a.magnitude ** max(b.high, 0), a) if b.high < 64 else _ANY


def _shift(function: Callable[[int, int], int]) -> Callable[..., Interval]:
    return _at_corners(lambda a, b: function(a, min(max(b, 0), 64)))


def _bitwise(a: Interval, b: Interval) -> Interval:
    top = 2 ** int(max(a.magnitude, b.magnitude)).bit_length()
    return Interval(0 if min(a.low, b.low) >= 0 else -top, top - 1)


def _bitwise_and(a: Interval, b: Interval) -> Interval:
    masks = [x.high for x in (a, b) if x.low >= 0]
    return Interval(0, min(masks)) if masks else _bitwise(a, b)


_RULES: dict[str, Callable[..., Interval]] = {
    "add": _at_corners(operator.add),
    "subtract": _at_corners(operator.sub),
    "multiply": _at_corners(operator.mul),
    "negative": _at_corners(operator.neg),
    "invert": _at_corners(operator.invert),
    "maximum": _at_corners(max),
    "minimum": _at_corners(min),
    "absolute": lambda a: Interval(0, a.magnitude),
    "floor_divide": _floor_divide,
    "remainder": lambda a, b: _up_to(max(b.magnitude - 1, 0), b),
    "power": _power,
    "left_shift": _shift(operator.lshift),
    "right_shift": _shift(operator.rshift),
    "bitwise_and": _bitwise_and,
    "bitwise_or": _bitwise,
    "bitwise_xor": _bitwise,
    "select": lambda test, a, b: _hull(a, b),
    "cast": lambda a: a,
}


def _combined(
    rule: Callable[..., Interval], values: Iterable[Value], limit: int | None
) -> Interval:
    args = [interval(value, limit) for value in values]
    return rule(*args)._replace(assumptions=frozenset().union(*(x.assumptions for x in args)))


def interval(value: Value, limit: int | None = None) -> Interval:
    """Bounds on a scalar. With a `limit`, outside ints that are below it are taken to stay so."""
    known = current().intervals
    if (value, limit) not in known:
        whole = range_of(value.dtype)
        found = whole if value.is_float or value.shape else _derive(value, limit)
        known[value, limit] = found if found.within(whole) else whole
    found = known[value, limit]
    is_length = found.magnitude > LONGEST and value in current().lengths
    return Interval(0, LONGEST) if is_length else found


def _derive(value: Value, limit: int | None) -> Interval:
    context, op, block = current(), value.op, value.block
    if value.const is not None:
        return Interval(int(value.const), int(value.const))
    if limit and not context.history.generic and value in context.outside.specialisations:
        example = abs(context.outside.specialisations[value].example)
        bound = min((n for n in LIMITS if n >= limit and n > 2 * example), default=None)
        if bound and (op is None or bound < LONGEST):
            return Interval(0 if op else -bound, bound, frozenset({(value, bound)}))
    if op is not None:
        return _of_result(op, value, limit)
    if block is not None and block.count is not None and value is block.params[0]:
        return _iterations(block.count, limit, 1)
    return _ANY


def _of_result(op: Op, value: Value, limit: int | None) -> Interval:
    if op.prim is dim:
        return Interval(0, LONGEST)
    if isinstance(op, Loop):
        return _iterations(op.count, limit, 0) if value is op.results[0] else _ANY
    if isinstance(op, Cond):
        return _combined(_hull, (arm.results[op.results.index(value)] for arm in op.blocks), limit)
    if op.prim.name == "check":
        return interval(op.args[0], limit)
    return _combined(_RULES[op.prim.name], op.args, limit) if op.prim.name in _RULES else _ANY


def _iterations(count: Value, limit: int | None, less: int) -> Interval:
    most = interval(count, limit)
    if most.high >= LONGEST:
        return Interval(0, LONGEST)
    return most._replace(low=0, high=max(most.high - less, 0))


def _proves(
    find: Callable[[int | None], Interval], wanted: Interval, limits: Sequence[int] = LIMITS
) -> bool:
    """Whether `find(limit)` is within `wanted`, at the price of the weakest guards that do."""
    for limit in (None, *limits):
        if (found := find(limit)).within(wanted):
            for value, bound in sorted(found.assumptions, key=lambda pair: pair[0].serial):
                current().outside.specialisations[value].restrict(-bound, bound)
            return True
    return False


def cannot_overflow(name: str, *args: Value) -> bool:
    """Whether the op `name` gives its true result on these int64 scalars."""
    return _proves(functools.partial(_combined, _RULES[name], args), INT64)


def is_within(value: Value, bounds: Interval) -> bool:
    return _proves(functools.partial(interval, value), bounds)


def carried_bounds(values: Sequence[Value], is_loop: bool) -> Interval | None:
    """Bounds on `values` that are likely to hold for a loop's later iterations too, if any.

    A loop is traced again until they do. What is reduced by a modulus keeps that bound.
    """
    traced = [x for x in values if x.const is None]
    reductions = "remainder", "bitwise_and"
    if is_loop and traced and all(x.op and x.op.prim.name in reductions for x in traced):
        if (found := _hull(*map(interval, values))).magnitude < COUNTER:
            return found
    wanted = Interval(-COUNTER - STEP, COUNTER + STEP)
    are_counters = all(_proves(functools.partial(interval, x), wanted, LIMITS[:1]) for x in values)
    return Interval(-COUNTER, COUNTER) if are_counters else None


def declare(value: Value, bounds: Interval) -> None:
    """Note what is known of a value that the analysis cannot see into, such as a carry."""
    for limit in (None, *LIMITS):
        if not (found := interval(value, limit)).within(bounds):
            low, high = max(found.low, bounds.low), min(found.high, bounds.high)
            current().intervals[value, limit] = found._replace(low=low, high=high)


def is_at_least(value: Value, least: int) -> bool:
    """Whether `value >= least` is certain. An outside int that is so now is held to it."""
    context = current()
    if interval(value).low >= least or at_most(least, value):
        return True
    if any(at_most(body.params[0], value, least) for body in context.loops):
        return True  # Inside a loop over `range(n)`, `n` is positive.
    source = None if context.history.generic else context.outside.specialisations.get(value)
    if source is None or source.example < least:
        return False
    source.restrict(least, math.inf)
    return True
