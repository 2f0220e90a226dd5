"""Toeplitz, Hankel, circulant and block diagonal matrices."""

from __future__ import annotations

from typing import Any

import numpy as np

from ad.lib.numpy.linalg.products import conjugate
from ad.lib.scipy.linalg.inputs import unbatched
from ad.lib.scipy.linalg.solvers import solve
from ad.trace.registry import implements


@implements("scipy.linalg.hankel")
def hankel(c: Any, r: Any = None) -> Any:
    unbatched(1, c, r)
    c = np.asarray(c)
    r = np.zeros_like(c) if r is None else np.asarray(r)
    return np.concatenate([c, r[1:]])[np.arange(len(c))[:, None] + np.arange(len(r))]


@implements("scipy.linalg.toeplitz")
def toeplitz(c: Any, r: Any = None) -> Any:
    c = np.atleast_1d(c)
    r = conjugate(c) if r is None else np.atleast_1d(r)
    unbatched(1, c, r)
    line = np.concatenate([c[::-1], r[1:]])
    if len(c) == 0 or len(r) == 0:
        return np.zeros((len(c), len(r)), line.dtype)
    return np.lib.stride_tricks.sliding_window_view(line, len(r))[::-1].copy()


@implements("scipy.linalg.circulant")
def circulant(c: Any) -> Any:
    c = np.atleast_1d(c)
    return toeplitz(c, np.roll(np.flip(c), 1))


@implements("scipy.linalg.solve_toeplitz")
def solve_toeplitz(c_or_cr: Any, b: Any, check_finite: bool = True) -> Any:
    matrix = toeplitz(*c_or_cr) if isinstance(c_or_cr, tuple) else toeplitz(c_or_cr)
    unbatched(2, b)
    return solve(matrix.astype(np.result_type(matrix, float)), b, check_finite=check_finite)


@implements("scipy.linalg.block_diag")
def block_diag(*arrs: Any) -> Any:
    blocks = [np.atleast_2d(x) for x in arrs]
    unbatched(2, *blocks)
    shape = sum([x.shape[0] for x in blocks]), sum([x.shape[1] for x in blocks])
    whole, i, j = np.zeros(shape, np.result_type(*blocks)), 0, 0
    for x in blocks:
        whole[i : i + x.shape[0], j : j + x.shape[1]] = x
        i, j = i + x.shape[0], j + x.shape[1]
    return whole
