"""The gamma family, and other special functions that are not compositions of simpler ones."""

from __future__ import annotations

import math
from typing import Any

import numpy as np

from ad.errors import TraceError
from ad.ir import FLOAT, Op, Value, state
from ad.ops import elementwise as e
from ad.ops.effects import stop_gradient
from ad.ops.elementwise import POSITIVE, Elementwise, from_scipy, select, slope

_BERNOULLI = 1 / 6, -1 / 30, 1 / 42, -1 / 30, 5 / 66, -691 / 2730, 7 / 6, -3617 / 510
_SHIFT = 10  # From here on, the asymptotic series is accurate to the last place.


def horner(coefficients: Any, x: Value) -> Any:
    """A polynomial, from its constant term up."""
    total = coefficients[-1]
    for c in coefficients[-2::-1]:
        total = total * x + c
    return total


class _Polygamma(Elementwise):
    """The derivative of `gammaln` of order `n + 1`."""

    def _through(self, op: Op, position: int, d: Value) -> Value:
        return e.mul0(d, self(op.args[0], n=op.attrs["n"] + 1))

    def decompose(self, x: Value, n: int) -> Value:
        """Reflect, shift by the recurrence, then sum the series (Abramowitz and Stegun, 6.4)."""
        dtype, x = x.dtype, e.cast(x, FLOAT)
        z = select(x < 0, 1 - x, x)
        shift = _SHIFT + 2 * (n // 2)
        if n:
            near: Any = sum((1 / (z + k)) ** (n + 1) for k in range(shift))
        else:  # Two terms of the recurrence share each division.
            capped = e.minimum(z, 1e99)
            pairs = [(capped + k, capped + (k + 1)) for k in range(0, shift, 2)]
            near = sum((a + b) / (a * b) for a, b in pairs)
        r, scale = 1 / (z + shift), math.factorial(n)
        series = [
            b * math.factorial(2 * k + n + 1) / math.factorial(2 * k + 2)
            for k, b in enumerate(_BERNOULLI)
        ]
        lead = math.factorial(n - 1) * r**n if n else -e.log(z + shift)
        size = scale * near + lead + r ** (n + 1) * (scale / 2 + r * horner(series, r * r))
        # Each derivative of the cotangent is a polynomial in the cotangent.
        in_cot = np.polynomial.Polynomial([0, math.pi])
        for _ in range(n):
            in_cot = in_cot.deriv() * [-math.pi, 0, -math.pi]
        cot = 1 / e.tan(math.pi * (x - e.rint(x)))
        reflected = -size - horner(in_cot.coef.tolist(), cot)
        reflected = reflected if n else select(e.equal(x, e.rint(x)), math.nan, reflected)
        return e.cast(select(x < 0, reflected, size * (-1) ** (n + 1)), dtype)

    def samples(self, rng: np.random.Generator) -> Any:
        yield lambda x: self(x, n=0), [rng.uniform(*POSITIVE, 5)]


polygamma = _Polygamma(
    "polygamma",
    e.slope(lambda x, y: y),
    cost=80,
    reference=lambda x, n: from_scipy("polygamma")(n, x),
)
gammaln = Elementwise("gammaln", slope(lambda x, y: polygamma(x, n=0)), cost=60, domain=POSITIVE)


def gamma_sign(x: Value) -> Value:
    pole = (x < 0) & e.equal(x, e.floor(x))
    odd = (x < 0) & e.not_equal(e.floor(x / 2), e.floor(x) / 2)
    return select(pole | e.not_equal(x, x), math.nan, 1 - 2 * e.cast(odd, x.dtype))


def gamma(x: Value) -> Value:
    y = gamma_sign(x) * e.exp(gammaln(x))
    return rounded(y, e.equal(x, e.floor(x)))


def rounded(y: Value, is_whole: Value) -> Value:
    """`y` without its rounding error where it is known to be whole, and with its derivative."""
    return y + stop_gradient(select(is_whole & (e.absolute(y) < 2.0**52), e.rint(y) - y, 0))


def _hosted(name: str, *derivatives: Any, domain: Any = POSITIVE) -> Elementwise:
    """A function that SciPy computes. A derivative of None is one that we do not know."""

    def unknown(*values: Value) -> Value:
        raise TraceError(
            f"`{name}` has no derivative rule for its order.",
            "Wrap that argument in `ad.stop_gradient`, or give a rule with `ad.custom_jvp`.",
            state.line,
        )

    kind = Elementwise if all(derivatives) else _OfFixedOrder
    rules = [slope(derivative or unknown) for derivative in derivatives]
    return kind(name, *rules, cost=200, domain=domain, reference=from_scipy(name))


class _OfFixedOrder(Elementwise):
    def samples(self, rng: np.random.Generator) -> Any:
        yield lambda x: self(2.0, x), [rng.uniform(*self.domain, 5)]


def _bessel(name: str, below: float, above: float, scaled: Any = None) -> Elementwise:
    """Its derivative mixes the neighbouring orders, with these weights."""

    def derivative(v: Value, x: Value, y: Value) -> Value:
        plain = below * prim(v - 1, x) + above * prim(v + 1, x)
        return plain + scaled(x) * y if scaled else plain

    prim = _hosted(name, None, derivative)
    return prim


def _sign(x: Value) -> Value:
    return 1 - 2 * e.cast(x < 0, x.dtype)


jv, yv = _bessel("jv", 0.5, -0.5), _bessel("yv", 0.5, -0.5)
iv, ive = _bessel("iv", 0.5, 0.5), _bessel("ive", 0.5, 0.5, lambda x: -_sign(x))
kv, kve = _bessel("kv", -0.5, -0.5), _bessel("kve", -0.5, -0.5, lambda x: 1)
_HALF_ROOT_PI = math.sqrt(math.pi) / 2
HOSTED: dict[str, Elementwise] = {prim.name: prim for prim in (jv, yv, iv, ive, kv, kve)}
_DERIVATIVES: dict[str, Any] = {
    "j0": lambda x, y: -HOSTED["j1"](x),
    "j1": lambda x, y: (HOSTED["j0"](x) - jv(2.0, x)) / 2,
    "y0": lambda x, y: -HOSTED["y1"](x),
    "y1": lambda x, y: HOSTED["y0"](x) - y / x,
    "i0": lambda x, y: HOSTED["i1"](x),
    "i1": lambda x, y: (HOSTED["i0"](x) + iv(2.0, x)) / 2,
    "i0e": lambda x, y: HOSTED["i1e"](x) - e.cast(e.not_equal(x, 0), x.dtype) * _sign(x) * y,
    "i1e": lambda x, y: (HOSTED["i0e"](x) + ive(2.0, x)) / 2 - _sign(x) * y,
    "k0": lambda x, y: -HOSTED["k1"](x),
    "k1": lambda x, y: -HOSTED["k0"](x) - y / x,
    "k0e": lambda x, y: y - HOSTED["k1e"](x),
    "k1e": lambda x, y: y - HOSTED["k0e"](x) - y / x,
    "erfinv": lambda x, y: _HALF_ROOT_PI * e.exp(y * y),
    "erfcinv": lambda x, y: -_HALF_ROOT_PI * e.exp(y * y),
    "ndtri": lambda x, y: math.sqrt(2 * math.pi) * e.exp(y * y / 2),
    "dawsn": lambda x, y: 1 - 2 * x * y,
    "erfi": lambda x, y: e.exp(x * x) / _HALF_ROOT_PI,
    "exp1": lambda x, y: -e.exp(-x) / x,
    "expi": lambda x, y: e.exp(x) / x,
    "ellipk": lambda m, y: (HOSTED["ellipe"](m) / (1 - m) - y) / (2 * m),
    "ellipe": lambda m, y: (y - HOSTED["ellipk"](m)) / (2 * m),
}
HOSTED |= {name: _hosted(name, rule, domain=(0.1, 0.9)) for name, rule in _DERIVATIVES.items()}


def _faddeeva_slope(x: Value, y: Value) -> tuple[Value, Value]:
    """The parts of the complex derivative, `2i / sqrt(pi) - 2 z w(z)`."""
    u, v = faddeeva_real(x, y), faddeeva_imag(x, y)
    return 2 * (y * v - x * u), 1 / _HALF_ROOT_PI - 2 * (x * v + y * u)


def _faddeeva(part: str, *derivatives: Any) -> Elementwise:
    """A part of `w(x + iy)`."""

    def reference(x: Any, y: Any) -> Any:
        return getattr(from_scipy("wofz")(x + 1j * y), part)

    rules = map(slope, derivatives)
    return Elementwise(f"faddeeva_{part}", *rules, cost=200, domain=POSITIVE, reference=reference)


faddeeva_real = _faddeeva(
    "real", lambda x, y, _: _faddeeva_slope(x, y)[0], lambda x, y, _: -_faddeeva_slope(x, y)[1]
)
faddeeva_imag = _faddeeva(
    "imag", lambda x, y, _: _faddeeva_slope(x, y)[1], lambda x, y, _: _faddeeva_slope(x, y)[0]
)
