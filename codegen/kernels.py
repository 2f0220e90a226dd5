"""The tuned routines that a `Kernel` statement can name.

Each is called as `routine(e, outputs, inputs, **options)`, with a `codegen.runtime.Runtime` and
lists of `codegen.values.Array`. `e.scratch` gives it memory and `e.parallel` threads.
"""

from __future__ import annotations

from collections.abc import Callable

from codegen.matmul import matmul

KERNELS: dict[str, Callable[..., None]] = {"matmul": matmul}
