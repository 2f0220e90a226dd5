"""The logarithm of the gamma function with its derivatives, and calls to SciPy's ufuncs."""

from __future__ import annotations

import importlib
import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from ad.ir import FLOAT, Op, Type, Value, bind, constant
from ad.ops import elementwise as e
from ad.ops.elementwise import POSITIVE, Elementwise, chain_rule, from_scipy, select

BERNOULLI = 1 / 6, -1 / 30, 1 / 42, -1 / 30, 5 / 66, -691 / 2730, 7 / 6, -3617 / 510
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
            for k, b in enumerate(BERNOULLI)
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
    e.chain_rule(lambda x, y: y),
    cost=80,
    reference=lambda x, n: from_scipy("polygamma")(n, x),
)
gammaln = Elementwise(
    "gammaln", chain_rule(lambda x, y: polygamma(x, n=0)), cost=60, domain=POSITIVE
)


@dataclass(frozen=True, eq=False)
class Special:
    """Result number `output` of the ufunc `name` of `scipy.special`, on float64s and integers.

    Each of `partials` gives a derivative from the arguments and the result. If `is_complex`, the
    first two arguments are the parts of one complex number, and the results are two parts as well.
    """

    name: str
    partials: Sequence[Callable[..., Any]]
    output: int = 0
    is_complex: bool = False

    def __call__(self, *args: Any) -> Value:
        values = [x if isinstance(x, Value) else constant(x, FLOAT) for x in args]
        return bind(special, values, {"function": self})[0]

    def __str__(self) -> str:
        return self.name + f".{self.output}" * (self.output > 0)

    @property
    def module(self) -> str:
        return "scipy.special._ufuncs" if self.name.startswith("_") else "scipy.special"

    @property
    def ufunc(self) -> np.ufunc:
        return getattr(importlib.import_module(self.module), self.name)

    def types(self, dtypes: Sequence[np.dtype]) -> str:
        """The ufunc's own name for its loop on operands of these dtypes."""
        wanted = [np.dtype(complex), *dtypes[2:]] if self.is_complex else list(dtypes)
        return next(t for t in self.ufunc.types if [*map(np.dtype, t.split("->")[0])] == wanted)


class _Special(Elementwise):
    """A function whose value comes from SciPy's own machine code."""

    def infer(self, *args: Value, **attrs: Any) -> Type:
        return Type(FLOAT, e.common_shape(args))

    def evaluate(self, *args: Any, function: Special) -> Any:
        if function.is_complex:
            z = np.stack(np.broadcast_arrays(*args[:2]), -1).view(complex)[..., 0]
            y = function.ufunc(z, *args[2:])
            return y.imag if function.output else y.real
        y = function.ufunc(*args)
        return y[function.output] if isinstance(y, tuple) else y

    def passes_derivative(self, op: Op) -> bool:
        return True

    def _through(self, op: Op, position: int, d: Value) -> Value:
        y = op.result
        derivative = op.attrs["function"].partials[position](*op.args, y)
        # Outside the domain a rule may still be finite.
        return e.mul0(d, select(e.equal(y, y), derivative, y))

    def samples(self, rng: np.random.Generator) -> Any:
        yield gamma, [rng.uniform(*POSITIVE, 11)]


special = _Special("special", cost=200, reference=_Special.evaluate)
gamma = Special("gamma", [lambda x, y: y * polygamma(x, n=0)])
