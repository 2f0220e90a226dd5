"""Filling an array by a C routine whose address is only known at run time."""

from __future__ import annotations

import math
from collections.abc import Sequence

from codegen.cost import POLL_WORK
from codegen.llvm.registers import PTR, Array
from codegen.runtime.frame import Runtime

_DRAW_WORK = 32
#: How many numbers are drawn between two chances for a signal handler.
_STRIP = POLL_WORK // _DRAW_WORK


def fill(e: Runtime, outputs: Sequence[Array], inputs: Sequence[Array]) -> None:
    """Call `routine(state, count, output)`.

    The first two inputs hold the addresses, as int64. The second may instead be the state itself.
    """
    routine, state = (
        x.pointer.address if x.shape else x.pointer[0].convert("inttoptr", PTR) for x in inputs[:2]
    )
    count, output = math.prod(outputs[0].shape), outputs[0].pointer
    with e.loop(count, step=_STRIP) as first:
        length = e.minimum(count - first, _STRIP)
        e.run(routine, state, length, (output + first).address)
        e.burn(length * _DRAW_WORK)
