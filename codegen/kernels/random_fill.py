"""Filling an array by a C routine whose address is only known at run time."""

from __future__ import annotations

import math
from collections.abc import Sequence

from codegen.llvm.registers import PTR, Array
from codegen.runtime.frame import Runtime


def fill(e: Runtime, outputs: Sequence[Array], inputs: Sequence[Array]) -> None:
    """Call `routine(state, count, output)`. The first two inputs hold the addresses, as int64."""
    routine, state = (x.pointer[0].convert("inttoptr", PTR) for x in inputs[:2])
    e.run(routine, state, math.prod(outputs[0].shape), outputs[0].pointer.address)
