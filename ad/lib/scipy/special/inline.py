"""The ufuncs that likelihoods spend their time in, as formulas that fuse and vectorise."""

from __future__ import annotations

import math
from collections.abc import Callable

from ad.ir import Value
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
    cancels = (low <= 0) & is_whole(low) & is_whole(high) & (low + high <= 0)
    y = log_beta(select(cancels, 1 - low - high, low), high)
    is_pole = (low <= 0) & is_whole(low) & ~cancels
    return select(is_pole, math.inf, select(equal(high, math.inf), gammaln(low) - low * high, y))


def _rel_entr(x: Value, y: Value) -> Value:
    inside = select(equal(x, 0), 0, x * e.log(x / y))
    return select((x < 0) | (y < 0), math.inf, select(e.not_equal(y, y), y, inside))


FORMULAS: dict[str, Callable[..., Value]] = {
    "gammaln": gammaln,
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
    "rel_entr": _rel_entr,
    "kl_div": lambda x, y: _rel_entr(x, y) - x + y,
    "exprel": exprel,
    "expm1": e.expm1,
    "log1p": e.log1p,
    "cosm1": lambda x: -2 * e.sin(x / 2) ** 2,
    "cbrt": e.cbrt,
    "huber": lambda d, r: select(
        d < 0, math.inf, select(e.absolute(r) <= d, r * r / 2, d * (e.absolute(r) - d / 2))
    ),
    "pseudo_huber": lambda d, r: select(
        d < 0, math.inf, e.mul0(r * r, 1 / (1 + e.sqrt(1 + (r / d) ** 2)))
    ),
}
for _name, _formula in FORMULAS.items():
    ufunc(f"scipy.special.{_name}", _formula)
