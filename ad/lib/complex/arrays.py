"""The complex forms of the functions that move, create, sum and multiply whole arrays."""

from __future__ import annotations

import functools
from typing import Any

import numpy as np

from ad.errors import TraceError
from ad.lib.complex.elementwise import as_written, delivered, form, has_imag, joined, part, split
from ad.lib.numpy.linalg.decompositions import SlogdetResult, complex_eig, squares
from ad.trace.python.calls import involves_complex
from ad.trace.registry import implements, intrinsic
from ad.trace.values.complex import is_complex_dtype, paired


@form("""reshape ravel flatten transpose T mT swapaxes matrix_transpose moveaxis rollaxis squeeze
    expand_dims atleast_1d atleast_2d atleast_3d broadcast_to flip flipud fliplr rot90
    diagonal lib.stride_tricks.sliding_window_view
    numpy:lib.stride_tricks.sliding_window_view copy""")
def _rearranged(real_form: Any, z: Any, *args: Any, **options: Any) -> Any:
    """Views of the parts make a view of the whole."""
    z = np.asarray(z) if isinstance(z, (list, tuple)) else z
    return paired(real_form(z.real, *args, **options), real_form(z.imag, *args, **options))


@form("""sum mean cumsum cumulative_sum trace linalg.trace diff diag diagflat tril triu roll tile
    repeat take take_along_axis delete concatenate stack hstack vstack dstack column_stack
    block round nan_to_num gradient trapezoid pad average""")
def _linear(real_form: Any, z: Any, *args: Any, out: Any = None, **options: Any) -> Any:
    if (
        "constant_values" in options
        or "initial" in options
        or "prepend" in options
        or "append" in options
    ):
        raise TraceError("This option is not supported for complex values.", "Leave it out.")
    dtype = options.pop("dtype", None)
    parts = [real_form(part(z, name), *args, **options) for name in ("real", "imag")]
    return delivered(joined(parts[0], parts[1], dtype), out)


@form("numpy:r_.__getitem__ numpy:c_.__getitem__")
def _joined_items(real_form: Any, key: Any) -> Any:
    items = key if isinstance(key, tuple) else (key,)
    return joined(*[real_form(tuple(part(items, name))) for name in ("real", "imag")])


@form("append linspace")
def _linear_in_two(
    real_form: Any, y: Any, z: Any, *args: Any, dtype: Any = None, **options: Any
) -> Any:
    parts = [real_form(part(y, name), part(z, name), *args, **options) for name in ("real", "imag")]
    return joined(parts[0], parts[1], dtype)


@form("where")
def _where(real_form: Any, test: Any, y: Any, z: Any) -> Any:
    return _linear_in_two(functools.partial(real_form, test), y, z)


@form("split array_split hsplit vsplit unstack")
def _pieces(real_form: Any, z: Any, *args: Any, **options: Any) -> Any:
    return list(
        map(paired, real_form(z.real, *args, **options), real_form(z.imag, *args, **options))
    )


@form("shape ndim size")
def _measure(real_form: Any, z: Any, *args: Any) -> Any:
    return real_form(part(z, "real"), *args)


@form("array asarray ascontiguousarray astype")
def _converted(real_form: Any, z: Any, dtype: Any = None, **options: Any) -> Any:
    wanted = part(dtype, "real")
    real = real_form(part(z, "real"), dtype=wanted, **options)
    if dtype is not None and not names_complex(dtype):
        return real
    if not has_imag(z):
        real = np.array(real, np.result_type(real, 0.0))
    return paired(real, real_form(part(z, "imag"), dtype=real.dtype, **options))


names_complex = intrinsic(lambda dtype: is_complex_dtype(dtype))


@form("full")
def _full(real_form: Any, shape: Any, fill_value: Any, dtype: Any = None, **options: Any) -> Any:
    real, imag = split(fill_value)
    return joined(real_form(shape, real), imag, dtype)


@form("empty eye arange")
def _created(real_form: Any, *args: Any, **options: Any) -> Any:
    plain = [part(x, "real") for x in args]
    return joined(real_form(*plain, **{key: part(x, "real") for key, x in options.items()}), 0)


@form("result_type")
def _result_type(real_form: Any, *args: Any) -> Any:
    return np.promote_types(real_form(*part(args, "real"), 0.0), np.complex64)


@form("matmul dot inner tensordot kron cross convolve einsum")
def _multilinear(real_form: Any, *args: Any, out: Any = None, **options: Any) -> Any:
    for k, z in enumerate(args):
        if involves_complex(z):
            a, b = [
                real_form(*args[:k], part(z, name), *args[k + 1 :], **options)
                for name in ("real", "imag")
            ]
            (p, q), (r, s) = split(a), split(b)
            return delivered(joined(p - s, q + r), out)
    raise TraceError("A complex dtype is not supported here.", "Convert the operands instead.")


@form("prod")
def _product(real_form: Any, z: Any, axis: Any = None) -> Any:
    return _running(real_form, z, axis).take(-1, axis or 0)[()]


@form("cumprod")
def _running(real_form: Any, z: Any, axis: Any = None) -> Any:
    totals = np.array(np.ravel(z) if axis is None else np.moveaxis(z, axis, 0))
    for k in range(1, len(totals)):
        totals[k] = totals[k] * totals[k - 1]
    return np.moveaxis(totals, 0, axis or 0)


@form("var")
def _variance(real_form: Any, z: Any, *args: Any, **options: Any) -> Any:
    return real_form(np.real(z), *args, **options) + real_form(np.imag(z), *args, **options)


form("std")(lambda real_form, *args, **options: np.sqrt(np.var(*args, **options)))


@form("interp")
def _interpolated(real_form: Any, x: Any, xp: Any, fp: Any) -> Any:
    return _linear(functools.partial(real_form, x, xp), fp)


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
        raise TraceError("Complex singular vectors are not supported.", "Use `np.linalg.eigh`.")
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


@form("argsort")
def _order(real_form: Any, z: Any, axis: int = -1, **options: Any) -> Any:
    """NumPy orders by the real parts, then by the imaginary ones."""
    return np.lexsort((np.imag(z), np.real(z)), axis)


@form("sort")
def _sorted(real_form: Any, z: Any, axis: int = -1, **options: Any) -> Any:
    return np.take_along_axis(z, np.argsort(z, axis), axis)


def _extreme(name: str, sign: int) -> None:
    @form("arg" + name)
    def position(real_form: Any, z: Any, axis: Any = None) -> Any:
        real, imag = sign * np.real(z), sign * np.imag(z)
        return np.argmax(np.where(real == np.max(real, axis, keepdims=True), imag, -np.inf), axis)

    @form(name)
    def value(real_form: Any, z: Any, axis: Any = None) -> Any:
        if axis is None:
            return np.ravel(z)[position(None, z)]
        found = np.take_along_axis(z, np.expand_dims(position(None, z, axis), axis), axis)
        return np.squeeze(found, axis)[()]


_extreme("max", 1)
_extreme("min", -1)


@form("numpy:ufunc.at")
def _at(real_form: Any, ufunc: Any, z: Any, indices: Any, value: Any) -> None:
    if ufunc is not np.add and ufunc is not np.subtract or not has_imag(z):
        raise TraceError("Only sums into a complex array are supported.", "Write a loop.")
    for name in ("real", "imag"):
        real_form(ufunc, part(z, name), indices, part(value, name))


form("""linalg.eig linalg.eigvals linalg.eigvalsh linalg.svdvals linalg.cond
    zeros ones identity zeros_like ones_like empty_like full_like fill polyval polyadd
    polysub polyder vander vecdot matvec vecmat correlate linalg.norm linalg.vector_norm
    linalg.matrix_norm linalg.multi_dot linalg.matrix_power polynomial.polynomial.polyval
    numpy:ufunc.outer scipy.linalg.solve scipy.linalg.inv scipy.linalg.det
    scipy.linalg.block_diag scipy.signal.convolve scipy.signal.fftconvolve isclose allclose""")(
    as_written
)


def _scalar_type(name: str) -> None:
    implements(f"numpy.{name}")(lambda x: np.array(x, name)[()])
    form(name)(as_written)


_scalar_type("complex64")
_scalar_type("complex128")
