"""Formulas for special functions whose derivatives have no closed form, or one that is 0 / 0.

Only their derivatives are used, so each is smooth wherever its function is. No loop stops at
convergence, since a sum can settle before its derivative does.
"""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from typing import Any

from ad.ir import FLOAT, INT, Size, Step, Value, as_value, constant, loop
from ad.ops import elementwise as e
from ad.ops.effects import stop_gradient
from ad.ops.elementwise import equal, select
from ad.ops.indexing import broadcast_scalar
from ad.ops.reduction import reduction
from ad.ops.special import BERNOULLI, gammaln, horner

ROOT_PI, ROOT_HALF = math.sqrt(math.pi), math.sqrt(0.5)


def is_whole(x: Value) -> Value:
    return equal(x, e.floor(x))


def over_argument(function: Any, z: Value, series: Sequence[float]) -> Value:
    """`function(z) / z`, with derivatives that stay accurate near zero."""
    return select(e.absolute(z) < 1e-2, horner(series, z), function(z) / z)


def log1p_ratio(z: Value) -> Value:
    return over_argument(e.log1p, z, [(-1) ** k / (k + 1) for k in range(9)])


def exprel(x: Value) -> Value:
    return over_argument(e.expm1, e.minimum(x, 800), [1 / math.factorial(k) for k in range(1, 9)])


def box_cox(logarithm: Value, power: Value) -> Value:
    """Smooth where `power` is zero, and right where `logarithm` is infinite."""
    is_small = e.absolute(e.mul0(power, logarithm)) < 1
    return select(
        is_small, logarithm * exprel(power * logarithm), e.expm1(power * logarithm) / power
    )


def _repeat(count: Size, step: Callable[..., Any], inits: Any, *used: Value) -> list[Value]:
    """Apply `step(k, *carries)` for each float `k` below `count`. It reads the values `used`."""
    starts = [as_value(x, FLOAT) for x in inits]
    shape = e.common_shape([*starts, *used])

    def body(k: Value, *carries: Value) -> Step:
        return Step([broadcast_scalar(y, shape) for y in step(e.cast(k, FLOAT), *carries)])

    return list(loop(count, [broadcast_scalar(x, shape) for x in starts], body).finals)


def _terms(size: Value, least: int, rate: int, limit: float) -> Value:
    """The length of an expansion, which grows as the root of the largest `size` up to `limit`."""
    size = select((size > 0) & (size <= limit), stop_gradient(size), 0)
    if size.shape:
        size = e.maximum(reduction(size, kind="maximum", axes=tuple(range(size.ndim))), 0)
    return least + e.cast(rate * e.sqrt(size), INT)


def _half_turns(x: Value) -> tuple[Value, Value]:
    """The sine and cosine of `pi * x`, exact at whole numbers."""
    n = e.rint(x)
    sign, angle = 1 - 4 * (n / 2 - e.floor(n / 2)), math.pi * (x - n)
    return sign * e.sin(angle), sign * e.cos(angle)


def _reflected(x: Value) -> tuple[Value, Value]:
    """A logarithm and a divisor that give the gamma function. Its poles are the divisor's zeros."""
    is_low = x < 0.5
    size = gammaln(select(is_low, 1 - x, x))
    return select(is_low, -size, size), select(is_low, _half_turns(x)[0] / math.pi, 1)


def log_rising(z: Value, m: Value) -> Value:
    """`gammaln(z + m) - gammaln(z)`, by Stirling's series where the two would cancel."""
    top = z + m
    series = (z - 0.5) * e.log1p(m / z) + m * e.log(top) - m - m / (12 * z * top)
    return select((z > 1e4) & (top > 1e4), series, gammaln(top) - gammaln(z))


def _rising(z: Value, m: Value) -> tuple[Value, Value]:
    """A logarithm and a factor that give `gamma(z + m) / gamma(z)`."""
    (high, above), (low, below) = _reflected(z + m), _reflected(z)
    both_low, both_high = (z < 0.5) & (z + m < 0.5), (z >= 0.5) & (z + m >= 0.5)
    size = log_rising(select(both_low, 1 - z - m, z), m)
    (sin_z, cos_z), (sin_m, cos_m) = _half_turns(z), _half_turns(m)
    # For a whole `m` the two sines vanish together.
    paired = 1 / (cos_m + e.mul0(sin_m, cos_z / sin_z))
    factor = select(both_low & is_whole(m), paired, below / above)
    return select(both_low | both_high, size, high - low), factor


def reciprocal_gamma(x: Value) -> Value:
    size, divisor = _reflected(x)
    return e.exp(-size) * divisor


def pochhammer(z: Value, m: Value) -> Value:
    size, factor = _rising(z, m)
    return e.exp(size) * factor


def binomial(n: Value, k: Value) -> Value:
    k = select(k > n / 2, select(n > 0, n - k, k), k)
    (size, factor), (below, divisor) = _rising(n - k + 1, k), _reflected(k + 1)
    return e.exp(size - below) * factor * divisor


def beta(a: Value, b: Value) -> Value:
    low, high = select(a < b, a, b), select(a < b, b, a)
    (size, divisor), (below, factor) = _reflected(low), _rising(high + low, -low)
    is_large = high > 1e4
    size = size + select(is_large, -log_rising(high, low), below)
    return e.exp(size) * select(is_large & (high + low > 0.5), 1, factor) / divisor


def log_beta(a: Value, b: Value) -> Value:
    low, high = select(a < b, a, b), select(a < b, b, a)
    return gammaln(low) - log_rising(high, low)


def _large_gamma_tail(a: Value, x: Value, sign: Value) -> Value:
    """Temme's uniform expansion (DLMF 8.12.3 to 8.12.8) of the upper tail, or the lower for -1."""
    u = e.minimum(e.maximum((x - a) / a, -0.1), 0.1)  # Further out, the tail underflows.
    eta = u * e.sqrt(horner([2 * (-1) ** k / (k + 2) for k in range(14)], u))
    rest = horner([-1 / 3, 1 / 12, -2 / 135, 1 / 864], eta) - 1 / (540 * a)
    rest = rest * e.exp(-a * eta * eta / 2) / e.sqrt(math.tau * a)
    return e.erfc(sign * eta * e.sqrt(a / 2)) / 2 + sign * rest


def incomplete_gamma(a: Value, x: Value) -> Value:
    """The lower tail, less a constant: by a series or a continued fraction (DLMF 8.7.1, 8.9.2)."""
    is_near, count = x < a + 3, _terms(a, 36, 9, 1e6)
    near, far = select(is_near, x, 0), select(is_near | equal(x, math.inf), a + 3, x)

    def term(step: Value, series: Value, fraction: Value) -> Any:
        k = e.cast(count, FLOAT) - step
        return 1 + series * near / (a + k), k * (a - k) / (far + 2 * k + 1 - a + fraction)

    series, fraction = _repeat(count, term, [1, 0], a, x)
    at, sign = select(is_near, x, far), 1 - 2 * e.cast(is_near, FLOAT)
    lead = e.exp(a * e.log(at) - at - gammaln(a + 1))
    tail = lead * select(is_near, series, a / (far + 1 - a + fraction))
    tail = select(a > 1e6, _large_gamma_tail(a, x, sign), tail)
    return select(equal(x, math.inf) | equal(x, 0), 0, -sign * tail)


def incomplete_beta(a: Value, b: Value, x: Value, rest: Value) -> Value:
    """The lower tail, less a constant, by a continued fraction (DLMF 8.17.22). `rest = 1 - x`."""
    flip, size = x * (a + b + 2) > a + 1, e.minimum(a, b)
    p, q, z = select(flip, b, a), select(flip, a, b), select(flip, rest, x)
    count = _terms(size, 80, 4, 1e10)

    def term(step: Value, fraction: Value) -> Any:
        k = e.cast(count, FLOAT) - step - 1
        even = (k + 1) * (q - k - 1) * z / ((p + 2 * k + 1) * (p + 2 * k + 2))
        odd = (p + k) * (p + q + k) * z / ((p + 2 * k) * (p + 2 * k + 1))
        return [1 - odd / (1 + even / fraction)]

    (fraction,) = _repeat(count, term, [1], z)
    logs = [select(u > 0.5, e.log1p(-v), e.log(u)) for u, v in ((x, rest), (rest, x))]
    tail = e.exp(a * logs[0] + b * logs[1] - log_beta(a, b)) / (p * fraction)
    tail = tail * select(size > 1e10, math.nan, 1 - 2 * e.cast(flip, FLOAT))
    return select(equal(z, 0), 0, tail)


def student(df: Value, t: Value) -> Value:
    """Student's distribution function, less a constant."""
    ratio = t * t / df
    tail = incomplete_beta(df / 2, constant(0.5), 1 / (1 + ratio), 1 / (1 + 1 / ratio)) / 2
    # The fraction goes through `|t|`, so near zero a series keeps the derivatives.
    middle = t * (1 - ratio * (df + 1) / 6) * e.exp(log_student_peak(df))
    near = select(e.absolute(t) < 1e-4, middle, select(t < 0, tail, -tail))
    # Fisher's expansion in `1 / df`, from the normal distribution.
    terms = (t * t + 1) / 4 + horner([-3, -5, -7, 3], t * t) / (96 * df)
    limit = e.erfc(-t / math.sqrt(2)) / 2 - e.mul0(t * terms / df, normal_density(t))
    return select(df > 1e5 * (1 + t * t) ** 2, limit, near)


def normal_density(x: Value) -> Value:
    return e.exp(-x * x / 2) / math.sqrt(math.tau)


def log_student_peak(df: Value) -> Value:
    """The logarithm of Student's density at zero. A series serves for a large `df`."""
    half = df / 2
    series = horner([0, -1 / 4, 0, 1 / 24, 0, -1 / 20, 0, 17 / 112], 1 / df)
    y = select(df > 60, series, gammaln(half + 0.5) - gammaln(half) - e.log(half) / 2)
    return y - math.log(math.tau) / 2


def student_density(df: Value, t: Value) -> Value:
    spread = select(df < math.inf, (df + 1) * e.log1p(t * t / df), t * t)
    return e.exp(log_student_peak(df) - spread / 2)


def carlson(x: Value, y: Value, z: Value, p: Value | None = None) -> Value:
    """Carlson's `R_J`, or without `p` his `R_D`, by duplication (DLMF 19.26.20, 19.26.22)."""

    def duplicate(k: Value, total: Value, weight: Value, *point: Value) -> Any:
        a, b, c, *d = map(e.sqrt, point)
        shift = a * b + b * c + c * a
        if d:
            divisor = (d[0] + a) * (d[0] + b) * (d[0] + c)
            u = (d[0] - a) * (d[0] - b) * (d[0] - c) / divisor
            root = e.sqrt(e.absolute(u))
            arc = select(u > 0, e.arctan(root), e.arctanh(root)) / root
            series = horner([(-1) ** j / (2 * j + 1) for j in range(8)], u)
            term = 6 * select(root < 0.1, series, arc) / divisor
        else:
            term = 3 / (c * (point[2] + shift))
        return total + weight * term, weight / 4, *((v + shift) / 4 for v in point)

    total, weight, *point = _repeat(22, duplicate, [0, 1, x, y, z, *([p] if p is not None else [])])
    mean = (point[0] + point[1] + point[2] + 2 * point[-1]) / 5
    return total + weight / (mean * e.sqrt(mean))


def hurwitz(s: Value, q: Value) -> Value:
    """The zeta function, by Euler and Maclaurin's formula (DLMF 25.11.7)."""
    (total,) = _repeat(12, lambda k, total: [total + (q + k) ** -s], [0], s, q)
    end, rising, series = q + 12, s, []
    for k, b in enumerate(BERNOULLI):
        series.append(b / math.factorial(2 * k + 2) * rising)
        rising = rising * (s + 2 * k + 1) * (s + 2 * k + 2)
    return total + end**-s * (end / (s - 1) + 0.5 + horner(series, 1 / (end * end)) / end)


def riemann(s: Value) -> Value:
    is_low = s < -1
    r = select(is_low, 1 - s, s)
    mirror = 2 * e.exp(gammaln(r) - r * math.log(math.tau)) * _half_turns(s / 2)[0]
    return hurwitz(r, constant(1.0)) * select(is_low, mirror, 1)


def scaled_tail(x: Value, sign: int = -1) -> Value:
    """From 25 on, `sqrt(pi) * erfcx(x)`; or, with a `sign` of 1, `2 * dawsn(x)` (DLMF 7.12.1)."""
    series = [float(sign**k * math.prod(range(1, 2 * k, 2))) for k in range(8)]
    return horner(series, 0.5 / (x * x)) / x
