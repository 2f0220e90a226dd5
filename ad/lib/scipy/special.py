"""`scipy.special`."""

from __future__ import annotations

import importlib
import math
from collections.abc import Callable
from typing import Any

import numpy as np

from ad.ir import FLOAT, Value
from ad.lib.convert import detached, to_value
from ad.lib.numpy.ufuncs import ufunc
from ad.ops import elementwise as e
from ad.ops.elementwise import cast, equal, select
from ad.ops.special import (
    HOSTED,
    faddeeva_real,
    gamma,
    gamma_sign,
    gammaln,
    horner,
    polygamma,
    rounded,
)
from ad.trace.registry import dispatch, implements, intrinsic
from ad.trace.values.specialise import static
from ad.trace.values.tracers import wrap

_ROOT_HALF = math.sqrt(0.5)


def _in_double(formula: Callable[..., Value]) -> Callable[..., Value]:
    """For a formula whose terms cancel or overflow."""
    return lambda *args: formula(*(cast(x, FLOAT) for x in args))


def _times(x: Value, logarithm: Value, y: Value) -> Value:
    return select(equal(x, 0) & equal(y, y), e.mul0(x, logarithm), x * logarithm)


def _scaled_tail(x: Value) -> Value:
    """`erfcx` from 25 on, by its asymptotic series."""
    series = [(-1.0) ** k * math.prod(range(1, 2 * k, 2)) for k in range(8)]
    return horner(series, 0.5 / (x * x)) / (x * math.sqrt(math.pi))


def _erfcx(x: Value) -> Value:
    return select(x < 25, e.exp(x * x) * e.erfc(x), _scaled_tail(x))


def _log_ndtr(x: Value) -> Value:
    z = select(x > 0, x, -x) * _ROOT_HALF
    tail, far = e.erfc(z) / 2, x < -36
    logarithm = e.log(select(far, _scaled_tail(z) / 2, tail)) - select(far, z * z, 0)
    return select(x > 0, e.log1p(-tail), logarithm)


def _logit(p: Value) -> Value:
    return select(p < 0.25, e.log(p / (1 - p)), e.log1p((2 * p - 1) / (1 - p)))


def _softplus(x: Value) -> Value:
    return select(x > 0, x, 0) + e.log1p(e.exp(select(x > 0, -x, x)))


def _betaln(a: Value, b: Value) -> Value:
    low, high = select(a < b, a, b), select(a < b, b, a)
    # The difference of two large values of `gammaln` comes from Stirling's series instead.
    total = low + high
    ratio = (
        low - (high - 0.5) * e.log1p(low / high) - low * e.log(total) + low / (12 * high * total)
    )
    is_large = (high > 1e4) & (low > 0)
    return gammaln(low) + select(is_large, ratio, gammaln(high) - gammaln(total))


def _binom(n: Value, k: Value) -> Value:
    size = e.exp(gammaln(n + 1) - gammaln(k + 1) - gammaln(n - k + 1))
    signed = size * gamma_sign(n + 1) * gamma_sign(k + 1) * gamma_sign(n - k + 1)
    return select(equal(size, 0), 0, rounded(signed, equal(n, e.floor(n)) & equal(k, e.floor(k))))


def _rel_entr(x: Value, y: Value) -> Value:
    inside = select(equal(x, 0), 0, x * e.log(x / y))
    return select((x < 0) | (y < 0), math.inf, select(e.not_equal(y, y), y, inside))


def _ratio_to_zero(function: Any, z: Value, series: Any) -> Value:
    """`function(z) / z`, with derivatives that stay accurate near zero."""
    return select(e.absolute(z) < 1e-2, horner(series, z), function(z) / z)


def _exprel(x: Value) -> Value:
    return _ratio_to_zero(e.expm1, e.minimum(x, 800), [1 / math.factorial(k) for k in range(1, 9)])


def _box_cox(logarithm: Value, power: Value) -> Value:
    at_edge = e.absolute(logarithm) > 1e300
    edge = select(equal(power, 0), logarithm, e.expm1(power * logarithm) / power)
    return select(at_edge, edge, logarithm * _exprel(power * logarithm))


def _box_cox_logarithm(y: Value, power: Value) -> Value:
    return y * _ratio_to_zero(e.log1p, y * power, [(-1) ** k / (k + 1) for k in range(9)])


def _voigt(x: Value, sigma: Value, width: Value) -> Value:
    """Far from the Gaussian core, a series in `sigma`: there the slope of `w` would cancel."""
    square = x * x + width * width
    is_far = square > 1600 * sigma * sigma
    scale = _ROOT_HALF / select(is_far, 1, sigma)
    near = faddeeva_real(select(is_far, 0, x) * scale, select(is_far, 0, width) * scale)
    square = select(is_far, square, 1)
    a, b = x / square, -width / square
    c, d = sigma * sigma * (a * a - b * b), 2 * sigma * sigma * a * b
    real, imag = a, b
    for k in range(13, 0, -2):
        real, imag = a + k * (real * c - imag * d), b + k * (real * d + imag * c)
    far = select(square < math.inf, -imag / math.pi, 0)
    y = select(is_far, far, near * scale / math.sqrt(math.pi))
    y = select(equal(sigma, 0) & equal(width, 0) & equal(x, 0), math.inf, y)
    return select((sigma < 0) | (width < 0), math.nan, y)


_FORMULAS: dict[str, Callable[..., Value]] = {
    "gammaln": gammaln,
    "loggamma": lambda x: select(x < 0, math.nan, gammaln(x)),
    "gamma": _in_double(gamma),
    "gammasgn": gamma_sign,
    "rgamma": _in_double(lambda x: select(equal(gammaln(x), math.inf), 0, 1 / gamma(x))),
    "digamma": lambda x: polygamma(x, n=0),
    "betaln": _in_double(_betaln),
    "beta": _in_double(
        lambda a, b: e.exp(_betaln(a, b)) * gamma_sign(a) * gamma_sign(b) * gamma_sign(a + b)
    ),
    "poch": _in_double(
        lambda z, m: e.exp(gammaln(z + m) - gammaln(z)) * gamma_sign(z + m) * gamma_sign(z)
    ),
    "binom": _in_double(_binom),
    "erf": e.erf,
    "erfc": e.erfc,
    "erfcx": _in_double(_erfcx),
    "ndtr": lambda x: e.erfc(x * -_ROOT_HALF) / 2,
    "log_ndtr": _in_double(_log_ndtr),
    "expit": e.expit,
    "logit": _logit,
    "log_expit": lambda x: -_softplus(-x),
    "xlogy": lambda x, y: _times(x, e.log(y), y),
    "xlog1py": lambda x, y: _times(x, e.log1p(y), y),
    "entr": lambda x: select(x < 0, -math.inf, -e.mul0(x, e.log(x))),
    "rel_entr": _rel_entr,
    "kl_div": lambda x, y: _rel_entr(x, y) - x + y,
    "exprel": _exprel,
    "expm1": e.expm1,
    "log1p": e.log1p,
    "cbrt": e.cbrt,
    "boxcox": lambda x, power: _box_cox(e.log(x), power),
    "boxcox1p": lambda x, power: _box_cox(e.log1p(x), power),
    "inv_boxcox": lambda y, power: e.exp(_box_cox_logarithm(y, power)),
    "inv_boxcox1p": lambda y, power: e.expm1(_box_cox_logarithm(y, power)),
    "huber": lambda d, r: select(
        d < 0, math.inf, select(e.absolute(r) <= d, r * r / 2, d * (e.absolute(r) - d / 2))
    ),
    "pseudo_huber": lambda d, r: select(
        d < 0, math.inf, e.mul0(r * r, 1 / (1 + e.sqrt(1 + (r / d) ** 2)))
    ),
    "voigt_profile": _in_double(_voigt),
    **HOSTED,
}
for _name, _formula in _FORMULAS.items():
    ufunc(f"scipy.special.{_name}", _formula)


@intrinsic
def sp(name: str, *args: Any) -> Any:
    """Call a function of `scipy.special`, which is slow to import before it is needed."""
    return dispatch(getattr(importlib.import_module("scipy.special"), name), *args)


@implements("scipy.special.softplus")
def softplus(x: Any) -> Any:
    return np.logaddexp(0, x)


@implements("numpy.i0")
def i0(x: Any) -> Any:
    return sp("i0", x)


@implements("scipy.special.polygamma")
@intrinsic
def polygamma_(n: Any, x: Any) -> Any:
    return wrap(polygamma(to_value(x, FLOAT), n=int(static(n, "The order of `polygamma`"))))


@implements("scipy.special.multigammaln")
def multigammaln(a: Any, d: Any) -> Any:
    if np.any(a <= 0.5 * (d - 1)):
        raise ValueError("condition a > 0.5 * (d-1) not met")
    terms = sp("gammaln", np.asarray(a)[..., None] - np.arange(d) / 2)
    return d * (d - 1) / 4 * math.log(math.pi) + np.sum(terms, axis=-1)


@implements("scipy.special.factorial")
def factorial(n: Any, exact: bool = False) -> Any:
    if exact:
        return math.factorial(n)
    n = np.asarray(n, float)
    return np.where(n < 0, 0, sp("gamma", n + 1))[()]


@implements("scipy.special.comb")
def comb(N: Any, k: Any, *, exact: bool = False, repetition: bool = False) -> Any:
    N = N + k - 1 if repetition else N
    if exact:
        return math.comb(N, k) if min(N, k) >= 0 else 0
    N, k = np.asarray(N, float), np.asarray(k, float)
    return np.where((k > N) | (N < 0) | (k < 0), 0, sp("binom", N, k))[()]


def _shifted(x: Any, axis: Any) -> tuple[Any, Any]:
    """`x` less its largest finite value, and that value, on which the results do not depend."""
    x = np.asarray(x) * 1.0
    top = np.max(detached(x), axis, keepdims=True, initial=-math.inf)
    top = np.where(np.isfinite(top), top, 0)
    return x - top, top


@implements("scipy.special.logsumexp")
def logsumexp(
    a: Any, axis: Any = None, b: Any = None, keepdims: bool = False, return_sign: bool = False
) -> Any:
    a = np.atleast_1d(a) * 1.0
    if b is None:
        rest, top = _shifted(a, axis)
        total = np.sum(np.exp(rest), axis, keepdims=True)
    else:
        top = _shifted(np.where(np.asarray(b) == 0, -math.inf, a), axis)[1]
        total = np.sum(b * np.exp(np.minimum(a - top, 80)), axis, keepdims=True)
    y = np.log(np.abs(total) if return_sign else total) + top
    if not keepdims:
        y, total = np.squeeze(y, axis)[()], np.squeeze(total, axis)[()]
    return (y, np.sign(total)) if return_sign else y


@implements("scipy.special.softmax")
def softmax(x: Any, axis: Any = None) -> Any:
    weights = np.exp(_shifted(x, axis)[0])
    return weights / np.sum(weights, axis, keepdims=True)


@implements("scipy.special.log_softmax")
def log_softmax(x: Any, axis: Any = None) -> Any:
    rest = _shifted(x, axis)[0]
    return rest - np.log(np.sum(np.exp(rest), axis, keepdims=True))


def _terms(size: Any, least: int, rate: int) -> Any:
    """How long an expansion must be. Stopping at convergence would cut its derivative short."""
    return least + int(
        rate * math.sqrt(np.max(np.where(np.isfinite(size), np.abs(size), 0), initial=0))
    )


def _incomplete_gamma(a: Any, x: Any) -> tuple[Any, Any]:
    """Both tails, by a series near zero and a continued fraction beyond (DLMF 8.7.1 and 8.9.2)."""
    a, x = np.broadcast_arrays(np.asarray(a, float), np.asarray(x, float))
    is_near = x < a + 3
    near, far = np.where(is_near, x, 0), np.where(is_near | (x == math.inf), a + 3, x)
    series, fraction = np.ones(x.shape), np.zeros(x.shape)
    for k in range(_terms(a, 36, 9), 0, -1):
        series = 1 + series * near / (a + k)
        fraction = k * (a - k) / (far + 2 * k + 1 - a + fraction)
    lead = np.where(is_near, x, far)
    lead = np.exp(a * np.log(lead) - lead - sp("gammaln", a + 1))
    tail = np.where(is_near, lead * series, lead * a / (far + 1 - a + fraction))
    tail = np.where(a < 0, math.nan, np.where((x == math.inf) | ((x == 0) & (a > 0)), 0, tail))
    return np.where(is_near, tail, 1 - tail), np.where(is_near, 1 - tail, tail)


def _as_result(y: Any, *args: Any) -> Any:
    dtype = np.result_type(*[np.asarray(x) if isinstance(x, list) else x for x in args], 0.0)
    return y.astype(dtype)[()]


@implements("scipy.special.gammainc")
def gammainc(a: Any, x: Any) -> Any:
    return _as_result(_incomplete_gamma(a, x)[0], a, x)


@implements("scipy.special.gammaincc")
def gammaincc(a: Any, x: Any) -> Any:
    return _as_result(_incomplete_gamma(a, x)[1], a, x)


def incomplete_beta(a: Any, b: Any, x: Any, rest: Any) -> Any:
    """By a continued fraction (DLMF 8.17.22) on the side where it is quick. `rest` is `1 - x`."""
    a, b = np.asarray(a, float), np.asarray(b, float)
    flip = x * (a + b + 2) > a + 1
    p, q, z = np.where(flip, b, a), np.where(flip, a, b), np.where(flip, rest, x)
    fraction = np.ones(z.shape)
    for k in range(_terms(np.minimum(a, b), 80, 4), -1, -1):
        even = (k + 1) * (q - k - 1) * z / ((p + 2 * k + 1) * (p + 2 * k + 2))
        fraction = 1 - (p + k) * (p + q + k) * z / (
            (p + 2 * k) * (p + 2 * k + 1) * (1 + even / fraction)
        )
    tail = np.exp(a * np.log(x) + b * np.log(rest) - sp("betaln", a, b)) / (p * fraction)
    return np.where((a <= 0) | (b <= 0), math.nan, np.where(flip, 1 - tail, tail))


@implements("scipy.special.betainc")
def betainc(a: Any, b: Any, x: Any) -> Any:
    z = np.asarray(x, float)
    return _as_result(incomplete_beta(a, b, z, 1 - z), a, b, x)


@implements("scipy.special.stdtr")
def stdtr(df: Any, t: Any) -> Any:
    n, x = np.asarray(df, float), np.asarray(t, float)
    ratio = x * x / n
    tail = incomplete_beta(n / 2, 0.5, 1 / (1 + ratio), 1 / (1 + 1 / ratio)) / 2
    # The fraction goes through `|t|`, so near zero a series keeps the derivatives.
    middle = 0.5 + x * (1 - ratio * (n + 1) / 6) / (np.sqrt(n) * sp("beta", n / 2, 0.5))
    y = np.where(np.abs(x) < 1e-4, middle, np.where(x < 0, tail, 1 - tail))
    return _as_result(np.where(n > 1e15, sp("ndtr", x), y), df, t)
