"""Curves as objects: `scipy.interpolate` and NumPy's polynomial classes, made inside or outside."""

from __future__ import annotations

import importlib
import itertools
import math
from typing import Any

import numpy as np

from ad.errors import TraceError
from ad.lib.scipy.linalg import solve_banded
from ad.trace.registry import implements, intrinsic, never_fold
from ad.trace.values.specialise import static


def _interval(knots: Any, x: Any) -> Any:
    return np.clip(np.searchsorted(knots, x, side="right") - 1, 0, len(knots) - 2)


def _spread(x: Any, like: Any) -> Any:
    """`x` with an axis of length one for each axis of `like` after its first."""
    return np.reshape(x, np.shape(x) + (1,) * (like.ndim - 1))


def _placed(y: Any, rank: int, axis: Any) -> Any:
    """The `rank` leading axes of `y`, which belong to the points, moved to `axis`."""
    axis = static(axis, "An axis")
    return np.moveaxis(y, tuple(range(rank)), tuple(range(axis, axis + rank)))


class Piecewise:
    """`c[k, i]` multiplies the `k`-th highest power of the distance from knot `x[i]`."""

    def __init__(self, c: Any, x: Any, extrapolate: Any = True, axis: int = 0) -> None:
        self.c, self.x, self.extrapolate, self.axis = c, x, extrapolate, axis

    def __call__(self, x: Any, nu: Any = 0) -> Any:
        return piecewise(self, x, nu)

    def derivative(self, nu: Any = 1) -> Piecewise:
        return derivative(self, nu)


@implements("scipy.interpolate:PPoly.derivative")
def derivative(curve: Any, nu: Any = 1) -> Piecewise:
    c, nu = curve.c, static(nu, "The order of a derivative")
    if nu < 0:
        raise TraceError("Antiderivatives of curves are not supported.", "Make this one outside.")
    powers = tuple(range(static(len(c)) - 1, nu - 1, -1))
    c = np.stack([c[k] * math.perm(p, nu) for k, p in enumerate(powers)] or [0 * c[0]]) if nu else c
    return Piecewise(c, curve.x, curve.extrapolate, curve.axis)


@implements("scipy.interpolate:PPoly.__call__")
def piecewise(curve: Any, x: Any, nu: Any = 0) -> Any:
    x, knots, c = np.asarray(x, float), curve.x, derivative(curve, nu).c
    if knots[0] > knots[-1]:
        raise ValueError("when compiled, the breakpoints must be in increasing order")
    if curve.extrapolate == "periodic":
        x = knots[0] + (x - knots[0]) % (knots[-1] - knots[0])
    at = _interval(knots, x)
    offset, y = _spread(x - knots[at], c[0]), c[0][at]
    for k in tuple(range(1, len(c))):
        y = y * offset + c[k][at]
    if not curve.extrapolate:
        y = np.where(_spread((x < knots[0]) | (x > knots[-1]), c[0]), math.nan, y)
    return _placed(np.asarray(y), x.ndim, curve.axis)


def _samples(x: Any, y: Any, axis: int) -> tuple[Any, Any, Any, Any]:
    """The knots, the values along the first axis, and each interval's width and slope."""
    x, y = np.array(x, float), np.moveaxis(np.asarray(y, float), axis, 0)
    if x.ndim != 1 or len(x) < 2 or len(x) != len(y) or not np.all(x[1:] > x[:-1]):
        raise ValueError("`x` must be a strictly increasing sequence, as long as `y`.")
    widths = _spread(np.diff(x), y)
    return x, y, widths, np.diff(y, axis=0) / widths


@implements("scipy.interpolate.CubicHermiteSpline")
@never_fold
def hermite(x: Any, y: Any, dydx: Any, axis: int = 0, extrapolate: Any = None) -> Piecewise:
    (x, y, h, chord), d = _samples(x, y, axis), np.moveaxis(np.asarray(dydx, float), axis, 0)
    bend = (d[:-1] + d[1:] - 2 * chord) / h
    c = np.stack([bend / h, (chord - d[:-1]) / h - bend, d[:-1], y[:-1]])
    return Piecewise(c, x, True if extrapolate is None else extrapolate, axis % y.ndim)


def _end(condition: Any, h: Any, chord: Any, side: int) -> tuple[Any, Any, Any]:
    """The weights of the slopes at an end and beside it, and what they add up to."""
    near, far = h[0], h[min(1, len(h) - 1)]
    if condition == "not-a-knot":
        if len(h) < 3:  # A line or a parabola.
            return 1.0, len(h) - 1.0, len(h) * chord[0]
        total = ((3 * near + 2 * far) * far * chord[0] + near * near * chord[1]) / (near + far)
        return float(far), float(near + far), total
    named = {"natural": (2, 0.0), "clamped": (1, 0.0)}
    if isinstance(condition, str) and condition not in named:
        raise TraceError(f"`bc_type={condition!r}` is not supported.", "Make this spline outside.")
    order, value = named[condition] if isinstance(condition, str) else condition
    if static(order) == 1:
        return 1.0, 0.0, value + 0 * chord[0]
    return 2.0, 1.0, 3 * chord[0] - side * value * near / 2


@implements("scipy.interpolate.CubicSpline")
@never_fold
def cubic_spline(
    x: Any, y: Any, axis: int = 0, bc_type: Any = "not-a-knot", extrapolate: Any = None
) -> Piecewise:
    x, values, widths, chord = _samples(x, y, axis)
    first, last = (bc_type, bc_type) if isinstance(bc_type, str) else bc_type
    h, band, sides = np.diff(x), np.zeros((3, len(x))), np.empty(values.shape)
    band[0, 2:], band[1, 1:-1], band[2, :-2] = h[:-1], 2 * (h[:-1] + h[1:]), h[1:]
    sides[1:-1] = 3 * (widths[1:] * chord[:-1] + widths[:-1] * chord[1:])
    band[1, 0], band[0, 1], sides[0] = _end(first, h, chord, 1)
    band[1, -1], band[2, -2], sides[-1] = _end(last, h[::-1], chord[::-1], -1)
    return hermite(x, y, np.moveaxis(solve_banded((1, 1), band, sides), 0, axis), axis, extrapolate)


def _monotone_end(h: Any, chord: Any) -> Any:
    k = min(1, len(h) - 1)
    d = ((2 * h[0] + h[k]) * chord[0] - h[0] * chord[k]) / (h[0] + h[k])
    overshoots = (np.sign(chord[0]) != np.sign(chord[k])) & (np.abs(d) > 3 * np.abs(chord[0]))
    return np.where(np.sign(d) != np.sign(chord[0]), 0, np.where(overshoots, 3 * chord[0], d))[None]


@implements("scipy.interpolate.PchipInterpolator")
@never_fold
def pchip(x: Any, y: Any, axis: int = 0, extrapolate: Any = None) -> Piecewise:
    """Fritsch and Butland, 1984."""
    _, _, h, chord = _samples(x, y, axis)
    u, v, before, after = 2 * h[1:] + h[:-1], h[1:] + 2 * h[:-1], chord[:-1], chord[1:]
    inner = np.where(np.sign(before) * np.sign(after) > 0, (u + v) / (u / before + v / after), 0)
    slopes = np.concatenate([_monotone_end(h, chord), inner, _monotone_end(h[::-1], chord[::-1])])
    return hermite(x, y, np.moveaxis(slopes, 0, axis), axis, extrapolate)


@implements("scipy.interpolate:BSpline.__call__")
def basis_spline(curve: Any, x: Any) -> Any:
    """De Boor's algorithm."""
    x, t, c, k = np.asarray(x, float), curve.t, curve.c, static(curve.k)
    knots = t[k : len(t) - k]
    if curve.extrapolate == "periodic":
        x = knots[0] + (x - knots[0]) % (knots[-1] - knots[0])
    at = _interval(knots, x)
    points = [c[at + j] for j in tuple(range(k + 1))]
    for r in tuple(range(1, k + 1)):
        for j in tuple(range(k, r - 1, -1)):
            share = _spread((x - t[at + j]) / (t[at + j + 1 + k - r] - t[at + j]), c)
            points[j] = points[j - 1] + share * (points[j] - points[j - 1])
    inside = _spread((x >= knots[0]) & (x <= knots[-1]), c) | bool(curve.extrapolate)
    return _placed(np.where(inside, points[k], math.nan), x.ndim, curve.axis)


@implements("scipy.interpolate.interp1d")
@never_fold
def interp1d(
    x: Any,
    y: Any,
    kind: Any = "linear",
    axis: int = -1,
    *,
    bounds_error: Any = None,
    fill_value: Any = math.nan,
    assume_sorted: bool = False,
) -> Any:
    order, kind = np.argsort(x, kind="stable"), static(kind)
    x, y, axis = np.asarray(x, float)[order], np.take(y, order, axis), axis % np.ndim(y)
    if kind not in ("linear", "slinear", 1, "cubic", 3):
        raise TraceError(f"`kind={kind!r}` is not supported.", "Use `np.searchsorted`.")
    _, values, _, chord = _samples(x, y, axis)
    is_cubic = kind in ("cubic", 3)
    curve = (
        cubic_spline(x, y, axis)
        if is_cubic
        else Piecewise(np.stack([chord, values[:-1]]), x, True, axis)
    )

    def evaluate(points: Any) -> Any:
        result = curve(points)
        if isinstance(fill_value, str):
            return result
        spread = np.reshape(points, np.shape(points) + (1,) * (values.ndim - 1 - axis))
        low, high = spread < x[0], spread > x[-1]
        if (bounds_error is None or bounds_error) and np.any(low | high):
            raise ValueError("A value in x_new is outside the interpolation range.")
        below, above = fill_value if isinstance(fill_value, tuple) else (fill_value, fill_value)
        return np.where(low, below, np.where(high, above, result))

    return evaluate


@implements("scipy.interpolate:interp1d.__call__")
def call_interp1d(f: Any, x: Any) -> Any:
    kind = static(f._spline.k) if f._kind == "spline" else f._kind
    options = {
        "bounds_error": f.bounds_error,
        "fill_value": "extrapolate" if f._extrapolate else f.fill_value,
    }
    return interp1d(f.x, f.y, kind, static(f.axis), **options)(x)


class Table:
    """Values on a grid, interpolated linearly along each axis."""

    def __init__(
        self,
        points: Any,
        values: Any,
        method: str = "linear",
        bounds_error: bool = True,
        fill_value: Any = math.nan,
    ) -> None:
        self.grid, self.values = tuple([np.asarray(x, float) for x in points]), np.asarray(values)
        self.method, self.bounds_error, self.fill_value = method, bounds_error, fill_value

    def __call__(self, xi: Any) -> Any:
        return look_up(self, xi)


implements("scipy.interpolate.RegularGridInterpolator")(
    never_fold(lambda *args, **options: Table(*args, **options))
)


@implements("scipy.interpolate:RegularGridInterpolator.__call__")
def look_up(table: Any, xi: Any) -> Any:
    if table.method != "linear":
        raise TraceError(f"`method={table.method!r}` is not supported.", "Use a linear table.")
    rank, values = len(table.grid), table.values
    if isinstance(xi, tuple):
        xi = np.stack(np.broadcast_arrays(*xi), -1)
    else:
        xi = np.reshape(xi, (-1, rank)) if np.ndim(xi) == 1 else np.asarray(xi)
    if xi.shape[-1] != rank:
        raise ValueError("The sample points do not have the dimension of the grid.")
    corners, outside, tail = [], False, (...,) + (None,) * (values.ndim - rank)
    for k, knots in enumerate(table.grid):
        if not np.all(knots[1:] > knots[:-1]):
            raise ValueError("when compiled, the points of a grid must be strictly ascending")
        x, at = xi[..., k], _interval(knots, xi[..., k])
        share = (x - knots[at]) / (knots[at + 1] - knots[at])
        corners.append(((at, 1 - share), (at + 1, share)))
        outside = outside | (x < knots[0]) | (x > knots[-1])
    if table.bounds_error and np.any(outside):
        raise ValueError("One of the requested xi is out of bounds")
    y = 0.0
    for corner in tuple(itertools.product(*corners)):
        places, weights = zip(*corner)
        y = y + values[places] * np.asarray(math.prod(weights))[tail]
    return (
        y if table.fill_value is None else np.where(np.asarray(outside)[tail], table.fill_value, y)
    )


@intrinsic
def _evaluator(name: str) -> Any:
    return getattr(importlib.import_module("numpy.polynomial"), name)._val


class Series:
    """A polynomial of one of NumPy's families, made in the traced function."""

    def __init__(self, family: str, coef: Any, domain: Any, window: Any) -> None:
        self.family, self.coef, self.domain, self.window = (
            family,
            np.array(coef) + 0.0,
            domain,
            window,
        )

    def __call__(self, x: Any) -> Any:
        (a, b), (c, d) = self.domain, self.window
        return _evaluator(self.family)(
            (b * c - a * d) / (b - a) + (d - c) / (b - a) * np.asarray(x), self.coef
        )


def _family(name: str, span: tuple[float, float] = (-1.0, 1.0)) -> None:
    @implements(f"numpy.polynomial.{name}")
    @never_fold
    def make(coef: Any, domain: Any = None, window: Any = None) -> Series:
        return Series(
            name, coef, span if domain is None else domain, span if window is None else window
        )


for _name in ("Polynomial", "Chebyshev", "Legendre", "Hermite", "HermiteE"):
    _family(_name)
_family("Laguerre", (0.0, 1.0))


@implements("numpy.polynomial._polybase:ABCPolyBase.__call__")
def call_series(p: Any, x: Any) -> Any:
    return Series(type(p).__name__, p.coef, p.domain, p.window)(x)


class Poly1d:
    def __init__(self, coeffs: Any) -> None:
        self.coeffs = self.c = np.array(coeffs)

    def __call__(self, x: Any) -> Any:
        return np.polyval(self.coeffs, x)

    def deriv(self, m: Any = 1) -> Poly1d:
        return Poly1d(np.polyder(self.coeffs, m))


implements("numpy:poly1d.__call__")(lambda p, val: np.polyval(p.coeffs, val))
implements("numpy.poly1d")(never_fold(lambda c_or_r: Poly1d(c_or_r)))
