"""`numpy.linalg`. A failure is a traced `raise`, so that the program's own `try` can catch it."""

from __future__ import annotations

from collections import namedtuple
from collections.abc import Callable
from typing import Any

import numpy as np
from numpy.linalg import LinAlgError

from ad.ir import FLOAT, Value
from ad.lib.convert import broadcast, broadcast_shape, to_value
from ad.ops.effects import fit
from ad.ops.elementwise import cast, equal
from ad.ops.linalg import functions, spectral, triangular
from ad.ops.linalg.common import diagonal, each
from ad.ops.linalg.matmul import swap_last
from ad.ops.reduction import reduction
from ad.trace.registry import implements, intrinsic
from ad.trace.values.specialise import static
from ad.trace.values.tracers import wrap

SlogdetResult = namedtuple("SlogdetResult", "sign logabsdet")
EighResult = namedtuple("EighResult", "eigenvalues eigenvectors")
SVDResult = namedtuple("SVDResult", "U S Vh")
QRResult = namedtuple("QRResult", "Q R")


def _not_square(*sizes: int) -> LinAlgError:
    return LinAlgError("Last 2 dimensions of the array must be square")


def _misaligned(m: int, n: int) -> ValueError:
    return ValueError(f"solve: the right-hand side has {m} rows, but the matrix has {n}")


@intrinsic
def matrices(a: Any, square: bool = True) -> Value:
    value = to_value(a)
    if value.ndim < 2:
        raise LinAlgError(
            f"{value.ndim}-dimensional array given. Array must be at least two-dimensional"
        )
    value = value if value.is_float else cast(value, FLOAT)
    return fit(value, (*value.shape[:-1], value.shape[-2]), _not_square) if square else value


squares = intrinsic(lambda a: wrap(matrices(a)))


@intrinsic
def for_each(function: Callable[..., Any], a: Any) -> tuple[Any, ...]:
    """Apply a function of one square IR matrix to a stack of them."""
    value = matrices(a)
    return tuple(map(wrap, each(function, value.ndim - 2, value)))


@intrinsic
def divided(function: Callable[..., Value], a: Any, b: Any) -> Any:
    """Apply a solver of IR matrices to stacks that broadcast. `b` may be one vector."""
    left, right = matrices(a), to_value(b)
    if right.ndim == 1:
        return divided(function, a, wrap(right)[:, None])[..., 0]
    if not right.ndim:
        raise ValueError("solve: the right-hand side does not have enough dimensions")
    right = fit(right, (*right.shape[:-2], left.shape[-1], right.shape[-1]), _misaligned)
    dtype = np.result_type(left.dtype, right.dtype if right.is_float else FLOAT)
    left, right = cast(left, dtype), cast(right, dtype)
    if left.ndim == 2:
        return wrap(each(lambda x: [function(left, x)], right.ndim - 2, right)[0])
    batch = broadcast_shape(left.shape[:-2], right.shape[:-2])
    stacks = (broadcast(x, batch + x.shape[-2:]) for x in (left, right))
    return wrap(each(lambda *x: [function(*x)], len(batch), *stacks)[0])


def _has_zero_pivot(a: Value) -> list[Value]:
    return [reduction(equal(diagonal(triangular.factored(a)[0]), 0), kind="maximum", axes=(0,))]


def _require_regular(a: Any) -> None:
    if np.any(for_each(_has_zero_pivot, a)[0]):
        raise LinAlgError("Singular matrix")


@implements("numpy.linalg.solve")
def solve(a: Any, b: Any) -> Any:
    _require_regular(a)
    return divided(triangular.solve, a, b)


@implements("numpy.linalg.inv")
def inv(a: Any) -> Any:
    _require_regular(a)
    return for_each(_inverse, a)[0]


def _inverse(a: Value) -> list[Value]:
    return [triangular.inverse(a)]


@implements("numpy.linalg.slogdet")
@intrinsic
def slogdet(a: Any) -> Any:
    return SlogdetResult(*for_each(triangular.signed_log_determinant, a))


@implements("numpy.linalg.det")
@intrinsic
def det(a: Any) -> Any:
    return for_each(lambda x: [triangular.determinant(x)], a)[0]


@intrinsic
def flipped(a: Any, flip: Any = True) -> Any:
    return wrap(swap_last(matrices(a, square=False))) if static(flip) else a


@implements("numpy.linalg.cholesky")
def cholesky(a: Any, /, *, upper: bool = False) -> Any:
    factor, ok = for_each(triangular.cholesky, flipped(a, upper))
    if not np.all(ok):
        raise LinAlgError("Matrix is not positive definite")
    return flipped(factor, upper)


@intrinsic
def _decompose(prim: Any, a: Any, **attrs: Any) -> tuple[Any, ...]:
    options = {key: bool(static(x)) for key, x in attrs.items()}
    return tuple(map(wrap, prim.of(matrices(a, square=not attrs), **options)))


def converged(results: Any, what: str) -> Any:
    if not results[-1]:
        raise LinAlgError(what + " did not converge")
    return results[:-1]


@implements("numpy.linalg.eigh")
def eigh(a: Any, UPLO: str = "L") -> Any:
    if UPLO.upper() not in ("L", "U"):
        raise ValueError("UPLO argument must be 'L' or 'U'")
    return EighResult(
        *converged(_decompose(spectral.eigh, flipped(a, UPLO in "Uu")), "Eigenvalues")
    )


@implements("numpy.linalg.eigvalsh")
def eigvalsh(a: Any, UPLO: Any = "L") -> Any:
    return np.linalg.eigh(a, UPLO)[0]


@implements("numpy.linalg.eig")
def eig(a: Any) -> Any:
    """Always complex, where NumPy's dtype depends on the data."""
    return complex_eig(np.asarray(a), hermitian=False)


def complex_eig(a: Any, hermitian: bool) -> Any:
    real, imag = squares(a.real), a.imag
    both, is_complex = np.concatenate([real, imag], -1), a.dtype.kind == "c"
    found = _decompose(spectral.eig, both, hermitian=hermitian, is_complex=is_complex)
    parts = converged(found, "Eigenvalues")
    return EighResult(parts[0] if hermitian else parts[0] + 1j * parts[1], parts[2] + 1j * parts[3])


@implements("numpy.linalg.eigvals", "scipy.linalg.eigvals")
def eigvals(a: Any) -> Any:
    return eig(a)[0]


@implements("numpy.linalg.svd")
def svd(
    a: Any, full_matrices: bool = True, compute_uv: bool = True, hermitian: bool = False
) -> Any:
    parts = converged(_decompose(spectral.svd, a, full=full_matrices and compute_uv), "SVD")
    return SVDResult(*parts) if compute_uv else parts[1]


@implements("numpy.linalg.svdvals", "scipy.linalg.svdvals")
def svdvals(x: Any) -> Any:
    return svd(x, compute_uv=False)


@implements("numpy.linalg.qr")
def qr(a: Any, mode: str = "reduced") -> Any:
    if mode not in ("reduced", "complete", "r"):
        raise ValueError(f"Unrecognized mode '{mode}'")
    q, r, _ = _decompose(spectral.qr, a, full=mode == "complete")
    return r if mode == "r" else QRResult(q, r)


@intrinsic
def _pseudo_inverse(a: Any, tolerance: Any) -> tuple[Any, ...]:
    value = matrices(a, square=False)
    limit = to_value(tolerance, value.dtype)
    truncates = limit.const is None or bool(limit.const > 64 * epsilon(a))
    return tuple(map(wrap, functions.pseudo_inverse(value, limit, truncates)))


@intrinsic
def epsilon(a: Any) -> float:
    return float(np.finfo(matrices(a, square=False).dtype).eps)


def rank_tolerance(a: Any) -> Any:
    return epsilon(a) * max(np.shape(a)[-2:])


@implements("numpy.linalg.pinv")
def pinv(a: Any, rcond: Any = None, hermitian: bool = False, *, rtol: Any = 1e-15) -> Any:
    rtol = rtol if rcond is None else rcond
    return converged(_pseudo_inverse(a, rank_tolerance(a) if rtol is None else rtol), "SVD")[0]


@implements("numpy.linalg.lstsq")
def lstsq(a: Any, b: Any, rcond: Any = None) -> Any:
    a, b = np.asarray(a), np.asarray(b)
    if a.ndim != 2 or b.ndim not in (1, 2) or len(a) != len(b):
        raise LinAlgError("Incompatible dimensions")
    rcond = rank_tolerance(a) if rcond is None else epsilon(a) if rcond < 0 else rcond
    inverse, kept = converged(_pseudo_inverse(a, rcond), "SVD")
    x, rank = inverse @ b, np.sum(kept).astype(np.int32)
    misfit = np.atleast_1d(np.sum((a @ x - b) ** 2, axis=0))
    has_misfit = (rank == a.shape[1]) & (a.shape[0] > a.shape[1])
    return x, misfit[: len(misfit) * int(has_misfit)], rank, svdvals(a)


@implements("numpy.linalg.matrix_rank")
def matrix_rank(A: Any, tol: Any = None, hermitian: bool = False, *, rtol: Any = None) -> Any:
    values = svdvals(A)
    if tol is None:
        tol = values[..., :1] * (rank_tolerance(A) if rtol is None else rtol)
    return np.sum(values > tol, axis=-1)


@implements("numpy.linalg.cond")
def cond(x: Any, p: Any = None) -> Any:
    if p is None or p in (2, -2):
        values = svdvals(x)
        return values[..., -1] / values[..., 0] if p == -2 else values[..., 0] / values[..., -1]
    return np.linalg.matrix_norm(x, ord=p) * np.linalg.matrix_norm(np.linalg.inv(x), ord=p)


@implements("numpy.linalg.matrix_power")
def matrix_power(a: Any, n: Any) -> Any:
    a = np.asarray(a)
    if a.ndim < 2 or a.shape[-1] != a.shape[-2]:
        raise LinAlgError("Last 2 dimensions of the array must be square")
    if not isinstance(n, (int, np.integer)):
        raise TypeError("exponent must be an integer")
    if a.dtype.kind not in "fc":  # The sign of the exponent decides the dtype.
        n = static(n, "The power of an integer matrix")
    base = np.linalg.inv(a) if n < 0 else a.copy()
    result, n = np.zeros_like(base) + np.eye(a.shape[-1], dtype=base.dtype), abs(n)
    while n > 0:
        if n % 2:
            result = result @ base
        n = n // 2
        if n > 0:
            base = base @ base
    return result
