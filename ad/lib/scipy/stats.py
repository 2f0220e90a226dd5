"""The summaries of samples in `scipy.stats` that serve as losses and as robust scales."""

from __future__ import annotations

from collections import namedtuple
from typing import Any

import numpy as np

from ad.lib.scipy.special.functions import sp
from ad.trace.registry import implements

PearsonRResult = namedtuple("PearsonRResult", "statistic pvalue")


def _scale(scale: Any, normal: float) -> Any:
    """A divisor, where "normal" asks for the one that estimates a standard deviation."""
    if not isinstance(scale, str):
        return scale
    if scale.lower() != "normal":
        raise ValueError(f"{scale} is not a valid scale value.")
    return normal


@implements("scipy.stats.gmean")
def gmean(a: Any, axis: Any = 0, *, weights: Any = None) -> Any:
    return np.exp(np.average(np.log(a), axis, weights))


@implements("scipy.stats.sem")
def sem(a: Any, axis: Any = 0, ddof: Any = 1) -> Any:
    return np.std(a, axis, ddof=ddof) / np.size(a, axis) ** 0.5


@implements("scipy.stats.iqr")
def iqr(x: Any, axis: Any = None, rng: Any = (25, 75), scale: Any = 1.0) -> Any:
    spread = np.percentile(x, max(rng), axis) - np.percentile(x, min(rng), axis)
    return spread / _scale(scale, 1.3489795003921634)


@implements("scipy.stats.median_abs_deviation")
def median_abs_deviation(x: Any, axis: Any = 0, *, scale: Any = 1.0) -> Any:
    distances = np.abs(x - np.median(x, axis, keepdims=True))
    return np.median(distances, axis) / _scale(scale, 0.6744897501960817)


@implements("scipy.stats.trim_mean")
def trim_mean(a: Any, proportiontocut: Any, axis: Any = 0) -> Any:
    ordered = np.sort(np.ravel(a) if axis is None else np.moveaxis(np.asarray(a), axis, 0), 0)
    cut = int(proportiontocut * len(ordered))
    if 2 * cut > len(ordered):
        raise ValueError("Proportion too big.")
    mean = np.mean(ordered[cut : len(ordered) - cut], 0)
    return np.where(np.any(np.isnan(ordered), 0), np.nan, mean)[()]


@implements("scipy.stats.pearsonr")
def pearsonr(x: Any, y: Any, *, axis: Any = 0) -> Any:
    n = np.size(x, axis)
    if n != np.size(y, axis) or n < 2:
        raise ValueError("`x` and `y` must have the same length, of at least 2.")
    u, v = [w - np.mean(w, axis, keepdims=True) for w in np.broadcast_arrays(x, y)]
    size = np.linalg.norm(u, axis=axis) * np.linalg.norm(v, axis=axis)
    r = np.clip(np.sum(u * v, axis) / size, -1, 1)
    tails = 2 * sp("stdtr", max(n - 2, 1), -np.abs(r) * np.sqrt(max(n - 2, 1) / (1 - r * r)))
    return PearsonRResult(r, np.where(n == 2, 1 + 0 * r, tails).astype(r.dtype)[()])


def _cumulative(values: Any, weights: Any, at: Any) -> Any:
    """The share of the weight that lies at or below each point."""
    order = np.argsort(values)
    mass = np.ones(len(values)) if weights is None else np.asarray(weights, float)
    if len(mass) != len(values) or np.any(mass < 0) or not 0 < np.sum(mass) < np.inf:
        raise ValueError("Each value needs a weight that is not negative, with a positive sum.")
    below = np.cumulative_sum(mass[order], include_initial=True)
    return below[np.searchsorted(values[order], at, "right")] / below[-1]


@implements("scipy.stats.wasserstein_distance")
def wasserstein_distance(
    u_values: Any, v_values: Any, u_weights: Any = None, v_weights: Any = None
) -> Any:
    u, v = np.asarray(u_values, float), np.asarray(v_values, float)
    points = np.sort(np.concatenate([u, v]))
    gaps = _cumulative(u, u_weights, points[:-1]) - _cumulative(v, v_weights, points[:-1])
    return np.abs(gaps) @ np.diff(points)
