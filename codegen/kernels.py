"""The tuned routines that a `Kernel` statement can name.

Each is called as `routine(e, outputs, inputs, **options)`, with a `codegen.runtime.Runtime` and
lists of `codegen.values.Array`. `e.scratch` gives it memory and `e.parallel` threads.
"""

from __future__ import annotations

from collections.abc import Callable

from codegen.conv import convolve, convolve_transposed
from codegen.conv_weights import convolve_weights
from codegen.fill import fill
from codegen.matmul import matmul
from codegen.pooling import max_pool, pool_pick, pool_place

KERNELS: dict[str, Callable[..., None]] = {
    "matmul": matmul,
    "fill": fill,
    "convolve": convolve,
    "convolve_transposed": convolve_transposed,
    "convolve_weights": convolve_weights,
    "max_pool": max_pool,
    "pool_pick": pool_pick,
    "pool_place": pool_place,
}
