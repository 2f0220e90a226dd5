"""Where to take snapshots, as integer IR: the trip count may only be known at run time.

A loop is cut into segments, each of which is taped in its turn. They are reached from snapshots
placed by the binomial rule of Griewank and Walther ("Algorithm 799: revolve", 2000).
"""

from __future__ import annotations

import math
from typing import NamedTuple

from ad.ir import FLOAT, FOREVER, INT, Step, Value, as_value, loop
from ad.ops.elementwise import cast, maximum, minimum, select, sqrt

#: The sizes of tape between which a segment is fastest.
SHORT, LONG = 1 << 20, 8 << 20


class Schedule(NamedTuple):
    """Segments are `length` iterations long, and up to `slots` snapshots are held at once."""

    length: Value
    slots: Value

    @staticmethod
    def within(budget: int, trips: Value, state: Value, trip: Value, nested: bool) -> Schedule:
        """The schedule for snapshots of `state` bytes and a tape of `trip` bytes an iteration."""
        trip = maximum(minimum(trip, budget // 4) if nested else trip, 1)
        # This length takes the least memory, if every segment has a snapshot.
        frugal = cast(sqrt(cast(trips, FLOAT) * cast(state, FLOAT) / cast(trip, FLOAT)), INT)
        # A shorter one stays in the cache, and is better while snapshots are few and all fit.
        ample = cast(cast(trips, FLOAT) * cast(state, FLOAT) / max(budget // 2, 1), INT) + 1
        frugal = minimum(frugal, maximum(maximum(ample, 4 * state // trip), LONG // trip))
        room = minimum(as_value(budget // 3), budget - state)
        length = maximum(minimum(maximum(frugal, SHORT // trip), room // trip), 1)
        # Inner loops fill tapes of their own, which are then copied to the segment's.
        return Schedule(length, maximum((budget - (length + int(nested)) * trip) // state, 1))

    def stride(self, trips: Value, held: Value) -> Value:
        """How far to go from the last of `held` snapshots, to reverse the `trips` after it.

        It is all the way if they make one segment, and to the last segment if no slot is free.
        """
        segments = (trips + self.length - 1) // self.length
        slots = minimum(maximum(self.slots - held + 1, 1), maximum(segments, 1))

        def sweep(done: Value, reach: Value, _: Value) -> Step:
            further = reach * (slots + done + 1) // (done + 1)
            return Step([further, reach], go_on=further < segments)

        # With `r` sweeps, `s` slots reach C(s + r, s) segments. Find the least `r` that will do.
        search = loop(maximum(segments, 1), [as_value(1), as_value(1)], sweep)
        reach = search.finals[1]
        with_one_less = reach * slots // (slots + search.trips - 1)
        return maximum(minimum(reach, segments - with_one_less), 1) * self.length

    def blind_stride(self, position: Value, held: Value) -> Value:
        """As `stride`, when it is not known how many iterations will follow `position`.

        Half the slots are left for the backward pass, and strides lengthen as the rest run out.
        """
        longer = maximum(self.length, position * 16 // self.slots)
        stride = select(4 * held < self.slots, self.length, longer)
        return select(2 * held < self.slots, stride, FOREVER - position)


def extra_steps(steps: int, slots: int) -> int:
    """The fewest untaped steps with which `steps` can be reversed from `slots` snapshots."""
    sweeps, reach = 0, 1
    while reach < steps and slots > 1:
        sweeps += 1
        reach = reach * (slots + sweeps) // sweeps
    sweeps = sweeps if slots > 1 else max(steps - 1, 0)
    return sweeps * steps - math.comb(slots + sweeps, slots + 1)
