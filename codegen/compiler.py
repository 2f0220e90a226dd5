"""From a loop IR program to something Python can call."""

from __future__ import annotations

import hashlib
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np

from codegen import boundary, workspace
from codegen.loopir import Program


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
        return _bridge().optimised(self.source)

    def assembly(self) -> str:
        return _bridge().assembly(self.source)


def _bridge() -> Any:
    from codegen import numba_bridge  # Importing Numba is slow, so it waits until it is needed.

    return numba_bridge


_entries: dict[str, Callable[[tuple[Any, ...]], Any]] = {}


def compile_program(program: Program) -> Compiled:
    """Compile a program for this processor. Equal programs share their machine code."""
    source = boundary.emit_module(program, _bridge().host_target())
    symbol = "ad_" + hashlib.sha256(source.encode()).hexdigest()[:40]
    if symbol not in _entries:
        text = source.replace(f"@{boundary.ENTRY}(", f"@{symbol}(")
        _entries[symbol] = _bridge().compile_entry(text, symbol)
    return Compiled(_entries[symbol], workspace.new_state(), source)
