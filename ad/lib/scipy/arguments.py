"""Arguments as SciPy's functions take them. The degenerate ones are left to SciPy."""

from __future__ import annotations

from typing import Any

import numpy as np

from ad.lib.declining import decline
from ad.trace.registry import intrinsic

_is_zero = intrinsic(lambda n: isinstance(n, int) and n == 0)


def nonempty(x: Any) -> Any:
    """The array `x`, if it has axes and none is known to be empty."""
    if not x.shape or any([_is_zero(n) for n in x.shape]):
        decline("an empty array, or one without axes")
    return x


def inexact(*operands: Any) -> Any:
    """The common dtype of some arrays. SciPy's rounding of integers has no derivative to give."""
    dtype = np.result_type(*operands)
    return dtype if dtype.kind in "fc" else decline("integers")


def as_floats(x: Any) -> Any:
    x = np.asarray(x)
    return x if x.dtype.kind == "f" else x.astype(float)


def require_finite(*arrays: Any) -> None:
    for x in arrays:
        if not np.all(np.isfinite(x)):
            raise ValueError("array must not contain infs or NaNs")
