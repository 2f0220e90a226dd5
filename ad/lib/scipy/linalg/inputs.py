"""Checking and converting arguments as `scipy.linalg` does."""

from __future__ import annotations

from typing import Any

import numpy as np

from ad.lib.declining import decline


def finite(a: Any, check: bool = True) -> Any:
    a = np.asarray(a)
    if check and not np.all(np.isfinite(a)):
        raise ValueError("array must not contain infs or NaNs")
    return a


def floats(*arrays: Any, check: bool = True) -> list[Any]:
    """The arrays in the precision of LAPACK's routine for them. Real ones stay real."""
    given = [finite(a, check) for a in arrays]
    real = np.result_type(*[np.result_type(a.real.dtype, np.float32) for a in given])
    return [a.astype(np.result_type(real, a.dtype), copy=False) for a in given]


def unbatched(rank: int, *arrays: Any) -> None:
    """Leave stacks, of arrays of this rank, to SciPy."""
    if any([np.ndim(a) > rank for a in arrays]):
        decline("a stack of inputs")
