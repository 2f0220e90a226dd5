"""The complex forms of the functions that move, create, sum and multiply whole arrays."""

from __future__ import annotations

import functools
from typing import Any

import numpy as np

from ad.errors import TraceError
from ad.lib.complex_values import as_written, delivered, form, has_imag, joined, part, split
from ad.trace.calls import involves_complex
from ad.trace.pairs import is_complex_dtype, paired
from ad.trace.registry import native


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


names_complex = native(lambda dtype: is_complex_dtype(dtype))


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


@form("linalg.eigvalsh")
def _eigenvalues(real_form: Any, a: Any, UPLO: str = "L") -> Any:
    lower = np.tril(a if UPLO in "Ll" else np.conj(np.swapaxes(a, -1, -2)), -1)
    whole = (
        lower
        + np.conj(np.swapaxes(lower, -1, -2))
        + np.real(a) * np.eye(np.shape(a)[-1], dtype=lower.real.dtype)
    )
    return real_form(_embedded(whole))[..., ::2]


@form("linalg.det")
def _determinant(real_form: Any, a: Any) -> Any:
    """Bird's algorithm, which needs no division and so no pivots."""
    a = np.asarray(a)
    x, n = a, a.shape[-1]
    for _ in range(n - 1):
        pivots = np.diagonal(x, 0, -2, -1)
        later = np.cumsum(pivots[..., ::-1], -1)[..., ::-1] - pivots
        x = (np.triu(x, 1) - later[..., None] * np.eye(n, dtype=a.real.dtype)) @ a
    return x[..., 0, 0][()] * (1 if n % 2 else -1)


form("""zeros ones identity zeros_like ones_like empty_like full_like fill polyval polyadd
    polysub polyder vander vecdot matvec vecmat correlate linalg.norm linalg.vector_norm
    linalg.matrix_norm linalg.multi_dot linalg.matrix_power polynomial.polynomial.polyval
    numpy:ufunc.outer scipy.linalg.solve scipy.linalg.inv scipy.linalg.det
    scipy.linalg.block_diag scipy.signal.convolve scipy.signal.fftconvolve isclose allclose""")(
    as_written
)
