"""`scipy.spatial.distance`."""

from __future__ import annotations

from typing import Any

import numpy as np

from ad.errors import TraceError
from ad.trace.registry import implements


def _distances(u: Any, v: Any, metric: str, p: Any) -> Any:
    u, v = np.asarray(u, float), np.asarray(v, float)
    if metric == "sqeuclidean":
        return np.sum((u - v) ** 2, axis=-1)
    if metric == "cosine":
        return 1 - np.sum(u * v, axis=-1) / np.sqrt(np.sum(u * u, axis=-1) * np.sum(v * v, axis=-1))
    orders = {"euclidean": 2, "cityblock": 1, "chebyshev": np.inf, "minkowski": p}
    if metric not in orders:
        raise TraceError(f"The metric {metric!r} is not supported.", "Write it out in NumPy.")
    return np.linalg.norm(u - v, orders[metric], axis=-1)


@implements("scipy.spatial.distance.cdist")
def cdist(XA: Any, XB: Any, metric: str = "euclidean", *, p: Any = 2) -> Any:
    a, b = np.asarray(XA), np.asarray(XB)
    if a.ndim != 2 or b.ndim != 2 or a.shape[1] != b.shape[1]:
        raise ValueError("XA and XB must be 2-dimensional, with the same number of columns")
    return _distances(a[:, None], b, metric, p)


@implements("scipy.spatial.distance.pdist")
def pdist(X: Any, metric: str = "euclidean", *, p: Any = 2) -> Any:
    points = np.asarray(X)
    if points.ndim != 2:
        raise ValueError("A 2-dimensional array must be passed.")
    i, j = np.triu_indices(len(points), 1)
    return _distances(points[i], points[j], metric, p)


@implements("scipy.spatial.distance.squareform")
def squareform(X: Any, *, checks: bool = True) -> Any:
    x = np.asarray(X)
    if x.ndim == 2:
        if checks and (np.any(x != x.T) or np.any(np.diagonal(x) != 0)):
            raise ValueError("A distance matrix must be symmetric, with a zero diagonal.")
        return x[np.triu_indices(len(x), 1)]
    n = int((2 * len(x)) ** 0.5) + 1
    square = np.zeros((n, n), x.dtype)
    square[np.triu_indices(n, 1)] = x
    return square + square.T


@implements("scipy.spatial.distance.euclidean")
def euclidean(u: Any, v: Any) -> Any:
    return float(np.linalg.norm(np.subtract(u, v)))
