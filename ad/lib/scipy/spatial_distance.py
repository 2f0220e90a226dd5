"""`scipy.spatial.distance`."""

from __future__ import annotations

from typing import Any

import numpy as np

from ad.lib.declining import decline
from ad.lib.scipy.arguments import require_finite
from ad.trace.registry import implements

_ORDERS = {"euclidean": 2, "cityblock": 1, "chebyshev": np.inf}
_METRICS = (*_ORDERS, "minkowski", "sqeuclidean", "cosine", "correlation")


def _distances(u: Any, v: Any, metric: Any, p: Any) -> Any:
    if not isinstance(metric, str) or metric not in _METRICS:
        decline("this `metric`")
    if p is not None and (metric != "minkowski" or p <= 0):
        raise ValueError("`p` must be positive, and is only for the metric 'minkowski'")
    u, v = np.asarray(u, float), np.asarray(v, float)
    if metric == "sqeuclidean":
        return np.sum((u - v) ** 2, axis=-1)
    if metric == "correlation":
        u, v = [w - np.mean(w, -1, keepdims=True) for w in (u, v)]
    if metric in ("cosine", "correlation"):
        cosine = np.sum(u * v, -1) / (np.linalg.norm(u, axis=-1) * np.linalg.norm(v, axis=-1))
        return 1 - np.where(np.abs(cosine) > 1, np.sign(cosine), cosine)
    return np.linalg.norm(u - v, _ORDERS.get(metric, 2 if p is None else p), axis=-1)


@implements("scipy.spatial.distance.cdist")
def cdist(XA: Any, XB: Any, metric: str = "euclidean", *, p: Any = None) -> Any:
    a, b = np.asarray(XA), np.asarray(XB)
    if a.ndim != 2 or b.ndim != 2 or a.shape[1] != b.shape[1]:
        raise ValueError("XA and XB must be 2-dimensional, with the same number of columns")
    return _distances(a[:, None], b, metric, p)


@implements("scipy.spatial.distance.pdist")
def pdist(X: Any, metric: str = "euclidean", *, p: Any = None) -> Any:
    points = np.asarray(X)
    if points.ndim != 2:
        raise ValueError("A 2-dimensional array must be passed.")
    i, j = np.triu_indices(len(points), 1)
    return _distances(points[i], points[j], metric, p)


@implements("scipy.spatial.distance.squareform")
def squareform(X: Any, force: str = "no", checks: bool = True) -> Any:
    x = np.ascontiguousarray(X)
    if x.ndim not in {"tomatrix": (1,), "tovector": (2,)}.get(force.lower(), (1, 2)):
        raise ValueError("`X` has the wrong number of dimensions.")
    if x.ndim == 2:
        if len(x) != x.shape[1]:
            raise ValueError("The matrix argument must be square.")
        if checks and (np.any(x != x.T) or np.any(np.diagonal(x) != 0)):
            raise ValueError("A distance matrix must be symmetric, with a zero diagonal.")
        return x[np.triu_indices(len(x), 1)]
    n = int((2 * len(x)) ** 0.5) + 1
    if n * (n - 1) != 2 * len(x):
        raise ValueError("Incompatible vector size. It must be n choose 2 for some integer n.")
    square = np.zeros((n, n), x.dtype)
    square[np.triu_indices(n, 1)] = x
    return square + square.T


@implements("scipy.spatial.distance.euclidean")
def euclidean(u: Any, v: Any, w: Any = None) -> Any:
    if np.ndim(u) != 1 or np.ndim(v) != 1:
        raise ValueError("Input vector should be 1-D.")
    if w is not None and np.any(np.asarray(w) < 0):
        raise ValueError("Input weights should be all non-negative")
    gaps = np.subtract(u, v) if w is None else np.sqrt(np.asarray(w, float)) * np.subtract(u, v)
    require_finite(gaps)
    if gaps.dtype.kind != "f":
        decline("integers")
    return float(np.linalg.norm(gaps))
