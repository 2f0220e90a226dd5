"""From a loop IR program to something Python can call."""

from __future__ import annotations

import os
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np

from codegen import boundary, pool, workspace
from codegen.canaries import GuardedRuntime
from codegen.loopir import Program
from codegen.runtime import Runtime


@dataclass(eq=False)
class Compiled:
    """A kernel. Call it as `entry((state, host, *args))`.

    The result is a tuple, or None if the arguments do not fit the program's ports. `state` owns
    the scratch memory that is kept between calls; `host(index, *args)` serves `Host` and `Check`.
    """

    entry: Callable[[tuple[Any, ...]], Any]
    state: np.ndarray
    source: str

    def llvm(self) -> str:
        """The optimised LLVM IR."""
        from codegen import numba_bridge

        return numba_bridge.optimised(self.source)

    def assembly(self) -> str:
        from codegen import numba_bridge

        return numba_bridge.assembly(self.source)


def compile_program(program: Program) -> Compiled:
    """Compile a program for this processor. Equal programs share their machine code."""
    from codegen import native  # Loading LLVM is slow, so it waits until it is needed.

    guarded = os.environ.get("AD_CANARIES", "0") not in ("", "0")
    e = (GuardedRuntime if guarded else Runtime)(native.host_target())
    boundary.emit_entry(e, program)
    if e.uses_threads:
        pool.install()
    source = e.text()
    return Compiled(native.load(source).function, workspace.new_state(), source)
