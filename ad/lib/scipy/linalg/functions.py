"""Functions of matrices, and matrix equations."""

from __future__ import annotations

import math
from typing import Any

import numpy as np
from numpy.linalg import LinAlgError

from ad.errors import TraceError
from ad.lib.numpy.linalg.decompositions import (
    converged,
    divided,
    flipped,
    for_each,
    matrices,
    squares,
)
from ad.lib.scipy.linalg.inputs import finite, floats, unbatched
from ad.ops.effects import fit, require
from ad.ops.linalg import functions, triangular
from ad.ops.linalg.common import INLINED
from ad.ops.window import is_static
from ad.trace.registry import implements, intrinsic
from ad.trace.values.specialise import static
from ad.trace.values.tracers import wrap

_PADE = tuple(math.comb(13, k) / math.perm(26, k) for k in range(14))


@implements("scipy.linalg.expm")
def expm(A: Any) -> Any:
    """Higham, "The scaling and squaring method for the matrix exponential revisited", 2005."""
    return _for_stack(_exponential, squares(A))


def _for_stack(function: Any, a: Any) -> Any:
    if a.ndim == 2:
        return function(a)
    results = np.empty_like(a)
    for k in range(len(a)):
        results[k] = _for_stack(function, a[k])
    return results


def _exponential(a: Any) -> Any:
    size = np.max(np.sum(np.abs(a), axis=0), initial=0)
    halvings = math.ceil(math.log2(size / 5.37)) if 5.37 < size < math.inf else 0
    a = a * 0.5**halvings
    a0, a2 = np.eye(len(a), dtype=a.dtype), a @ a
    a4 = a2 @ a2
    a6 = a4 @ a2
    even, odd = [
        a6 @ (c[6] * a6 + c[5] * a4 + c[4] * a2) + c[3] * a6 + c[2] * a4 + c[1] * a2 + c[0] * a0
        for c in (_PADE[::2], _PADE[1::2])
    ]
    odd = a @ odd
    result = divided(triangular.solve, even - odd, even + odd)
    for _ in range(halvings):
        result = result @ result
    return result


def _not_real() -> TraceError:
    return TraceError(
        "This function of a real matrix is complex, for it has a negative eigenvalue.",
        "Pass `a.astype(complex)`; or if `a` is singular, add a small multiple of `np.eye`.",
    )


@intrinsic
def _real_function(prim: Any, a: Any) -> Any:
    def one(matrix: Any) -> list[Any]:
        result, is_real = prim(matrix)
        require(is_real, _not_real)
        return [result]

    return for_each(one, a)[0]


@implements("scipy.linalg.sqrtm")
def sqrtm(A: Any) -> Any:
    return _real_function(functions.sqrtm, A)


@implements("scipy.linalg.logm")
def logm(A: Any) -> Any:
    return _real_function(functions.logm, np.asarray(A, float))


@intrinsic
def _orthogonal_factor(a: Any) -> Any:
    return tuple(map(wrap, functions.orthogonal_factor(matrices(a, square=False))))


def _nearest_orthogonal(a: Any) -> Any:
    is_wide = static(a.shape[0] < a.shape[1])
    return flipped(converged(_orthogonal_factor(flipped(a, is_wide)), "SVD")[0], is_wide)


@implements("scipy.linalg.polar")
def polar(a: Any, side: str = "right") -> Any:
    if side not in ("right", "left"):
        raise ValueError("`side` must be either 'right' or 'left'")
    unbatched(2, a)
    (a,) = floats(a)
    u = _nearest_orthogonal(a)
    p = u.T @ a if side == "right" else a @ u.T
    return u, (p + p.T) / 2


@implements("scipy.linalg.orthogonal_procrustes")
def orthogonal_procrustes(A: Any, B: Any, check_finite: bool = True) -> Any:
    a, b = finite(A, check_finite), finite(B, check_finite)
    unbatched(2, a, b)
    if a.ndim != 2 or a.shape != b.shape:
        raise ValueError("A and B must be matrices of the same shape")
    (product,) = floats(a.T @ b)
    rotation = _nearest_orthogonal(product)
    return rotation, np.sum(rotation * product)


@intrinsic
def _has_few_unknowns(q: Any) -> bool:
    """Whether one linear system, with an unknown for each element, stays in the kernel."""
    return is_static(q.sizes) and math.prod(q.sizes) <= INLINED


@intrinsic
def _by_schur_forms(a: Any, b: Any, q: Any) -> Any:
    sizes = (matrices(x).shape[0] for x in (a, b))
    return wrap(functions.sylvester(matrices(a), matrices(b), fit(q.value, tuple(sizes))))


@implements("scipy.linalg.solve_sylvester")
def solve_sylvester(a: Any, b: Any, q: Any) -> Any:
    unbatched(2, a, b, q)
    a, b, q = floats(finite(a), finite(b), q, check=False)
    if q.shape != (len(squares(a)), len(squares(b))):
        raise ValueError("the shapes of a, b and q do not match")
    if not _has_few_unknowns(q):
        return _by_schur_forms(a, b, q)
    left, right = np.eye(len(a), dtype=a.dtype), np.eye(len(b), dtype=b.dtype)
    return np.linalg.solve(np.kron(a, right) + np.kron(left, b.T), q.ravel()).reshape(q.shape)


@implements("scipy.linalg.solve_continuous_lyapunov")
def solve_continuous_lyapunov(a: Any, q: Any) -> Any:
    a, q = np.atleast_2d(a, q)
    return solve_sylvester(a, a.mT, finite(q))


@implements("scipy.linalg.solve_discrete_lyapunov")
def solve_discrete_lyapunov(a: Any, q: Any, method: Any = None) -> Any:
    """Both of SciPy's methods work in double precision, and solve the same equation."""
    if method is not None and method.lower() not in ("direct", "bilinear"):
        raise ValueError(f"Unknown solver {method}")
    unbatched(2, a, q)
    a, q = [finite(np.atleast_2d(x)).astype(float) for x in (a, q)]
    if q.shape != squares(a).shape:
        raise ValueError("a and q must have the same shape")
    if _has_few_unknowns(q):
        return np.linalg.solve(np.eye(q.size) - np.kron(a, a), q.ravel()).reshape(q.shape)
    inverse = np.linalg.inv(a + np.eye(len(a)))  # A Cayley transform makes it continuous.
    return solve_continuous_lyapunov(np.eye(len(a)) - 2 * inverse, -2 * inverse @ q @ inverse.T)


@implements("scipy.linalg.solve_discrete_are")
def solve_discrete_are(a: Any, b: Any, q: Any, r: Any, *, balanced: bool = True) -> Any:
    """By doubling: each iteration accounts for twice as many steps of the recursion as the last."""
    unbatched(2, a, b, q, r)
    a, b, x, r = [finite(np.atleast_2d(np.asarray(m, float))) for m in (a, b, q, r)]
    if x.shape != squares(a).shape or b.shape != (len(a), len(squares(r))):
        raise ValueError("the shapes of a, b, q and r do not match")
    for m in (x, r):
        if np.linalg.norm(m - m.T, 1) > 100 * np.spacing(np.linalg.norm(m, 1)):
            raise ValueError("Matrices q and r should be symmetric/hermitian.")
    g = b @ np.linalg.solve(r, b.T)
    for _ in range(60):
        w = np.linalg.inv(np.eye(len(a)) + g @ x)
        x, g, a = x + a.T @ x @ w @ a, g + a @ w @ g @ a.T, a @ w @ a
        if np.all(np.abs(a) < 1e-12):
            return (x + x.T) / 2
    raise LinAlgError("Failed to find a finite solution.")
