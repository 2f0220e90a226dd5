"""The ufuncs that likelihoods spend their time in, as formulas that fuse and vectorise."""

from __future__ import annotations

import math
from collections.abc import Callable

from ad.ir import Value, constant
from ad.lib.numpy.ufuncs import ufunc
from ad.lib.scipy.special.expansions import (
    ROOT_HALF,
    ROOT_PI,
    exprel,
    is_whole,
    log_beta,
    scaled_tail,
)
from ad.lib.scipy.special.rules import in_double
from ad.ops import elementwise as e
from ad.ops.elementwise import equal, select
from ad.ops.special import gammaln, polygamma


def _times(x: Value, logarithm: Value, y: Value) -> Value:
    return select(equal(x, 0) & equal(y, y), e.mul0(x, logarithm), x * logarithm)


def _log_ndtr(x: Value) -> Value:
    z = select(x > 0, x, -x) * ROOT_HALF
    tail, far = e.erfc(z) / 2, x < -36
    logarithm = e.log(select(far, scaled_tail(z) / (2 * ROOT_PI), tail)) - select(far, z * z, 0)
    return select(x > 0, e.log1p(-tail), logarithm)


def _logit(p: Value) -> Value:
    return select(p < 0.25, e.log(p / (1 - p)), e.log1p((2 * p - 1) / (1 - p)))


def _softplus(x: Value) -> Value:
    return select(x > 0, x, 0) + e.log1p(e.exp(select(x > 0, -x, x)))


def _gamma_sign(x: Value) -> Value:
    pole = (x < 0) & is_whole(x)
    odd = (x < 0) & e.not_equal(e.floor(x / 2), e.floor(x) / 2)
    sign = select(equal(x, 0), e.copysign(1, x), 1 - 2 * e.cast(odd, x.dtype))
    return select(pole | e.not_equal(x, x), math.nan, sign)


def _betaln(a: Value, b: Value) -> Value:
    low, high = select(a < b, a, b), select(a < b, b, a)
    # A pole of the numerator cancels one of the denominator, if both arguments are whole.
    cancels = (low <= 0) & is_whole(low) & is_whole(high) & (low + high <= 0) & (low >= -(2.0**31))
    y = log_beta(select(cancels, 1 - low - high, low), high)
    is_pole = (((a <= 0) & is_whole(a)) | ((b <= 0) & is_whole(b))) & ~cancels
    return select(is_pole, math.inf, select(equal(high, math.inf), gammaln(low) - low * high, y))


def _divergence(x: Value, y: Value, inside: Value, at_zero: Value | float) -> Value:
    """`inside` where both are positive, `at_zero` where only `x` is zero, and otherwise inf."""
    edge = select(equal(x, 0) & (y >= 0), at_zero, constant(math.inf, x.dtype))
    return select(((x > 0) & (y > 0)) | e.not_equal(x, x) | e.not_equal(y, y), inside, edge)


def _rel_entr(x: Value, y: Value) -> Value:
    is_regular = (x / y > 1e-300) & (x / y < math.inf)
    logarithm = e.log(select(is_regular, x / y, e.sqrt(x) / e.sqrt(y)))
    return _divergence(x, y, x * select(is_regular, logarithm, 2 * logarithm), 0)


def _pseudo_huber(delta: Value, r: Value) -> Value:
    square = (r / delta) ** 2
    y = delta * delta * select(equal(square, math.inf), square, square / (1 + e.sqrt(1 + square)))
    is_zero = equal(delta, 0) | (equal(r, 0) & e.not_equal(y, y))
    return select(delta < 0, math.inf, select(is_zero, 0, y))


FORMULAS: dict[str, Callable[..., Value]] = {
    "gammaln": lambda x: select(equal(x, -math.inf), x, gammaln(x)),
    "loggamma": lambda x: select(x < 0, math.nan, gammaln(x)),
    "gammasgn": _gamma_sign,
    "digamma": lambda x: polygamma(x, n=0),
    "betaln": in_double(_betaln),
    "erf": e.erf,
    "erfc": e.erfc,
    "ndtr": lambda x: e.erfc(x * -ROOT_HALF) / 2,
    "log_ndtr": in_double(_log_ndtr),
    "expit": e.expit,
    "logit": _logit,
    "log_expit": lambda x: -_softplus(-x),
    "xlogy": lambda x, y: _times(x, e.log(y), y),
    "xlog1py": lambda x, y: _times(x, e.log1p(y), y),
    "entr": lambda x: select(x < 0, -math.inf, -e.mul0(x, e.log(x))),
    "rel_entr": in_double(_rel_entr),
    "kl_div": in_double(lambda x, y: _divergence(x, y, x * e.log(x / y) - x + y, y)),
    "exprel": in_double(exprel),
    "expm1": e.expm1,
    "log1p": e.log1p,
    "cosm1": lambda x: -2 * e.sin(x / 2) ** 2,
    "cbrt": e.cbrt,
    "huber": lambda d, r: select(
        d < 0, math.inf, select(e.absolute(r) <= d, r * r / 2, d * (e.absolute(r) - d / 2))
    ),
    "pseudo_huber": in_double(_pseudo_huber),
}
for _name, _formula in FORMULAS.items():
    ufunc(f"scipy.special.{_name}", _formula)
