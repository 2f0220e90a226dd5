"""Rounding, comparing with a tolerance, differences and integrals."""

from __future__ import annotations

from typing import Any

import numpy as np

from ad.lib.convert import to_axes, to_axis
from ad.lib.declining import decline
from ad.lib.numpy.creation import number_or_array
from ad.lib.numpy.joining import along
from ad.lib.numpy.reductions import result
from ad.lib.numpy.statistics import inexact
from ad.trace.registry import implements
from ad.trace.values.specialise import static

_EXACT_POWERS = 22  # No higher power of ten is a float.


@implements("numpy.round", "numpy.around", "ndarray.round")
def around(a: Any, decimals: Any = 0, out: Any = None) -> Any:
    a, decimals = np.asarray(a), static(decimals)
    if a.dtype.kind == "b" or abs(decimals) > _EXACT_POWERS:
        decline("booleans" if a.dtype.kind == "b" else f"`decimals={decimals}`")
    scale = 10.0 ** abs(decimals)
    if decimals < 0:
        rounded = np.rint(a / scale) * scale
        return result(
            rounded if out is not None and out.dtype.kind == "f" else rounded.astype(a.dtype), out
        )
    return result(np.rint(a * scale) / scale if a.dtype.kind == "f" else +a, out)


def _edge(a: Any, axis: int, values: Any) -> Any:
    if np.ndim(values):
        return values
    return np.broadcast_to(values, a.shape[:axis] + (1,) + a.shape[axis + 1 :])


@implements("numpy.diff")
def diff(a: Any, n: int = 1, axis: int = -1, prepend: Any = None, append: Any = None) -> Any:
    n = static(n)
    if n < 0:
        raise ValueError(f"order must be non-negative but got {n}")
    if n == 0:
        return a
    a = np.asarray(a)
    axis = to_axis(axis, a.ndim)
    if prepend is not None:
        a = np.concatenate((_edge(a, axis, prepend), a), axis)
    if append is not None:
        a = np.concatenate((a, _edge(a, axis, append)), axis)
    later, earlier = along(a, axis, slice(1, None)), along(a, axis, slice(None, -1))
    return diff(later != earlier if a.dtype.kind == "b" else later - earlier, n - 1, axis)


@implements("numpy.ediff1d")
def ediff1d(ary: Any, to_end: Any = None, to_begin: Any = None) -> Any:
    flat = np.ravel(ary)
    parts = [part for part in (to_begin, flat[1:] - flat[:-1], to_end) if part is not None]
    return np.concatenate(tuple([np.ravel(part) for part in parts]), dtype=flat.dtype)


@implements("numpy.fix")
def fix(x: Any, out: Any = None) -> Any:
    return np.trunc(x, out=out)


@implements("numpy.isposinf")
def isposinf(x: Any, out: Any = None) -> Any:
    return np.equal(x, np.inf, out=out)


@implements("numpy.isneginf")
def isneginf(x: Any, out: Any = None) -> Any:
    return np.equal(x, -np.inf, out=out)


@implements("numpy.sinc")
def sinc(x: Any) -> Any:
    y = np.pi * np.asarray(x)
    # Near 0 the series keeps the derivatives, which the quotient loses to cancellation.
    is_small, square = np.abs(y) < 1e-2, y * y
    series = 1 - square / 6 * (1 - square / 20 * (1 - square / 42))
    return np.where(is_small, series, np.sin(y) / np.where(is_small, 1, y))


@implements("numpy.nan_to_num")
def nan_to_num(
    x: Any, copy: bool = True, nan: Any = 0.0, posinf: Any = None, neginf: Any = None
) -> Any:
    x = np.array(x, copy=copy or None)
    if x.dtype.kind == "f":
        limits, cast = np.finfo(x.dtype), x.dtype.type
        finite = np.where(x == np.inf, cast(limits.max if posinf is None else posinf), x)
        finite = np.where(x == -np.inf, cast(limits.min if neginf is None else neginf), finite)
        x[...] = np.where(np.isnan(x), cast(nan), finite)
    return x if x.ndim else x[()]


@implements("numpy.isclose")
def isclose(a: Any, b: Any, rtol: Any = 1e-5, atol: Any = 1e-8, equal_nan: bool = False) -> Any:
    a, b = number_or_array(a), number_or_array(b)
    b = b if np.iscomplexobj(b) else b * 1.0
    allowed = number_or_array(atol) + number_or_array(rtol) * abs(b)
    close = np.less_equal(abs(a - b), allowed) & np.isfinite(b) | (a == b)
    return close | (np.isnan(a) & np.isnan(b)) if equal_nan else close


@implements("numpy.allclose")
def allclose(a: Any, b: Any, rtol: Any = 1e-5, atol: Any = 1e-8, equal_nan: bool = False) -> bool:
    return bool(np.all(np.isclose(a, b, rtol, atol, equal_nan)))


@implements("numpy.array_equal")
def array_equal(a1: Any, a2: Any, equal_nan: bool = False) -> bool:
    a, b = np.asarray(a1), np.asarray(a2)
    if a.ndim != b.ndim or a.shape != b.shape:
        return False
    return bool(np.all((a == b) | (np.isnan(a) & np.isnan(b) & equal_nan)))


def _derivative(f: Any, axis: int, spacing: Any, edge_order: int) -> Any:
    """`spacing` is a number, or the coordinates."""
    made = np.empty_like(f)
    f, view = np.moveaxis(f, axis, -1), np.moveaxis(made, axis, -1)
    if f.shape[-1] < edge_order + 1:
        raise ValueError("Shape of array too small to calculate a numerical gradient")
    if np.ndim(spacing) and np.shape(spacing) != f.shape[-1:]:
        raise ValueError("when 1d, distances must match the length of the corresponding dimension")
    if np.ndim(spacing):
        h = np.diff(inexact(spacing))
        before, after, rises = h[:-1], h[1:], np.diff(f) / h
        view[..., 1:-1] = (rises[..., :-1] * after + rises[..., 1:] * before) / (before + after)
    else:
        h = np.broadcast_to(np.asarray(spacing, f.dtype), 2)
        view[..., 1:-1] = (f[..., 2:] - f[..., :-2]) / (2 * h[0])
    first, last = (f[..., 1] - f[..., 0]) / h[0], (f[..., -1] - f[..., -2]) / h[-1]
    if edge_order == 2:
        first = first + (first - (f[..., 2] - f[..., 1]) / h[1]) * h[0] / (h[0] + h[1])
        last = last + (last - (f[..., -2] - f[..., -3]) / h[-2]) * h[-1] / (h[-1] + h[-2])
    view[..., 0], view[..., -1] = first, last
    return made


@implements("numpy.gradient")
def gradient(f: Any, *varargs: Any, axis: Any = None, edge_order: int = 1) -> Any:
    if np.asarray(f).dtype.kind == "b":
        raise TypeError("numpy boolean subtract is not supported")
    f = inexact(f)
    axes, spacings = to_axes(axis, f.ndim), varargs or (1.0,)
    if len(spacings) == 1 and not np.ndim(spacings[0]):
        spacings *= len(axes)
    if len(spacings) != len(axes):
        raise TypeError("invalid number of arguments")
    if edge_order > 2:
        raise ValueError("'edge_order' greater than 2 not supported")
    derivatives = tuple([_derivative(f, k, h, static(edge_order)) for k, h in zip(axes, spacings)])
    return derivatives[0] if len(derivatives) == 1 else derivatives


@implements("numpy.trapezoid", "numpy.trapz")
def trapezoid(y: Any, x: Any = None, dx: Any = 1.0, axis: int = -1) -> Any:
    y = np.asarray(y)
    if x is not None and np.ndim(x) == 1:
        dx = np.diff(x).reshape((-1,) + (1,) * (y.ndim - 1 - to_axis(axis, y.ndim)))
    elif x is not None:
        dx = np.diff(x, axis=axis)
    return np.sum(
        dx * (along(y, axis, slice(1, None)) + along(y, axis, slice(None, -1))) / 2.0, axis
    )


@implements("numpy.unwrap")
def unwrap(p: Any, discont: Any = None, axis: int = -1, *, period: Any = 2 * np.pi) -> Any:
    p = np.asarray(p)
    if np.result_type(p, period).kind != "f" or p.dtype.kind == "b":
        decline("integers")
    unwrapped = np.array(p, np.result_type(p, period))
    steps, half = np.diff(p, axis=axis), period / 2
    shortest = (steps + half) % period - half
    shortest = np.where((shortest == -half) & (steps > 0), half, shortest)
    is_smooth = np.abs(steps) < (half if discont is None else discont)
    rest = along(unwrapped, axis, slice(1, None))
    rest[...] = rest + np.cumsum(np.where(is_smooth, 0, shortest - steps), axis)
    return unwrapped
