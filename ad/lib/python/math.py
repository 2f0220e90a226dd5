"""The `math` module: Python numbers in and out, with derivatives kept."""

from __future__ import annotations

import functools
import math
import operator
import sys
from collections.abc import Callable
from typing import Any

import numpy as np

from ad.ir import FLOAT, PRIMITIVES, Value, constant, state
from ad.lib.convert import to_value
from ad.lib.numpy.ufuncs import FORMULAS
from ad.ops import elementwise as e
from ad.ops.special import gamma, gammaln
from ad.trace.control.branches import raise_if_caught
from ad.trace.registry import dispatch, implements, intrinsic
from ad.trace.values.big_ints import is_python_int
from ad.trace.values.classes import special
from ad.trace.values.tracers import python_type, wrap


def _real(x: Any) -> Value:
    if isinstance(x, (str, list, tuple)) or x is None:
        raise TypeError(f"must be real number, not {type(x).__name__}")
    return to_value(dispatch(float, x), FLOAT)


def _define(name: str, formula: Callable[..., Value]) -> None:
    @implements(f"math.{name}")
    @intrinsic
    def apply(*args: Any) -> Any:
        values = list(map(_real, args))
        result = formula(*values)
        if state.caught and result.is_float:
            is_bad = ~(e.absolute(result) < math.inf)
            for value in values:
                is_bad = is_bad & (e.absolute(value) < math.inf)
            grows = name in ("exp", "exp2", "expm1", "sinh", "cosh", "pow", "ldexp")
            too_large = is_bad & e.equal(result, result) & constant(grows)
            raise_if_caught(too_large, OverflowError("math range error"))
            raise_if_caught(is_bad & ~too_large, ValueError("math domain error"))
        return wrap(result, weak=True)


for _name in "sqrt cbrt exp expm1 log1p sin cos tan sinh cosh tanh erf erfc fmod copysign".split():
    _define(_name, PRIMITIVES[_name])
for _name in ("sin", "cos", "tan", "tan2", "sinh", "cosh", "tanh"):
    _define(f"a{_name}", PRIMITIVES[f"arc{_name}"])
for _name in ("isnan", "isinf", "isfinite", "fabs", "nextafter"):
    _define(_name, FORMULAS[f"numpy.{_name}"])


def _modulus(*legs: Value) -> Value:
    if len(legs) < 2:
        return e.absolute(legs[0]) if legs else constant(0.0)
    return functools.reduce(e.hypot, legs)


def _remainder(x: Value, y: Value) -> Value:
    """IEEE's: `x` less the nearest multiple of `y`, or the even one of two. Each step is exact."""
    period = e.absolute(y)
    rest = e.absolute(e.fmod(x, 2 * period))
    once = e.select(rest > period - rest, rest - period, rest)
    twice = e.select((rest > period) & (once >= period - once), once - period, once)
    return e.select(e.equal(x, 0), x, twice * e.copysign(1.0, x))


def _ldexp(x: Value, n: Value) -> Value:
    """In three steps, each by a factor that is finite and not zero. No float survives 2**2100."""
    n = e.minimum(e.maximum(n, -2100), 2100)
    third = e.trunc(n / 3)
    return x * e.power(2.0, third) * e.power(2.0, third) * e.power(2.0, n - 2 * third)


_FORMULAS: dict[str, Callable[..., Value]] = {
    "pow": e.power,
    "exp2": lambda x: e.power(2.0, x),
    "log": lambda x, base=None: e.log(x) if base is None else e.log(x) / e.log(base),
    "hypot": _modulus,
    "degrees": lambda x: x * (180 / math.pi),
    "radians": lambda x: x * (math.pi / 180),
    "lgamma": lambda x: gammaln(e.select(e.equal(x, -math.inf), math.inf, x)),
    "gamma": gamma,
    "remainder": _remainder,
    "ldexp": _ldexp,
    "fma": lambda x, y, z: x * y + z,
}
for _name, _formula in _FORMULAS.items():
    _define(_name, _formula)


@implements("math.log2")
def log2(x: Any) -> Any:
    return float(np.log2(float(x)))


@implements("math.log10")
def log10(x: Any) -> Any:
    return float(np.log10(float(x)))


def _rounding(name: str) -> None:
    @implements(f"math.{name}")
    @intrinsic
    def apply(x: Any) -> Any:
        if method := special(x, name):
            return dispatch(method, x)
        if name == "trunc" and not hasattr(python_type(x), "__trunc__"):
            raise TypeError(f"type {python_type(x).__name__} doesn't define __trunc__ method")
        if is_python_int(x):
            return dispatch(int, x)
        return dispatch(int, wrap(PRIMITIVES[name](_real(x))))


for _name in ("floor", "ceil", "trunc"):
    _rounding(_name)


@implements("math.modf")
def modf(x: Any) -> Any:
    fraction, whole = np.modf(float(x))
    return float(fraction), float(whole)


@implements("math.frexp")
def frexp(x: Any) -> Any:
    mantissa, exponent = np.frexp(float(x))
    return float(mantissa), int(exponent)


_BELOW_LARGEST = math.nextafter(sys.float_info.max, 0)


@implements("math.ulp")
def ulp(x: Any) -> Any:
    size = min(math.fabs(x), _BELOW_LARGEST)
    return math.inf if math.isinf(x) else math.nextafter(size, math.inf) - size


@implements("math.isclose")
def isclose(a: Any, b: Any, *, rel_tol: Any = 1e-9, abs_tol: Any = 0.0) -> Any:
    if rel_tol < 0 or abs_tol < 0:
        raise ValueError("tolerances must be non-negative")
    a, b, rel_tol, abs_tol = float(a), float(b), float(rel_tol), float(abs_tol)
    gap = abs(a - b)
    return a == b or (gap < math.inf and gap <= max(rel_tol * max(abs(a), abs(b)), abs_tol))


@implements("math.fsum")
def fsum(items: Any) -> Any:
    """Neumaier's compensated sum, which is exact but for the last place in all but rare cases."""
    total, lost = 0.0, 0.0
    for item in items:
        x = float(item)
        rounded = total + x
        lost += (total - rounded) + x if abs(total) >= abs(x) else (x - rounded) + total
        total = rounded
    return total + lost if math.isfinite(total) else total


@implements("math.prod")
def prod(items: Any, *, start: Any = 1) -> Any:
    for item in items:
        start = start * item
    return start


@implements("math.sumprod")
def sumprod(p: Any, q: Any) -> Any:
    return sum(x * y for x, y in zip(p, q, strict=True))


@implements("math.dist")
def dist(p: Any, q: Any) -> Any:
    return math.sqrt(sum((float(x) - float(y)) ** 2 for x, y in zip(p, q, strict=True)))


@implements("math.gcd")
def gcd(*integers: Any) -> Any:
    common = 0
    for n in integers:
        other = abs(operator.index(n))
        while other:
            common, other = other, common % other
    return common


@implements("math.lcm")
def lcm(*integers: Any) -> Any:
    common = 1
    for n in integers:
        common = abs(common // max(math.gcd(common, n), 1) * operator.index(n))
    return common


def _natural(n: Any) -> Any:
    if (n := operator.index(n)) < 0:
        raise ValueError("the arguments must be non-negative integers")
    return n


@implements("math.factorial")
def factorial(n: Any, /) -> Any:
    return perm(n)


@implements("math.perm")
def perm(n: Any, k: Any = None, /) -> Any:
    n, k = _natural(n), _natural(n if k is None else k)
    ways = int(k <= n)
    for j in range(k * ways):
        ways *= n - j
    return ways


@implements("math.comb")
def comb(n: Any, k: Any, /) -> Any:
    n, k = _natural(n), _natural(k)
    ways = int(k <= n)
    for j in range(min(k, n - k)):
        ways = ways * (n - j) // (j + 1)
    return ways


@implements("math.isqrt")
def isqrt(n: Any, /) -> Any:
    n = _natural(n)
    root = int(math.sqrt(n))
    root -= root * root > n
    return root + (2 * root < n - root * root)
