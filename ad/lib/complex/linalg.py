"""The complex forms of products and of linear algebra."""

from __future__ import annotations

from typing import Any

import numpy as np

from ad.lib.complex.forms import as_written, by_parts, form, joined, part, split
from ad.lib.declining import decline
from ad.lib.numpy.linalg.decompositions import SlogdetResult, complex_eig, squares
from ad.lib.numpy.reductions import result
from ad.trace.python.calls import involves_complex


@form("matmul dot inner tensordot kron cross convolve einsum")
def _multilinear(real_form: Any, *args: Any, out: Any = None, **options: Any) -> Any:
    for k, z in enumerate(args):
        if involves_complex(z):
            a, b = [
                real_form(*args[:k], part(z, name), *args[k + 1 :], **options)
                for name in ("real", "imag")
            ]
            (p, q), (r, s) = split(a), split(b)
            return result(joined(p - s, q + r), out)
    decline("a complex `dtype`, `out` or keyword argument")


form("vdot")(lambda real_form, a, b: np.conj(np.ravel(a)) @ np.ravel(b))
form("outer")(lambda real_form, a, b: np.ravel(a)[:, None] * np.ravel(b))
by_parts("trace linalg.trace")


def _embedded(a: Any) -> Any:
    """The real matrix that acts on stacked parts as `a` does on complex vectors."""
    real, imag = np.asarray(part(a, "real")), np.asarray(part(a, "imag"))
    return np.concatenate([np.concatenate([real, -imag], -1), np.concatenate([imag, real], -1)], -2)


@form("linalg.solve")
def _solve(real_form: Any, a: Any, b: Any) -> Any:
    axis = -min(np.ndim(b), 2)
    x = real_form(_embedded(a), np.concatenate([part(b, "real"), part(b, "imag")], axis))
    return joined(*np.split(x, 2, axis))


@form("linalg.inv linalg.pinv scipy.linalg.expm")
def _matrix_function(real_form: Any, a: Any, *args: Any, **options: Any) -> Any:
    whole = real_form(_embedded(a), *args, **options)
    return joined(*np.split(whole[..., : whole.shape[-1] // 2], 2, -2))


@form("linalg.eigh")
def _hermitian(real_form: Any, a: Any, UPLO: str = "L") -> Any:
    a = np.asarray(a)
    return complex_eig(a if UPLO in "Ll" else np.conj(a.mT), hermitian=True)


@form("linalg.svd")
def _singular_values(
    real_form: Any, a: Any, full_matrices: bool = True, compute_uv: bool = True
) -> Any:
    if compute_uv:
        decline("complex singular vectors")
    return real_form(_embedded(a), compute_uv=False)[..., ::2]


@form("linalg.lstsq")
def _least_squares(real_form: Any, a: Any, b: Any, rcond: Any = None) -> Any:
    sides = np.concatenate([part(b, "real"), part(b, "imag")])
    x, misfit, rank, values = real_form(_embedded(a), sides, rcond)
    return joined(*np.split(x, 2)), misfit, rank // 2, values[::2]


def _pivots(a: Any) -> Any:
    """What elimination leaves on the diagonal, each negated if rows were swapped for it."""
    if a.ndim > 2:
        return np.array([_pivots(item) for item in a])
    squares(a.real)
    a, pivots = a.copy(), np.ones(len(a), a.dtype)
    for k in range(len(a)):
        best = k + np.argmax(np.abs(a[k:, k]))
        top = a[best].copy()
        a[best] = a[k]
        pivots[k] = top[k] * (1 if best == k else -1)
        a[k + 1 :] -= a[k + 1 :, k, None] * (top / np.where(top[k] == 0, 1, top[k]))
    return pivots


form("linalg.det")(lambda real_form, a: np.prod(_pivots(np.asarray(a)), -1))


@form("linalg.slogdet")
def _log_determinant(real_form: Any, a: Any) -> Any:
    pivots = _pivots(np.asarray(a))
    return SlogdetResult(np.prod(np.sign(pivots), -1), np.sum(np.log(np.abs(pivots)), -1))


form("""linalg.eig linalg.eigvals linalg.eigvalsh linalg.svdvals linalg.cond vecdot matvec vecmat
    linalg.norm linalg.vector_norm linalg.matrix_norm linalg.multi_dot linalg.matrix_power
    scipy.linalg.solve scipy.linalg.inv scipy.linalg.det scipy.linalg.block_diag""")(as_written)
