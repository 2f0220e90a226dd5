"""`scipy.integrate`: quadrature of samples."""

from __future__ import annotations

from typing import Any

import numpy as np

from ad.trace.registry import implements


def _samples(y: Any, x: Any, dx: Any, axis: int) -> tuple[Any, Any]:
    """The samples along the last axis, and the gaps between them."""
    y = np.moveaxis(np.asarray(y), axis, -1)
    if x is None:
        return y, np.full(y.shape[-1] - 1, dx, np.result_type(y, dx, 0.0))
    x = np.asarray(x) if np.ndim(x) == 1 else np.moveaxis(np.asarray(x), axis, -1)
    if x.shape[-1] != y.shape[-1]:
        raise ValueError("If given, length of x along axis must be the same as y.")
    return y, np.diff(x)


@implements("scipy.integrate.trapezoid")
def trapezoid(y: Any, x: Any = None, dx: Any = 1.0, axis: int = -1) -> Any:
    return np.trapezoid(y, x, dx, axis)


@implements("scipy.integrate.cumulative_trapezoid")
def cumulative_trapezoid(
    y: Any, x: Any = None, dx: Any = 1.0, axis: int = -1, initial: Any = None
) -> Any:
    if initial is not None and initial != 0:
        raise ValueError("`initial` must be `None` or `0`.")
    y, gaps = _samples(y, x, dx, axis)
    areas = gaps * (y[..., 1:] + y[..., :-1]) / 2
    return np.moveaxis(
        np.cumulative_sum(areas, axis=-1, include_initial=initial is not None), -1, axis
    )


@implements("scipy.integrate.simpson")
def simpson(y: Any, x: Any = None, *, dx: Any = 1.0, axis: int = -1) -> Any:
    """A parabola through each pair of intervals, and through the last three points for one over."""
    y, gaps = _samples(y, None if x is None else np.asarray(x, float), dx, axis)
    n = y.shape[-1]
    if n < 3:
        return np.sum(gaps * (y[..., 1:] + y[..., :-1]) / 2, axis=-1)
    starts = 2 * np.arange((n - 1) // 2)
    g, h = gaps[..., starts], gaps[..., starts + 1]
    weighted = (2 - h / g) * y[..., starts] + (g + h) ** 2 / (g * h) * y[..., starts + 1]
    total = np.sum((g + h) / 6 * (weighted + (2 - g / h) * y[..., starts + 2]), axis=-1)
    if n % 2:
        return total
    g, h = gaps[..., -2], gaps[..., -1]
    ends = ((2 * h + 3 * g) * y[..., -1] - h * h / g * y[..., -3]) / (g + h)
    return total + h / 6 * (ends + (h / g + 3) * y[..., -2])
