"""The common distributions of `scipy.stats`, frozen or not."""

from __future__ import annotations

import importlib
import math
from collections.abc import Callable
from typing import Any

import numpy as np

from ad.lib.numpy.random.draws import common_size
from ad.lib.scipy.linalg import solve_triangular
from ad.lib.scipy.special.functions import sp
from ad.trace.registry import implements, intrinsic, never_fold

INF, NAN, LOG_TAU = math.inf, math.nan, math.log(math.tau)
_FROZEN = "scipy.stats._distn_infrastructure:rv_"


@intrinsic
def _distribution(name: str) -> Any:
    return getattr(importlib.import_module("scipy.stats"), name)


class Frozen:
    """A distribution with its parameters, made in the traced function."""

    def __init__(self, name: str, args: Any, kwds: Any) -> None:
        self.name, self.args, self.kwds = name, args, kwds

    def __getattr__(self, method: str) -> Any:
        function = getattr(_distribution(self.name), method)
        return lambda *args, **options: function(*args, *self.args, **self.kwds, **options)


def _freezable(name: str) -> None:
    implements(f"scipy.stats.{name}")(never_fold(lambda *args, **kwds: Frozen(name, args, kwds)))


def _of_frozen(method: str, kind: str) -> None:
    @implements(f"{_FROZEN}{kind}frozen.{method}")
    def apply(frozen: Any, x: Any) -> Any:
        return getattr(_distribution(frozen.dist.name), method)(x, *frozen.args, **frozen.kwds)


for _kind, _methods in {
    "": "cdf logcdf sf logsf ppf",
    "continuous_": "pdf logpdf",
    "discrete_": "pmf logpmf",
}.items():
    for _method in _methods.split():
        _of_frozen(_method, _kind)


@intrinsic
def _bound(names: Any, args: Any, options: dict[str, Any]) -> tuple[Any, ...]:
    given = dict(zip(names, args))
    found = {"loc": 0.0, "scale": 1.0} | given | options
    if (
        len(args) > len(names)
        or given.keys() & options
        or not options.keys() <= set(names) <= found.keys()
    ):
        raise TypeError(f"this distribution takes the parameters {', '.join(names)}")
    return tuple(found[name] for name in names)


def _positive(*shapes: Any) -> Any:
    valid = True
    for x in shapes:
        valid = valid & (x > 0)
    return valid


def _logarithm(tail: Any, rest: Any) -> Any:
    """Near one, a tail's logarithm is more accurate by way of the other."""

    def apply(*args: Any) -> Any:
        mass = tail(*args)
        return np.where(mass > 0.5, np.log1p(-rest(*args)), np.log(mass))

    return apply


def define(
    signature: str,
    log_density: Callable[..., Any],
    cdf: Any = None,
    sf: Any = None,
    support: Callable[..., Any] = lambda *shapes: (-INF, INF),
    valid: Callable[..., Any] = _positive,
    discrete: bool = False,
    **others: Any,
) -> None:
    """Register a family from its standard form. Each function takes a point, then the shapes."""
    name, *rest = signature.split()
    names = (*rest, "loc") if discrete else (*rest, "loc", "scale")
    _freezable(name)

    def method(spelling: str, body: Any) -> None:
        @implements(f"scipy.stats:{name}.{spelling}")
        def apply(x: Any, *args: Any, **options: Any) -> Any:
            given: Any = [np.asarray(p, float) for p in _bound(names, args, options)]
            *shapes, loc, scale = [*given, np.float64(1)] if discrete else given
            y = body(np.asarray(x, float), loc, scale, shapes, *support(*shapes))
            return np.where(valid(*shapes) & (scale > 0), y, NAN)[()]

    def logarithm(x: Any, loc: Any, scale: Any, shapes: Any, low: Any, high: Any) -> Any:
        z = (x - loc) / scale
        y = log_density(z, *shapes) - np.log(scale)
        if _is_unbounded(low, high):
            return y
        return np.where(
            (z < low) | (z > high) | np.isinf(z) | (discrete & (z > np.floor(z))), -INF, y
        )

    def tail(spelling: str, function: Any, below: float, above: float) -> None:
        def body(x: Any, loc: Any, scale: Any, shapes: Any, low: Any, high: Any) -> Any:
            z = np.floor(x - loc) if discrete else (x - loc) / scale
            y = function(np.clip(z, low, high) if discrete else z, *shapes)
            return np.where(z < low if discrete else z <= low, below, np.where(z >= high, above, y))

        method(spelling, body)

    def quantile(q: Any, loc: Any, scale: Any, shapes: Any, low: Any, high: Any) -> Any:
        return np.where((q < 0) | (q > 1), NAN, loc + scale * others["ppf"](q, *shapes))

    density = "pmf" if discrete else "pdf"
    method("log" + density, logarithm)
    method(density, lambda *args: np.exp(logarithm(*args)))
    if "ppf" in others:
        method("ppf", quantile)
    if cdf:
        sf = sf or (lambda z, *shapes: cdf(-z, *shapes))
        tail("cdf", cdf, 0.0, 1.0)
        tail("sf", sf, 1.0, 0.0)
        tail("logcdf", others.get("logcdf", _logarithm(cdf, sf)), -INF, 0.0)
        tail("logsf", others.get("logsf", _logarithm(sf, cdf)), 0.0, -INF)


_is_unbounded = intrinsic(lambda low, high: type(low) is float and low == -INF)


def _half_line(*shapes: Any) -> Any:
    return 0.0, INF


def _by_hazard(signature: str, log_rate: Any, hazard: Any, inverse: Any, low: float = 0.0) -> None:
    """A lifetime, from its log hazard rate, its cumulative hazard, and the inverse of that."""
    define(
        signature,
        lambda *args: log_rate(*args) - hazard(*args),
        lambda *args: -np.expm1(-hazard(*args)),
        lambda *args: np.exp(-hazard(*args)),
        lambda *shapes: (low, INF),
        logsf=lambda *args: -hazard(*args),
        ppf=lambda q, *shapes: inverse(-np.log1p(-q), *shapes),
    )


def _by_normal(signature: str, score: Any, log_slope: Any, inverse: Any, **options: Any) -> None:
    """A distribution whose `score` is standard normal."""
    define(
        signature,
        lambda *args: log_slope(*args) - (score(*args) ** 2 + LOG_TAU) / 2,
        lambda *args: sp("ndtr", score(*args)),
        lambda *args: sp("ndtr", -score(*args)),
        logcdf=lambda *args: sp("log_ndtr", score(*args)),
        logsf=lambda *args: sp("log_ndtr", -score(*args)),
        ppf=lambda q, *shapes: inverse(sp("ndtri", q), *shapes),
        **options,
    )


def _gamma(z: Any, a: Any) -> Any:
    return sp("xlogy", a - 1, z) - z - sp("gammaln", a)


def _student(z: Any, df: Any) -> Any:
    return -sp("betaln", df / 2, 0.5) - (np.log(df) + (df + 1) * np.log1p(z * z / df)) / 2


def _normal_mass(a: Any, b: Any) -> Any:
    """The logarithm of the mass between `a` and `b`, from the nearer tail."""
    low, high = np.where(a > 0, -b, a), sp("log_ndtr", np.where(a > 0, -a, b))
    return high + np.log(-np.expm1(sp("log_ndtr", low) - high))


def _choose(n: Any, k: Any) -> Any:
    return sp("gammaln", n + 1) - sp("gammaln", k + 1) - sp("gammaln", n - k + 1)


def _bernoulli(wins: Any, losses: Any, p: Any) -> Any:
    return sp("xlogy", wins, p) + sp("xlog1py", losses, -p)


def _is_chance(p: Any) -> Any:
    return (p >= 0) & (p <= 1)


_by_normal("norm", lambda z: z, lambda z: 0.0, lambda y: y)
_by_normal(
    "lognorm s",
    lambda z, s: np.log(z) / s,
    lambda z, s: np.where(z == 0, 0, -np.log(s * z)),
    lambda y, s: np.exp(s * y),
    support=_half_line,
)
_by_hazard("expon", lambda z: 0.0, lambda z: z, lambda h: h)
_by_hazard(
    "weibull_min c",
    lambda z, c: np.log(c) + sp("xlogy", c - 1, z),
    lambda z, c: z**c,
    lambda h, c: h ** (1 / c),
)
_by_hazard("rayleigh", lambda z: np.log(z), lambda z: z * z / 2, lambda h: np.sqrt(2 * h))
_by_hazard(
    "pareto b",
    lambda z, b: np.log(b / z),
    lambda z, b: b * np.log(z),
    lambda h, b: np.exp(h / b),
    1.0,
)
define(
    "genpareto c",
    lambda z, c: -(1 + c) * np.log(sp("inv_boxcox", z, c)),
    lambda z, c: -sp("inv_boxcox1p", -z, -c),
    lambda z, c: sp("inv_boxcox", -z, -c),
    lambda c: (0.0, np.where(c < 0, -1 / c, INF)),
    np.isfinite,
)
define(
    "genextreme c",
    lambda z, c: (1 - c) * np.log(sp("inv_boxcox", -z, c)) - sp("inv_boxcox", -z, c),
    lambda z, c: np.exp(-sp("inv_boxcox", -z, c)),
    lambda z, c: -np.expm1(-sp("inv_boxcox", -z, c)),
    lambda c: (np.where(c < 0, 1 / c, -INF), np.where(c > 0, 1 / c, INF)),
    np.isfinite,
)
define(
    "uniform", lambda z: 0 * z, lambda z: z, lambda z: 1 - z, lambda: (0.0, 1.0), ppf=lambda q: q
)
define(
    "logistic",
    lambda z: sp("log_expit", z) + sp("log_expit", -z),
    lambda z: sp("expit", z),
    logcdf=lambda z: sp("log_expit", z),
    logsf=lambda z: sp("log_expit", -z),
    ppf=lambda q: sp("logit", q),
)
define(
    "laplace",
    lambda z: -np.abs(z) - math.log(2),
    lambda z: np.where(z > 0, 1 - np.exp(-z) / 2, np.exp(z) / 2),
)
define(
    "cauchy", lambda z: -np.log1p(z * z) - math.log(math.pi), lambda z: np.arctan2(1, -z) / math.pi
)
define(
    "gumbel_r",
    lambda z: -z - np.exp(-z),
    lambda z: np.exp(-np.exp(-z)),
    lambda z: -np.expm1(-np.exp(-z)),
    logcdf=lambda z: -np.exp(-z),
    ppf=lambda q: -np.log(-np.log(q)),
)
define(
    "halfnorm",
    lambda z: math.log(2) - (z * z + LOG_TAU) / 2,
    lambda z: sp("erf", z * 0.5**0.5),
    lambda z: sp("erfc", z * 0.5**0.5),
    _half_line,
)
define(
    "halfcauchy",
    lambda z: math.log(2 / math.pi) - np.log1p(z * z),
    lambda z: 2 / math.pi * np.arctan(z),
    lambda z: 2 / math.pi * np.arctan2(1, z),
    _half_line,
)
define("t df", _student, lambda z, df: sp("stdtr", df, z))
define(
    "gamma a",
    _gamma,
    lambda z, a: sp("gammainc", a, z),
    lambda z, a: sp("gammaincc", a, z),
    _half_line,
)
define(
    "chi2 df",
    lambda z, df: _gamma(z / 2, df / 2) - math.log(2),
    lambda z, df: sp("gammainc", df / 2, z / 2),
    lambda z, df: sp("gammaincc", df / 2, z / 2),
    _half_line,
)
define(
    "invgamma a",
    lambda z, a: np.where(z == 0, -INF, _gamma(1 / z, a) - 2 * np.log(z)),
    lambda z, a: sp("gammaincc", a, 1 / z),
    lambda z, a: sp("gammainc", a, 1 / z),
    _half_line,
)
define(
    "beta a b",
    lambda z, a, b: _bernoulli(a - 1, b - 1, z) - sp("betaln", a, b),
    lambda z, a, b: sp("betainc", a, b, z),
    lambda z, a, b: sp("betainc", b, a, 1 - z),
    lambda a, b: (0.0, 1.0),
)
define(
    "truncnorm a b",
    lambda z, a, b: -(z * z + LOG_TAU) / 2 - _normal_mass(a, b),
    lambda z, a, b: np.exp(_normal_mass(a, z) - _normal_mass(a, b)),
    lambda z, a, b: np.exp(_normal_mass(z, b) - _normal_mass(a, b)),
    lambda a, b: (a, b),
    lambda a, b: a < b,
)
define(
    "skewnorm a",
    lambda z, a: math.log(2) - (z * z + LOG_TAU) / 2 + sp("log_ndtr", a * z),
    valid=np.isfinite,
)
define(
    "vonmises kappa",
    lambda z, kappa: kappa * (np.cos(z) - 1) - LOG_TAU - np.log(sp("i0e", kappa)),
    valid=lambda kappa: kappa >= 0,
)
define(
    "poisson mu",
    lambda k, mu: sp("xlogy", k, mu) - mu - sp("gammaln", k + 1),
    lambda k, mu: sp("gammaincc", k + 1, mu),
    lambda k, mu: sp("gammainc", k + 1, mu),
    _half_line,
    lambda mu: mu >= 0,
    discrete=True,
)
define(
    "bernoulli p",
    lambda k, p: _bernoulli(k, 1 - k, p),
    lambda k, p: 1 - p,
    lambda k, p: p,
    lambda p: (0.0, 1.0),
    _is_chance,
    discrete=True,
)
define(
    "binom n p",
    lambda k, n, p: _choose(n, k) + _bernoulli(k, n - k, p),
    lambda k, n, p: sp("betainc", n - k, k + 1, 1 - p),
    lambda k, n, p: sp("betainc", k + 1, n - k, p),
    lambda n, p: (0.0, n),
    lambda n, p: (n >= 0) & (n == np.floor(n)) & _is_chance(p),
    discrete=True,
)
define(
    "nbinom n p",
    lambda k, n, p: _choose(n + k - 1, k) + _bernoulli(n, k, p),
    lambda k, n, p: sp("betainc", n, k + 1, p),
    lambda k, n, p: sp("betainc", k + 1, n, 1 - p),
    _half_line,
    lambda n, p: (n > 0) & (p > 0) & (p <= 1),
    discrete=True,
)
define(
    "geom p",
    lambda k, p: _bernoulli(1, k - 1, p),
    lambda k, p: -np.expm1(k * np.log1p(-p)),
    lambda k, p: np.exp(k * np.log1p(-p)),
    lambda p: (1.0, INF),
    lambda p: (p > 0) & (p <= 1),
    discrete=True,
)
define(
    "betabinom n a b",
    lambda k, n, a, b: _choose(n, k) + sp("betaln", k + a, n - k + b) - sp("betaln", a, b),
    support=lambda n, a, b: (0.0, n),
    valid=lambda n, a, b: (n >= 0) & (n == np.floor(n)) & _positive(a, b),
    discrete=True,
)


def _sampler(signature: str, standard: Any) -> None:
    name, *rest = signature.split()
    names = (*rest, "loc", "scale")

    @implements(f"scipy.stats:{name}.rvs")
    def rvs(*args: Any, size: Any = None, random_state: Any = None, **options: Any) -> Any:
        *shapes, loc, scale = [np.asarray(x)[()] for x in _bound(names, args, options)]
        if not np.all(scale > 0):
            raise ValueError("Domain error in arguments.")
        rng = np.random if random_state is None else random_state
        rng = np.random.RandomState(rng) if isinstance(rng, (int, np.integer)) else rng
        return standard(rng, *shapes, common_size(size, loc, scale, *shapes)) * scale + loc


_sampler("norm", lambda rng, size: rng.standard_normal(size))
_sampler("uniform", lambda rng, size: rng.random(size))
_sampler("expon", lambda rng, size: rng.standard_exponential(size))
_sampler("lognorm s", lambda rng, s, size: np.exp(s * rng.standard_normal(size)))
_sampler("gamma a", lambda rng, a, size: rng.standard_gamma(a, size))
_sampler("t df", lambda rng, df, size: rng.standard_t(df, size))
_sampler("beta a b", lambda rng, a, b, size: rng.beta(a, b, size))


def _joint(name: str, density: str, logarithm: Any) -> None:
    _freezable(name)
    implements(f"scipy.stats:{name}.log{density}")(logarithm)
    implements(f"scipy.stats:{name}.{density}")(
        lambda *args, **options: np.exp(logarithm(*args, **options))
    )


_is_one = intrinsic(lambda size: isinstance(size, int) and size == 1)


def _multivariate_normal(
    x: Any, mean: Any = None, cov: Any = 1, allow_singular: bool = False
) -> Any:
    cov = np.asarray(cov, float)
    mean = np.zeros(len(np.atleast_1d(cov))) if mean is None else np.atleast_1d(mean)
    n, x = len(mean), np.asarray(x, float)
    x = x[..., None] if x.ndim < 2 and _is_one(n) else x
    if x.shape[-1] != n:
        raise ValueError("the points and the mean have different lengths")
    factor = np.linalg.cholesky(cov if cov.ndim == 2 else np.eye(n) * cov)
    white = solve_triangular(factor, (x - mean).reshape(-1, n).T, lower=True, check_finite=False)
    y = -(np.sum(white * white, axis=0) + n * LOG_TAU) / 2 - np.sum(np.log(np.diagonal(factor)))
    return np.squeeze(y.reshape(x.shape[:-1]))[()]


def _dirichlet(x: Any, alpha: Any) -> Any:
    x, alpha = np.asarray(x, float), np.asarray(alpha, float)
    if np.any(alpha <= 0) or np.any(x < 0) or np.any(np.abs(np.sum(x, axis=0) - 1) > 1e-9):
        raise ValueError("`alpha` must be positive, and `x` must lie within the simplex")
    weights = np.sum(sp("xlogy", alpha - 1, x.T), axis=-1)
    return weights + sp("gammaln", np.sum(alpha)) - np.sum(sp("gammaln", alpha))


def _multinomial(x: Any, n: Any, p: Any) -> Any:
    x, p = np.asarray(x), np.asarray(p, float)
    y = sp("gammaln", n + 1.0) + np.sum(sp("xlogy", x, p) - sp("gammaln", x + 1.0), axis=-1)
    y = np.where(np.any(x < 0, axis=-1) | (np.sum(x, axis=-1) != n), -INF, y)
    return np.where(np.all(_is_chance(p), axis=-1), y, NAN)[()]


_joint("multivariate_normal", "pdf", _multivariate_normal)
_joint("dirichlet", "pdf", _dirichlet)
_joint("multinomial", "pmf", _multinomial)


@implements("scipy.stats._multivariate:multivariate_normal_frozen.logpdf")
def frozen_logpdf(frozen: Any, x: Any) -> Any:
    return _multivariate_normal(x, frozen.mean, frozen.cov)


@implements("scipy.stats._multivariate:multivariate_normal_frozen.pdf")
def frozen_pdf(frozen: Any, x: Any) -> Any:
    return np.exp(frozen_logpdf(frozen, x))
