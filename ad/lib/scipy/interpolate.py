"""The curves and tables of `scipy.interpolate`, made in the traced function or outside it."""

from __future__ import annotations

import itertools
import math
from typing import Any

import numpy as np

from ad.lib.declining import decline
from ad.lib.scipy.arguments import as_floats, require_finite
from ad.lib.scipy.linalg.solvers import solve_banded
from ad.trace.registry import implements, never_fold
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

    def __call__(self, x: Any, nu: Any = 0, extrapolate: Any = None) -> Any:
        return piecewise(self, x, nu, extrapolate)

    def derivative(self, nu: Any = 1) -> Piecewise:
        return derivative(self, nu)

    def antiderivative(self, nu: Any = 1) -> Piecewise:
        return derivative(self, -nu)


def _antiderivative(c: Any, knots: Any) -> Any:
    powers = tuple(range(static(len(c)), 0, -1))
    terms = [c[k] / p for k, p in enumerate(powers)]
    areas: Any = sum([term * _spread(np.diff(knots), term) ** p for term, p in zip(terms, powers)])
    return np.stack([*terms, np.cumulative_sum(areas[:-1], axis=0, include_initial=True)])


@implements("scipy.interpolate:PPoly.derivative")
def derivative(self: Any, nu: Any = 1) -> Piecewise:
    c, nu, extrapolate = self.c, static(nu, "The order of a derivative"), self.extrapolate
    for _ in tuple(range(-nu)):
        c, extrapolate = _antiderivative(c, self.x), extrapolate != "periodic" and extrapolate
    if nu > 0:
        powers = tuple(range(static(len(c)) - 1, nu - 1, -1))
        terms = [c[k] * math.perm(p, nu) for k, p in enumerate(powers)]
        c = np.stack(terms or [np.zeros_like(c[0])])
    return Piecewise(c, self.x, extrapolate, self.axis)


def _wrapped(x: Any, knots: Any, extrapolate: Any) -> Any:
    return knots[0] + (x - knots[0]) % (knots[-1] - knots[0]) if extrapolate == "periodic" else x


@implements("scipy.interpolate:PPoly.__call__")
def piecewise(self: Any, x: Any, nu: Any = 0, extrapolate: Any = None) -> Any:
    if nu < 0:
        raise ValueError("Order of derivative cannot be negative")
    knots, c = self.x, derivative(self, nu).c
    extrapolate = self.extrapolate if extrapolate is None else extrapolate
    x, sign = _wrapped(np.asarray(x, float), knots, extrapolate), np.sign(knots[-1] - knots[0])
    at = _interval(sign * knots, sign * x)
    offset, y = _spread(x - knots[at], c[0]), c[0][at]
    for k in tuple(range(1, len(c))):
        y = y * offset + c[k][at]
    is_known = (
        x == x if extrapolate else (sign * (x - knots[0]) >= 0) & (sign * (knots[-1] - x) >= 0)
    )
    if len(c) == 1 or not extrapolate:
        y = np.where(_spread(is_known, c[0]), y, math.nan)
    return _placed(np.asarray(y), x.ndim, self.axis)


def _samples(x: Any, y: Any, axis: int) -> tuple[Any, Any, Any, Any]:
    """The knots, the values along the first axis, and each interval's width and slope."""
    x, y = np.array(x, float), np.moveaxis(np.asarray(y, float), axis % np.ndim(y), 0)
    if x.ndim != 1 or len(x) < 2 or len(x) != len(y) or not np.all(x[1:] > x[:-1]):
        raise ValueError("`x` must be a strictly increasing sequence, as long as `y`.")
    widths = _spread(np.diff(x), y)
    return x, y, widths, np.diff(y, axis=0) / widths


@implements("scipy.interpolate.CubicHermiteSpline")
@never_fold
def hermite(x: Any, y: Any, dydx: Any, axis: int = 0, extrapolate: Any = None) -> Piecewise:
    if np.shape(y) != np.shape(dydx):
        raise ValueError("The shapes of `y` and `dydx` must be identical.")
    require_finite(x, y, dydx)
    return _hermite(x, y, np.moveaxis(np.asarray(dydx, float), axis, 0), axis, extrapolate)


def _hermite(x: Any, y: Any, d: Any, axis: int, extrapolate: Any) -> Piecewise:
    """`d` holds the slopes along its first axis."""
    x, y, h, chord = _samples(x, y, axis)
    bend = (d[:-1] + d[1:] - 2 * chord) / h
    c = np.stack([bend / h, (chord - d[:-1]) / h - bend, d[:-1], y[:-1]])
    return Piecewise(c, x, True if extrapolate is None else extrapolate, axis % y.ndim)


def _is_free(condition: Any) -> bool:
    return isinstance(condition, str) and condition == "not-a-knot"


def _end(condition: Any, h: Any, chord: Any, side: int, is_alone: bool) -> tuple[Any, Any, Any]:
    """The weights of the slopes at an end and beside it, and what they add up to."""
    near, far = h[0], h[min(1, len(h) - 1)]
    if _is_free(condition):
        if len(h) < 3 - is_alone:  # A line, or a parabola that neither end determines.
            return 1.0, len(h) - 1.0, len(h) * chord[0]
        total = ((3 * near + 2 * far) * far * chord[0] + near * near * chord[1]) / (near + far)
        return float(far), float(near + far), total
    named = {"natural": (2, 0.0), "clamped": (1, 0.0)}
    if isinstance(condition, str) and condition not in named:
        decline(f"`bc_type={condition!r}`")
    order, value = named[condition] if isinstance(condition, str) else condition
    if not isinstance(condition, str) and (
        order not in (1, 2) or np.shape(value) != chord.shape[1:]
    ):
        raise ValueError(
            "A boundary condition is an order, 1 or 2, and a value of the shape of `y`."
        )
    if static(order) == 1:
        return 1.0, 0.0, value + 0 * chord[0]
    return 2.0, 1.0, 3 * chord[0] - side * value * near / 2


@implements("scipy.interpolate.CubicSpline")
@never_fold
def cubic_spline(
    x: Any, y: Any, axis: int = 0, bc_type: Any = "not-a-knot", extrapolate: Any = None
) -> Piecewise:
    require_finite(x, y)
    return _cubic(x, y, axis, bc_type, extrapolate)


def _cubic(x: Any, y: Any, axis: int, bc_type: Any, extrapolate: Any) -> Piecewise:
    x, values, widths, chord = _samples(x, y, axis)
    first, last = (bc_type, bc_type) if isinstance(bc_type, str) else bc_type
    h, band, sides = np.diff(x), np.zeros((3, len(x))), np.empty(values.shape)
    band[0, 2:], band[1, 1:-1], band[2, :-2] = h[:-1], 2 * (h[:-1] + h[1:]), h[1:]
    sides[1:-1] = 3 * (widths[1:] * chord[:-1] + widths[:-1] * chord[1:])
    band[1, 0], band[0, 1], sides[0] = _end(first, h, chord, 1, not _is_free(last))
    band[1, -1], band[2, -2], sides[-1] = _end(last, h[::-1], chord[::-1], -1, not _is_free(first))
    columns = sides if sides.ndim < 3 else sides.reshape(len(x), -1)
    slopes = solve_banded((1, 1), band, columns, check_finite=False).reshape(sides.shape)
    return _hermite(x, y, slopes, axis, extrapolate)


def _monotone_end(h: Any, chord: Any) -> Any:
    k = min(1, len(h) - 1)
    d = chord[0] + h[0] * (chord[0] - chord[k]) / (h[0] + h[k])
    overshoots = (np.sign(chord[0]) != np.sign(chord[k])) & (np.abs(d) > 3 * np.abs(chord[0]))
    return np.where(np.sign(d) != np.sign(chord[0]), 0, np.where(overshoots, 3 * chord[0], d))[None]


@implements("scipy.interpolate.PchipInterpolator")
@never_fold
def pchip(x: Any, y: Any, axis: int = 0, extrapolate: Any = None) -> Piecewise:
    """Fritsch and Butland, 1984."""
    require_finite(x, y)
    _, _, h, chord = _samples(x, y, axis)
    u, v, before, after = 2 * h[1:] + h[:-1], h[1:] + 2 * h[:-1], chord[:-1], chord[1:]
    inner = np.where(np.sign(before) * np.sign(after) > 0, (u + v) / (u / before + v / after), 0)
    slopes = np.concatenate([_monotone_end(h, chord), inner, _monotone_end(h[::-1], chord[::-1])])
    return _hermite(x, y, slopes, axis, extrapolate)


@implements("scipy.interpolate:BSpline.__call__")
def basis_spline(self: Any, x: Any, nu: Any = 0, extrapolate: Any = None) -> Any:
    """De Boor's algorithm. For a derivative, the first `nu` rounds take differences instead."""
    t, c, k, nu = self.t, self.c, static(self.k), static(nu, "The order of a derivative")
    if not 0 <= nu <= k:
        decline("`nu` beyond the degree")
    knots, extrapolate = t[k : len(t) - k], self.extrapolate if extrapolate is None else extrapolate
    x = _wrapped(np.asarray(x, float), knots, extrapolate)
    at = _interval(knots, x)
    points = [c[at + j] for j in tuple(range(k + 1))]
    for r in tuple(range(1, k + 1)):
        for j in tuple(range(k, r - 1, -1)):
            rise = (points[j] - points[j - 1]) / _spread(t[at + j + 1 + k - r] - t[at + j], c)
            along = points[j - 1] + _spread(x - t[at + j], c) * rise
            points[j] = (k + 1 - r) * rise if r <= nu else along
    is_known = x == x if extrapolate else (x >= knots[0]) & (x <= knots[-1])
    return _placed(np.where(_spread(is_known, c), points[k], math.nan), x.ndim, self.axis)


_STEPS = "nearest", "nearest-up", "previous", "next"


class Interpolant:
    """What `interp1d` makes. Its attributes are those that `interpolate` reads of SciPy's own."""

    def __init__(self, x: Any, y: Any, kind: Any, axis: int, bounds_error: Any, fill: Any) -> None:
        self.x, self.y, self.axis, self.fill_value = x, y, axis, fill
        self._extrapolate = isinstance(fill, str)
        if self._extrapolate and (bounds_error or fill != "extrapolate"):
            raise ValueError("Cannot extrapolate and raise at the same time.")
        self.bounds_error = not self._extrapolate if bounds_error is None else bounds_error
        self._kind = kind if kind in ("linear", *_STEPS) else "spline"
        if kind in ("slinear", 1):
            knots, values, _, chord = _samples(x, y, axis)
            self._spline = Piecewise(np.stack([chord, values[:-1]]), knots)
        elif kind in ("cubic", 3):
            if len(x) < 4:
                raise ValueError("A cubic needs at least 4 points.")
            blank = np.where(np.any(np.isnan(y)), math.nan, 1)
            self._spline = _cubic(x, np.moveaxis(y * blank, axis, 0), 0, "not-a-knot", True)
        elif self._kind == "spline":
            decline(f"`kind={kind!r}`")

    def __call__(self, x: Any) -> Any:
        return interpolate(self, x)


@implements("scipy.interpolate.interp1d")
@never_fold
def interp1d(
    x: Any, y: Any, kind: Any = "linear", axis: int = -1, copy: bool = True,
    bounds_error: Any = None, fill_value: Any = np.nan, assume_sorted: bool = False,
) -> Interpolant:  # fmt: skip
    x, y, axis = np.asarray(x), as_floats(y), static(axis, "An axis") % np.ndim(y)
    if x.ndim != 1 or len(x) != y.shape[axis] or not len(x):
        raise ValueError("x and y arrays must be equal in length along interpolation axis.")
    if not assume_sorted:
        order = np.argsort(x, kind="stable")
        x, y = x[order], np.take(y, order, axis)
    elif copy:
        x, y = x.copy(), y.copy()
    return Interpolant(x, y, static(kind), axis, bounds_error, fill_value)


def _step(kind: str, knots: Any, points: Any) -> Any:
    """The knot whose value holds at each point."""
    if kind.startswith("nearest"):
        middles = knots[1:] / 2.0 + knots[:-1] / 2.0
        return np.searchsorted(middles, points, "left" if kind == "nearest" else "right")
    is_previous = kind == "previous"
    at = np.searchsorted(knots, points, "right" if is_previous else "left") - is_previous
    return np.clip(at, 0, len(knots) - 1)


def _linear(knots: Any, values: Any, points: Any, extrapolates: bool) -> Any:
    if values.ndim == 1 and knots.itemsize == values.itemsize == 8 and not extrapolates:
        return np.interp(points, knots, values)
    high = np.clip(np.searchsorted(knots, points), 1, len(knots) - 1)
    rate = (values[high] - values[high - 1]) / _spread(knots[high] - knots[high - 1], values)
    return rate * _spread(points - knots[high - 1], values) + values[high - 1]


@implements("scipy.interpolate:interp1d.__call__")
def interpolate(self: Any, x: Any) -> Any:
    points, knots, kind, axis = as_floats(x), self.x, self._kind, static(self.axis)
    values = np.moveaxis(self.y, axis, 0)
    if kind == "linear":
        y = _linear(knots, values, points, self._extrapolate)
    elif kind == "spline":
        y = np.reshape(self._spline(points), points.shape + values.shape[1:])
    else:
        y = values[_step(kind, knots, points)]
    low, high = _spread(points < knots[0], values), _spread(points > knots[-1], values)
    if self.bounds_error and np.any(low | high):
        raise ValueError("A value in x_new is outside the interpolation range.")
    if not self._extrapolate:
        fill = self.fill_value
        below, above = fill if isinstance(fill, tuple) and len(fill) == 2 else (fill, fill)
        y = np.where(low, np.asarray(below, y.dtype), np.where(high, np.asarray(above, y.dtype), y))
    elif kind in ("previous", "next"):
        y = np.where(low if kind == "previous" else high, math.nan, y)
    return _placed(np.asarray(y), points.ndim, axis)


class Table:
    """What `RegularGridInterpolator` makes. Its grid ascends along every axis."""

    def __init__(self, points: Any, values: Any, method: str, bounds_error: Any, fill: Any) -> None:
        self.method, self.bounds_error, self.fill_value = method, bounds_error, fill
        grid, self.values = [], as_floats(values)
        for axis, knots in enumerate([np.asarray(x, float) for x in points]):
            if knots.ndim != 1 or axis >= self.values.ndim or len(knots) != self.values.shape[axis]:
                raise ValueError("The points of the grid do not fit the shape of the values.")
            if knots[0] > knots[-1]:
                knots, self.values = np.flip(knots).copy(), np.flip(self.values, axis).copy()
            if not np.all(knots[1:] > knots[:-1]):
                raise ValueError("The points of a grid must be strictly ascending or descending")
            grid.append(knots)
        self.grid = tuple(grid)

    def __call__(self, xi: Any, method: Any = None) -> Any:
        return look_up(self, xi, method)


def _linear_or_nearest(method: Any) -> Any:
    return method if method in ("linear", "nearest") else decline(f"`method={method!r}`")


@implements("scipy.interpolate.RegularGridInterpolator")
@never_fold
def table(
    points: Any, values: Any, method: str = "linear", bounds_error: bool = True,
    fill_value: Any = np.nan,
) -> Table:  # fmt: skip
    return Table(points, values, _linear_or_nearest(method), bounds_error, fill_value)


@implements("scipy.interpolate:RegularGridInterpolator.__call__")
def look_up(self: Any, xi: Any, method: Any = None) -> Any:
    method = _linear_or_nearest(method or self.method)
    rank, values = len(self.grid), self.values
    xi = xi[0] if isinstance(xi, tuple) and len(xi) == 1 else xi
    if isinstance(xi, tuple):
        xi = np.stack(np.broadcast_arrays(*xi), -1)
    else:
        xi = np.reshape(xi, (-1, rank)) if np.ndim(xi) == 1 else np.asarray(xi)
    if xi.shape[-1] != rank:
        raise ValueError("The sample points do not have the dimension of the grid.")
    corners, outside, tail = [], False, (...,) + (None,) * (values.ndim - rank)
    for k, knots in enumerate(self.grid):
        x, last = xi[..., k].astype(float), len(knots) - 1
        at = np.maximum(_interval(knots, x), 0)
        above = np.minimum(at + 1, last)
        share = np.where(last > 0, (x - knots[at]) / (knots[above] - knots[at]), 0)
        nearest = ((np.where(share <= 0.5, at, above), 1),)
        corners.append(((at, 1 - share), (above, share)) if method == "linear" else nearest)
        outside = outside | (x < knots[0]) | (x > knots[-1])
    is_missing = np.any(xi != xi, -1)
    if self.bounds_error and np.any(outside | is_missing):
        raise ValueError("One of the requested xi is out of bounds")
    y: Any = 0.0
    for corner in tuple(itertools.product(*corners)):
        places, weights = zip(*corner)
        y = y + values[places] * (np.asarray(math.prod(weights))[tail] if method == "linear" else 1)
    if self.fill_value is not None:
        y = np.where(np.asarray(outside)[tail], np.asarray(self.fill_value, y.dtype), y)
    return np.where(np.asarray(is_missing)[tail], math.nan, y)
