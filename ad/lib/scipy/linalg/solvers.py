"""Linear systems, and the triangular factorisations that solve them."""

from __future__ import annotations

import functools
import math
from typing import Any

import numpy as np
from numpy.linalg import LinAlgError

from ad.lib.numpy.linalg.decompositions import (
    divided,
    flipped,
    for_each,
    mirrored,
)
from ad.lib.numpy.statistics import inexact
from ad.lib.scipy.linalg.inputs import finite, floats, unbatched
from ad.ops.linalg import triangular
from ad.trace.registry import implements, intrinsic
from ad.trace.values.specialise import static


@intrinsic
def substituted(a: Any, b: Any, lower: Any, unit: Any = False, transposed: Any = False) -> Any:
    flags = map(bool, static((lower, unit, transposed)))
    options: dict[str, Any] = dict(zip(("lower", "unit", "transposed"), flags))
    return divided(functools.partial(triangular.substitute, **options), a, b)


def _is_transposed(trans: Any) -> bool:
    if static(trans) not in (0, 1, 2, "N", "T", "C"):
        raise ValueError("trans must be 0, 1, 2, 'N', 'T' or 'C'")
    return static(trans) not in (0, "N")


@implements("scipy.linalg.solve_triangular")
def solve_triangular(
    a: Any,
    b: Any,
    trans: Any = 0,
    lower: bool = False,
    unit_diagonal: bool = False,
    overwrite_b: bool = False,
    check_finite: bool = True,
) -> Any:
    a, b = floats(a, b, check=check_finite)
    if not unit_diagonal and b.size and np.any(np.diagonal(a, 0, -2, -1) == 0):
        raise LinAlgError("singular matrix")
    return substituted(a, b, lower, unit_diagonal, _is_transposed(trans))


@implements("scipy.linalg.cholesky")
def cholesky(
    a: Any, lower: bool = False, overwrite_a: bool = False, check_finite: bool = True
) -> Any:
    return np.linalg.cholesky(np.atleast_2d(*floats(a, check=check_finite)), upper=not lower)


@implements("scipy.linalg.cho_factor")
def cho_factor(
    a: Any, lower: bool = False, overwrite_a: bool = False, check_finite: bool = True
) -> Any:
    """The other triangle, whose contents SciPy leaves unspecified, is zero."""
    return cholesky(a, lower, check_finite=check_finite), lower


@implements("scipy.linalg.cho_solve")
def cho_solve(
    c_and_lower: Any, b: Any, overwrite_b: bool = False, check_finite: bool = True
) -> Any:
    factor, b = floats(c_and_lower[0], b, check=check_finite)
    factor, is_vector = flipped(factor, not c_and_lower[1]), b.ndim == 1
    half = substituted(factor, b[:, None] if is_vector else b, True)
    x = substituted(factor, half, True, False, True)
    return x[..., 0] if is_vector else x


def _factors(a: Any) -> Any:
    """Both factors of matrices of any shape, the order of the rows, and LAPACK's swaps.

    A tall matrix is padded with columns of zeros, which change nothing else.
    """
    m, n = flipped(a, False).shape[-2:]
    if static(m == n):
        return for_each(triangular.lu, a)
    if static(m > n):
        whole = np.concatenate([a, np.zeros((*a.shape[:-1], m - n), a.dtype)], -1)
        factors, order, swaps = for_each(triangular.lu, whole)
        return factors[..., :n], order, swaps[..., :n]
    factors, order, swaps = for_each(triangular.lu, a[..., :m])
    rest = substituted(factors, np.take_along_axis(a[..., m:], order[..., None], -2), True, True)
    return np.concatenate([factors, rest], -1), order, swaps


@implements("scipy.linalg.lu_factor")
def lu_factor(a: Any, overwrite_a: bool = False, check_finite: bool = True) -> Any:
    factors, _, swaps = _factors(*floats(a, check=check_finite))
    return factors, swaps.astype(np.int32)


@implements("scipy.linalg.lu")
def lu(
    a: Any,
    permute_l: bool = False,
    overwrite_a: bool = False,
    check_finite: bool = True,
    p_indices: bool = False,
) -> Any:
    factors, order, _ = _factors(*floats(a, check=check_finite))
    m, k = factors.shape[-2], min(factors.shape[-2:])
    lower = np.tril(factors[..., :k], -1) + np.eye(m, k, dtype=factors.dtype)
    upper, places = np.triu(factors[..., :k, :]), np.argsort(order)
    if static(permute_l):
        return np.take_along_axis(lower, places[..., None], -2), upper
    p = places.astype(np.int32) if static(p_indices) else np.eye(m, dtype=factors.dtype)[places]
    return p, lower, upper


@implements("scipy.linalg.lu_solve")
def lu_solve(
    lu_and_piv: Any, b: Any, trans: Any = 0, overwrite_b: bool = False, check_finite: bool = True
) -> Any:
    factors, b = floats(lu_and_piv[0], finite(b, check_finite), check=False)
    unbatched(2, factors, b)
    if len(b) != len(factors):
        raise ValueError("Shapes of lu and b are incompatible")
    order = np.arange(len(b))
    for k, pivot in enumerate(lu_and_piv[1]):
        order[k], order[pivot] = order[pivot], order[k]
    if not _is_transposed(trans):
        return substituted(factors, substituted(factors, b[order], True, True), False)
    half = substituted(factors, b, False, False, True)
    return substituted(factors, half, True, True, True)[np.argsort(order)]


_DEFINITE = "pos", "positive definite"
#: For each structure, how many diagonals are read below and above the main one.
_BANDS = {
    "diagonal": (0, 0),
    "tridiagonal": (1, 1),
    "upper triangular": (0, None),
    "lower triangular": (None, 0),
}


def _assumed(a: Any, structure: Any, lower: Any) -> Any:
    """The matrix that SciPy takes `a` for."""
    if structure in (*_DEFINITE, "her", "hermitian"):
        return mirrored(a, lower)
    if structure in ("sym", "symmetric"):
        half = np.tril(a if static(lower) else a.mT)
        return half + np.tril(half, -1).mT
    if structure in _BANDS:
        below, above = _BANDS[structure]
        a = a if below is None else np.triu(a, -below)
        return a if above is None else np.tril(a, above)
    if structure not in (None, "gen", "general", "banded"):
        raise ValueError(f"{structure} is not a recognized matrix structure")
    return a


@implements("scipy.linalg.solve")
def solve(
    a: Any,
    b: Any,
    lower: bool = False,
    overwrite_a: bool = False,
    overwrite_b: bool = False,
    check_finite: bool = True,
    assume_a: Any = None,
    transposed: bool = False,
) -> Any:
    a, b = np.atleast_2d(a), np.atleast_1d(b)
    a = a.astype(float) if np.result_type(a, b).kind not in "fc" else a
    a, b = floats(a, b, check=check_finite)
    if assume_a in _DEFINITE and "c" not in (a.dtype.kind, b.dtype.kind):
        return cho_solve(cho_factor(a, lower, check_finite=False), b, check_finite=False)
    if assume_a in _DEFINITE:
        np.linalg.cholesky(a, upper=not lower)  # It raises unless `a` is.
    a = _assumed(a, assume_a, lower)
    return np.linalg.solve(a.mT if static(transposed) else a, b)


@implements("scipy.linalg.inv")
def inv(
    a: Any,
    overwrite_a: bool = False,
    check_finite: bool = True,
    *,
    assume_a: Any = None,
    lower: bool = False,
) -> Any:
    (a,) = floats(a, check=check_finite)
    if assume_a in _DEFINITE:
        np.linalg.cholesky(a, upper=not lower)  # It raises unless `a` is.
    return np.linalg.inv(_assumed(a, assume_a, lower))


@implements("scipy.linalg.det")
def det(a: Any, overwrite_a: bool = False, check_finite: bool = True) -> Any:
    a = finite(a, check_finite)
    return np.linalg.det(a.astype(np.result_type(a, np.float64)))


@implements("scipy.linalg.solve_banded")
def solve_banded(
    l_and_u: Any,
    ab: Any,
    b: Any,
    overwrite_ab: bool = False,
    overwrite_b: bool = False,
    check_finite: bool = True,
) -> Any:
    unbatched(2, ab, b)
    (below, above), (ab, b) = static(l_and_u), floats(inexact(ab), inexact(b), check=check_finite)
    return _eliminated(below, above, ab, b, False)


@implements("scipy.linalg.solveh_banded")
def solveh_banded(
    ab: Any,
    b: Any,
    overwrite_ab: bool = False,
    overwrite_b: bool = False,
    lower: bool = False,
    check_finite: bool = True,
) -> Any:
    unbatched(2, ab, b)
    (ab, b), lower = floats(ab, b, check=check_finite), static(lower)
    near, width = ab if lower else ab[::-1], static(len(ab)) - 1
    far = [np.roll(near[k], k if lower else -k) for k in tuple(range(width, 0, -1))]
    band = np.vstack([*far, near])
    return _eliminated(width, width, band if lower else band[::-1], b, True)


def _eliminated(below: int, above: int, ab: Any, b: Any, definite: bool) -> Any:
    """Elimination with partial pivoting, on a small block that slides down the band.

    A matrix that is to be positive `definite` needs no pivoting, and has positive pivots.
    """
    n, width, dtype = len(b), below + above + 1, np.result_type(ab, b)
    if ab.shape != (width, n):
        raise ValueError("the shapes of ab and b do not suit the number of diagonals")
    # Row `i` of the equations, from column `i - below` on, with its right-hand sides at the end.
    sides = b.reshape(n, math.prod(b.shape[1:]))
    rows = np.zeros((n + below + 1, width + sides.shape[1]), dtype)
    rows[:n, width:] = sides
    for k in tuple(range(width)):
        first, count = max(below - k, 0), max(n - abs(below - k), 0)
        rows[first : first + count, k] = ab[width - 1 - k, max(k - below, 0) :][:count]
    block = [_advanced(rows[k], width, below - k) for k in tuple(range(below + 1))]
    upper = np.empty((n, rows.shape[1]), dtype)
    for i in range(n):
        top, rest = block[0], []
        for row in block[1:]:
            wins = not definite and abs(row[0]) > abs(top[0])
            rest.append(np.where(wins, top, row))
            top = np.where(wins, row, top)
        if definite and top[0] <= 0:
            raise LinAlgError("a leading minor is not positive definite")
        if top[0] == 0:
            raise LinAlgError("singular matrix")
        upper[i] = top = top * (1 / top[0])
        block = [_advanced(row - row[0] * top, width, 1) for row in rest]
        block.append(rows[i + below + 1].copy())
    x = np.zeros((n + width, sides.shape[1]), dtype)
    for i in range(n - 1, -1, -1):
        total = upper[i, width:]
        for k in tuple(range(1, width)):
            total = total - upper[i, k] * x[i + k]
        x[i] = total
    return x[:n].reshape(b.shape)


def _advanced(row: Any, width: int, steps: int) -> Any:
    return np.concatenate([row[steps:width], np.zeros(steps, row.dtype), row[width:]])
