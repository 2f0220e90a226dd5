"""`scipy.linalg`. Its `overwrite` options only permit something, so they are ignored."""

from __future__ import annotations

import functools
import math
from typing import Any

import numpy as np
from numpy.linalg import LinAlgError

from ad.errors import TraceError
from ad.lib.numpy.linalg.decompositions import divided, flipped, for_each, pinv
from ad.ops.linalg import triangular
from ad.trace.registry import implements, intrinsic
from ad.trace.values.specialise import static


def _finite(a: Any, check: bool = True) -> Any:
    a = np.asarray(a)
    if check and not np.all(np.isfinite(a)):
        raise ValueError("array must not contain infs or NaNs")
    return a


@intrinsic
def _substituted(a: Any, b: Any, lower: Any, unit: Any = False, transposed: Any = False) -> Any:
    flags = map(bool, static((lower, unit, transposed)))
    options: dict[str, Any] = dict(zip(("lower", "unit", "transposed"), flags))
    return divided(functools.partial(triangular.substitute, **options), a, b)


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
    a, b = _finite(a, check_finite), _finite(b, check_finite)
    if not unit_diagonal and np.any(np.diagonal(a, 0, -2, -1) == 0):
        raise LinAlgError("singular matrix")
    return _substituted(a, b, lower, unit_diagonal, static(trans) not in (0, "N"))


@implements("scipy.linalg.cholesky")
def cholesky(
    a: Any, lower: bool = False, overwrite_a: bool = False, check_finite: bool = True
) -> Any:
    return np.linalg.cholesky(_finite(a, check_finite), upper=not lower)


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
    factor, lower = c_and_lower
    factor = flipped(_finite(factor, check_finite), not lower)
    return _substituted(
        factor, _substituted(factor, _finite(b, check_finite), True), True, False, True
    )


@implements("scipy.linalg.lu_factor")
def lu_factor(a: Any, overwrite_a: bool = False, check_finite: bool = True) -> Any:
    factors, _, swaps = for_each(triangular.lu, _finite(a, check_finite))
    return factors, swaps.astype(np.int32)


@implements("scipy.linalg.lu")
def lu(a: Any, permute_l: bool = False, *, check_finite: bool = True) -> Any:
    factors, order, _ = for_each(triangular.lu, _finite(a, check_finite))
    unit = np.eye(factors.shape[-1], dtype=factors.dtype)
    p, lower = unit[order].mT, np.tril(factors, -1) + unit
    return (p @ lower, np.triu(factors)) if permute_l else (p, lower, np.triu(factors))


@implements("scipy.linalg.lu_solve")
def lu_solve(
    lu_and_piv: Any, b: Any, trans: Any = 0, overwrite_b: bool = False, check_finite: bool = True
) -> Any:
    (factors, swaps), b = lu_and_piv, _finite(b, check_finite)
    if len(b) != len(factors):
        raise ValueError("Shapes of lu and b are incompatible")
    order = np.arange(len(swaps))
    for k, pivot in enumerate(swaps):
        order[k], order[pivot] = order[pivot], order[k]
    if not static(trans):
        return _substituted(factors, _substituted(factors, b[order], True, True), False)
    half = _substituted(factors, b, False, False, True)
    return _substituted(factors, half, True, True, True)[np.argsort(order)]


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
    a, b = _finite(a, check_finite), _finite(b, check_finite)
    if assume_a in ("pos", "positive definite"):
        return cho_solve(cho_factor(a, lower, check_finite=False), b, check_finite=False)
    if assume_a in ("sym", "symmetric", "her", "hermitian"):
        half = np.tril(a if lower else np.swapaxes(a, -1, -2))
        a = half + np.swapaxes(np.tril(half, -1), -1, -2)
    elif assume_a not in (None, "gen", "general"):
        raise TraceError(f"`assume_a={assume_a!r}` is not supported.", "Leave it out.")
    return np.linalg.solve(np.swapaxes(a, -1, -2) if transposed else a, b)


def _checked(name: str) -> None:
    @implements(f"scipy.linalg.{name}")
    def apply(a: Any, overwrite_a: bool = False, check_finite: bool = True) -> Any:
        return getattr(np.linalg, name)(_finite(a, check_finite))


_checked("inv")
_checked("det")


@implements("scipy.linalg.pinv")
def pseudo_inverse(a: Any, *, rtol: Any = None, check_finite: bool = True) -> Any:
    return pinv(_finite(a, check_finite), rtol=rtol)


@implements("scipy.linalg.svd")
def svd(
    a: Any, full_matrices: Any = True, compute_uv: Any = True, *, check_finite: bool = True
) -> Any:
    parts = np.linalg.svd(_finite(a, check_finite), full_matrices, compute_uv)
    return tuple(parts) if compute_uv else parts


@implements("scipy.linalg.qr")
def qr(a: Any, *, mode: str = "full", check_finite: bool = True) -> Any:
    q, r = np.linalg.qr(_finite(a, check_finite), "reduced" if mode == "economic" else "complete")
    return (r,) if mode == "r" else (q, r)


@implements("scipy.linalg.lstsq")
def lstsq(a: Any, b: Any, cond: Any = None, *, check_finite: bool = True) -> Any:
    x, misfit, rank, values = np.linalg.lstsq(
        _finite(a, check_finite), _finite(b, check_finite), -1 if cond is None else cond
    )
    return x, np.sum(misfit) if np.ndim(b) == 1 and len(a) > len(x) else misfit, int(rank), values


@implements("scipy.linalg.eigh")
def eigh(
    a: Any,
    b: Any = None,
    *,
    lower: bool = True,
    eigvals_only: bool = False,
    subset_by_index: Any = None,
    check_finite: bool = True,
) -> Any:
    """A vector may have the opposite sign to SciPy's, which uses another algorithm."""
    a = flipped(_finite(a, check_finite), not lower)
    if b is None:
        values, vectors = np.linalg.eigh(a)
    else:
        factor = np.linalg.cholesky(_finite(b, check_finite), upper=not lower)
        factor, a = flipped(factor, not lower), np.tril(a) + flipped(np.tril(a, -1))
        values, vectors = np.linalg.eigh(
            _substituted(factor, flipped(_substituted(factor, a, True)), True)
        )
        vectors = _substituted(factor, vectors, True, False, True)
    if subset_by_index is not None:
        first, last = subset_by_index
        values, vectors = values[..., first : last + 1], vectors[..., first : last + 1]
    return values if eigvals_only else (values, vectors)


@implements("scipy.linalg.eigvalsh")
def eigvalsh(a: Any, b: Any = None, **options: Any) -> Any:
    return eigh(a, b, eigvals_only=True, **options)


@implements("scipy.linalg.eigh_tridiagonal")
def eigh_tridiagonal(d: Any, e: Any, eigvals_only: bool = False) -> Any:
    return eigh(np.diag(d) + np.diag(e, -1), eigvals_only=eigvals_only)


@implements("scipy.linalg.solve_banded")
def solve_banded(
    l_and_u: Any,
    ab: Any,
    b: Any,
    overwrite_ab: bool = False,
    overwrite_b: bool = False,
    check_finite: bool = True,
) -> Any:
    """Elimination with partial pivoting, on a small block that slides down the band."""
    (below, above), ab, b = static(l_and_u), _finite(ab, check_finite), _finite(b, check_finite)
    n, width, dtype = len(b), below + above + 1, np.result_type(ab, b, 0.0)
    if ab.shape != (width, n):
        raise ValueError("the shapes of ab and b do not suit the number of diagonals")
    # Row `i` of the equations, from column `i - below` on, with its right-hand sides at the end.
    sides = b.reshape(n, -1)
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
            wins = abs(row[0]) > abs(top[0])
            rest.append(np.where(wins, top, row))
            top = np.where(wins, row, top)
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


_PADE = tuple(math.comb(13, k) / math.perm(26, k) for k in range(14))


@implements("scipy.linalg.expm")
def expm(A: Any) -> Any:
    """Higham, "The scaling and squaring method for the matrix exponential revisited", 2005."""
    a = np.asarray(A) * 1.0
    if a.ndim < 2 or a.shape[-1] != a.shape[-2]:
        raise LinAlgError("Last 2 dimensions of the array must be square")
    if a.ndim > 2:
        return np.array([expm(item) for item in a])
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


@implements("scipy.linalg.solve_sylvester")
def solve_sylvester(a: Any, b: Any, q: Any) -> Any:
    """As one linear system with an unknown for each element, which suits small matrices."""
    a, b, q = np.asarray(a), np.asarray(b), np.asarray(q)
    left, right = np.eye(len(a), dtype=a.dtype), np.eye(len(b), dtype=b.dtype)
    return np.linalg.solve(np.kron(a, right) + np.kron(left, b.T), q.ravel()).reshape(q.shape)


@implements("scipy.linalg.solve_continuous_lyapunov")
def solve_continuous_lyapunov(a: Any, q: Any) -> Any:
    return solve_sylvester(a, np.transpose(a), q)


@implements("scipy.linalg.solve_discrete_lyapunov")
def solve_discrete_lyapunov(a: Any, q: Any, method: Any = None) -> Any:
    return np.linalg.solve(np.eye(np.size(a)) - np.kron(a, a), np.ravel(q)).reshape(np.shape(q))


@implements("scipy.linalg.solve_discrete_are")
def solve_discrete_are(a: Any, b: Any, q: Any, r: Any) -> Any:
    """By doubling: each trip accounts for twice as many steps of the recursion as the last."""
    a, b, x, r = [np.atleast_2d(np.asarray(m, float)) for m in (a, b, q, r)]
    g = b @ np.linalg.solve(r, b.T)
    for _ in range(60):
        w = np.linalg.inv(np.eye(len(a)) + g @ x)
        x, g, a = x + a.T @ x @ w @ a, g + a @ w @ g @ a.T, a @ w @ a
        if np.all(np.abs(a) < 1e-12):
            return (x + x.T) / 2
    raise LinAlgError("Failed to find a finite solution.")


@implements("scipy.linalg.toeplitz")
def toeplitz(c: Any, r: Any = None) -> Any:
    c = np.asarray(c)
    r = c if r is None else np.asarray(r)
    if c.ndim != 1 or r.ndim != 1:
        raise TraceError("`toeplitz` takes only vectors here.", "Call it for each in a loop.")
    line = np.concatenate([c[::-1], r[1:]])
    return np.lib.stride_tricks.sliding_window_view(line, len(r))[::-1].copy()


@implements("scipy.linalg.hankel")
def hankel(c: Any, r: Any = None) -> Any:
    return toeplitz(np.flip(c), np.zeros_like(c) if r is None else r)[::-1]


@implements("scipy.linalg.solve_toeplitz")
def solve_toeplitz(c_or_cr: Any, b: Any, check_finite: bool = True) -> Any:
    matrix = toeplitz(*c_or_cr) if isinstance(c_or_cr, tuple) else toeplitz(c_or_cr)
    return solve(matrix, b, check_finite=check_finite)


@implements("scipy.linalg.solveh_banded")
def solveh_banded(ab: Any, b: Any, *, lower: bool = False, check_finite: bool = True) -> Any:
    near = np.asarray(ab) if lower else np.asarray(ab)[::-1]
    width = static(len(near)) - 1
    far = [np.roll(near[k], k if lower else -k) for k in tuple(range(width, 0, -1))]
    band = np.vstack([*far, near])
    return solve_banded((width, width), band if lower else band[::-1], b, check_finite=check_finite)


@implements("scipy.linalg.sqrtm")
def sqrtm(A: Any) -> Any:
    """The iteration of Denman and Beavers. One trip after the root settles, so has its slope."""
    root = np.asarray(A) * 1.0
    inverse, is_settled = np.eye(len(root), dtype=root.dtype), False
    for _ in range(100):
        step = (np.linalg.inv(inverse) - root) / 2
        root, inverse = root + step, (inverse + np.linalg.inv(root)) / 2
        if is_settled:
            return root
        is_settled = np.max(np.abs(step)) <= np.finfo(root.dtype).eps ** 0.6 * np.max(np.abs(root))
    raise LinAlgError("when compiled, a matrix must be regular and have a real square root")


@implements("scipy.linalg.orthogonal_procrustes")
def orthogonal_procrustes(A: Any, B: Any, check_finite: bool = True) -> Any:
    a, b = _finite(A, check_finite), _finite(B, check_finite)
    if a.ndim != 2 or a.shape != b.shape:
        raise ValueError("A and B must be matrices of the same shape")
    u, s, vh = np.linalg.svd(a.T @ b, full_matrices=False)
    return u @ vh, np.sum(s)


@implements("scipy.linalg.circulant")
def circulant(c: Any) -> Any:
    return toeplitz(c, np.roll(np.flip(c), 1))


@implements("scipy.linalg.block_diag")
def block_diag(*arrs: Any) -> Any:
    blocks = [np.atleast_2d(x) for x in arrs]
    shape = sum([x.shape[0] for x in blocks]), sum([x.shape[1] for x in blocks])
    whole, i, j = np.zeros(shape, np.result_type(*blocks)), 0, 0
    for x in blocks:
        whole[i : i + x.shape[0], j : j + x.shape[1]] = x
        i, j = i + x.shape[0], j + x.shape[1]
    return whole
