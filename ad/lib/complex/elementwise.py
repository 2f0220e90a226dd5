"""What functions do with complex arguments, in terms of real ones.

A function with no form here refuses complex values, for its real form might be wrong for them.
"""

from __future__ import annotations

import functools
import math
from collections.abc import Callable
from typing import Any

import numpy as np

from ad.ir import FLOAT
from ad.lib.convert import broadcast, broadcast_shape, fresh, to_value
from ad.lib.declining import decline
from ad.lib.numpy.ufuncs import operand
from ad.lib.python.operators import UFUNCS
from ad.trace.python.calls import involves_complex
from ad.trace.registry import OVERLOADS, implements, intrinsic
from ad.trace.values.complex import define_operator, is_complex, is_complex_dtype, paired
from ad.trace.values.tracers import Array, is_weak, promoted, wrap

#: By the name of an overload, its complex form, which is given the real one first.
FORMS: dict[str, Callable[..., Any]] = {}

for _name, _ufunc in UFUNCS.items():
    define_operator(_name, _ufunc)


def form(names: str) -> Callable[[Any], Any]:
    def register(function: Any) -> Any:
        for name in names.split():
            FORMS[name] = function
        return function

    return register


@functools.cache
def form_of(overload: Any) -> Any:
    """What replaces a library function that meets a complex value; None if nothing need."""
    names = [name for name, function in OVERLOADS.items() if function is overload]
    for name in names:
        short = name.replace("@", ".").removeprefix("numpy.").removeprefix("ndarray.")
        if short in FORMS and name != "ndarray.sort":
            return None if FORMS[short] is as_written else functools.partial(FORMS[short], overload)
    if names and names[0].startswith(("numpy", "ndarray", "scipy", "math.")):
        decline("complex values")
    return None


def as_written() -> None:
    """The form of a function whose real source is right for complex values too."""


@intrinsic
def joined(real: Any, imag: Any, dtype: Any = None) -> Any:
    """A new complex value, whose parts are these at their common shape and dtype."""
    parts = [operand(x) for x in (real, imag)]
    weak = dtype is None and all(map(is_weak, parts))
    dtype = promoted(*parts, 0.0) if dtype is None else np.finfo(dtype).dtype
    values = [to_value(x, dtype) for x in parts]
    shape = broadcast_shape(*(x.shape for x in values))
    return paired(*(wrap(broadcast(x, shape), weak) for x in values))


@intrinsic
def _part(x: Any, name: str) -> Any:
    if is_complex(x):
        return getattr(x, name)
    if is_complex_dtype(x):
        return np.finfo(x).dtype
    if name == "real" or x is None:
        return x
    if isinstance(x, Array):
        return fresh(broadcast(to_value(0, x.dtype), x.sizes))
    return 0.0 if is_weak(x) else x.dtype.type(0)


def part(x: Any, name: str) -> Any:
    """The "real" or "imag" part of a number, an array or nested lists of them, or of a dtype."""
    return [part(item, name) for item in x] if isinstance(x, (list, tuple)) else _part(x, name)


def split(z: Any) -> tuple[Any, Any]:
    """Both parts, for arithmetic: what is known to vanish is the Python number 0."""
    z = np.asarray(z) if isinstance(z, (list, tuple)) else z
    return (z.real, z.imag) if has_imag(z) else (z, 0)


has_imag = intrinsic(lambda z: is_complex(z))
is_zero = intrinsic(lambda x: type(x) in (int, float) and x == 0)


def times(x: Any, y: Any) -> Any:
    return 0 if is_zero(x) or is_zero(y) else x * y


def store(z: Any, index: Any, value: Any) -> None:
    imag = np.array(part(value, "imag"))  # The value may be a view of the real part.
    z.real[index] = part(value, "real")
    z.imag[index] = imag


@implements("builtins.complex")
def complex_(real: Any = 0.0, imag: Any = 0.0) -> Any:
    if isinstance(real, str):
        return _parsed(real)
    (a, b), (c, d) = split(real), split(imag)
    return joined(float(a - d), float(b + c))


_parsed = intrinsic(lambda text: complex(text))


def delivered(z: Any, out: Any) -> Any:
    if out is None:
        return z
    if has_imag(z) and not has_imag(out):
        raise TypeError(
            "Cannot cast ufunc output from complex to real with casting rule 'same_kind'"
        )
    out[...] = z
    return out


def _elementwise(names: str) -> Callable[[Any], Any]:
    """Register a formula on parts. It gives a pair of parts, or one real result."""

    def register(formula: Any) -> Any:
        @form(names)
        def apply(real_form: Any, *args: Any, out: Any = None) -> Any:
            parts = [x for z in args for x in split(z)]
            result = formula(*parts)
            if isinstance(result, tuple):
                result = widened(result[0], result[1], *parts)
            return delivered(result, out)

        return formula

    return register


@intrinsic
def widened(real: Any, imag: Any, *operands: Any) -> Any:
    """`joined`, at the shape and precision of operands whose terms may have been left out."""
    shape = broadcast_shape(*(to_value(x).shape for x in operands))
    if all(map(is_weak, operands)):
        return joined(*(wrap(to_value(x, FLOAT), weak=True) for x in (real, imag)))
    return joined(wrap(broadcast(to_value(real), shape)), imag, promoted(*operands, 0.0))


_elementwise("add")(lambda a, b, c, d: (a + c, b + d))
_elementwise("subtract")(lambda a, b, c, d: (a - c, b - d))
_elementwise("negative")(lambda a, b: (-a, -b))
_elementwise("positive")(lambda a, b: (a, b))
_elementwise("conjugate conj")(lambda a, b: (a, -b))
_elementwise("square")(lambda a, b: (a * a - b * b, 2 * a * b))
_elementwise("equal")(lambda a, b, c, d: (a == c) & (b == d))
_elementwise("not_equal")(lambda a, b, c, d: (a != c) | (b != d))
_elementwise("less")(lambda a, b, c, d: (a < c) | ((a == c) & (b < d)))
_elementwise("less_equal")(lambda a, b, c, d: (a < c) | ((a == c) & (b <= d)))
_elementwise("greater")(lambda a, b, c, d: (a > c) | ((a == c) & (b > d)))
_elementwise("greater_equal")(lambda a, b, c, d: (a > c) | ((a == c) & (b >= d)))
_elementwise("isnan")(lambda a, b: np.isnan(a) | np.isnan(b))
_elementwise("isinf")(lambda a, b: np.isinf(a) | np.isinf(b))
_elementwise("isfinite")(lambda a, b: np.isfinite(a) & np.isfinite(b))
_elementwise("sin")(lambda a, b: (np.sin(a) * np.cosh(b), np.cos(a) * np.sinh(b)))
_elementwise("cos")(lambda a, b: (np.cos(a) * np.cosh(b), -np.sin(a) * np.sinh(b)))
_elementwise("sinh")(lambda a, b: (np.sinh(a) * np.cos(b), np.cosh(a) * np.sin(b)))
_elementwise("cosh")(lambda a, b: (np.cosh(a) * np.cos(b), np.sinh(a) * np.sin(b)))


@_elementwise("multiply")
def _multiply(a: Any, b: Any, c: Any, d: Any) -> Any:
    return times(a, c) - times(b, d), times(a, d) + times(b, c)


def _balanced(a: Any, b: Any) -> tuple[Any, Any, Any]:
    """Both parts times a constant, so that their squares stay in range, and that constant."""
    size = np.abs(a) + np.abs(b)
    limit = 2.0 ** (50 if np.result_type(size) == np.float32 else 450)
    scale = np.where(size > limit, limit**-1.5, np.where(size < 1 / limit, limit**1.5, 1.0))
    scale = scale.astype(np.result_type(size))
    return a * scale, b * scale, scale


@_elementwise("divide")
def _divide(a: Any, b: Any, c: Any, d: Any) -> Any:
    if is_zero(d):
        return a / c, b / c
    c, d, scale = _balanced(c, d)
    factor = 1 / (c * c + d * d)
    real, imag = _multiply(a, b, c * factor, -d * factor)
    return real * scale, imag * scale


@_elementwise("absolute")
def _absolute(a: Any, b: Any) -> Any:
    return np.hypot(a, b)


@_elementwise("exp")
def _exp(a: Any, b: Any) -> Any:
    size = np.exp(a)
    return size * np.cos(b), size * np.sin(b)


@_elementwise("expm1")
def _expm1(a: Any, b: Any) -> Any:
    return np.expm1(a) * np.cos(b) - 2 * np.sin(b / 2) ** 2, np.exp(a) * np.sin(b)


@_elementwise("log")
def _log(a: Any, b: Any) -> Any:
    return np.log(np.hypot(a, b)), np.arctan2(b, a)


@_elementwise("sqrt")
def _sqrt(a: Any, b: Any) -> Any:
    large = np.sqrt((np.hypot(a, b) + np.abs(a)) / 2)
    large = np.where(a == 0, np.sqrt((np.hypot(a, b) + a) / 2), large)
    small = np.where(large == 0, 0, b / (2 * large))
    sign = np.copysign(1, b)
    return np.where(a >= 0, large, sign * small), np.where(a >= 0, small, sign * large)


@_elementwise("tanh")
def _tanh(a: Any, b: Any) -> Any:
    return _divide(np.tanh(a) * np.cos(b), np.sin(b), np.cos(b), np.tanh(a) * np.sin(b))


def _formula(names: str, formula: Any) -> None:
    form(names)(lambda real_form, *args: formula(*args))


_formula("tan", lambda z: -1j * np.tanh(1j * z))
_formula("reciprocal", lambda z: 1 / z)
_formula("log10", lambda z: np.log(z) / math.log(10))
_formula("log2", lambda z: np.log(z) / math.log(2))
_formula("log1p", lambda z: np.log(1 + z))
_formula("sign", lambda z: np.where(z == 0, 0, z / np.abs(z))[()])
_formula("arcsin", lambda z: -1j * np.log(1j * z + np.sqrt(1 - z * z)))
_formula("arccos", lambda z: math.pi / 2 - np.arcsin(z))
_formula("arctan", lambda z: 0.5j * (np.log(1 - 1j * z) - np.log(1 + 1j * z)))
_formula("real", lambda z: np.asarray(z).real if isinstance(z, (list, tuple)) else z.real)
_formula("imag", lambda z: np.asarray(z).imag if isinstance(z, (list, tuple)) else z.imag)
_formula("item", lambda z: complex(z.real.item(), z.imag.item()))
_formula("vdot", lambda a, b: np.conj(np.ravel(a)) @ np.ravel(b))
_formula("outer", lambda a, b: np.ravel(a)[:, None] * np.ravel(b))


_is_small_integer = intrinsic(lambda p: type(p) in (int, float) and abs(p) < 100 and p == int(p))


@form("power")
def _power(real_form: Any, z: Any, p: Any, out: Any = None) -> Any:
    z = np.asarray(z) if isinstance(z, (list, tuple)) else z
    if not _is_small_integer(p):
        general = np.exp(p * np.log(z + np.zeros((), np.result_type(z, p))))
        return delivered(np.where(z == 0, np.equal(p, 0), general)[()], out)
    if p < 0:
        return delivered(1 / z**-p, out)
    if p < 2:
        return delivered(+z if p else z * 0 + 1, out)
    half = np.square(z ** (int(p) // 2))
    return delivered(half * z if p % 2 else half, out)


def _cmath(name: str, spelling: str) -> None:
    @implements(f"cmath.{name}")
    def apply(z: Any) -> Any:
        return complex(getattr(np, spelling)(complex(z)))


for _name in "exp log log10 sqrt sin cos tan sinh cosh tanh".split():
    _cmath(_name, _name)


@implements("cmath.phase")
def phase(z: Any) -> Any:
    return float(np.angle(complex(z)))


@implements("cmath.polar")
def polar(z: Any) -> Any:
    return float(abs(z)), phase(z)


@implements("cmath.rect")
def rect(r: Any, phi: Any) -> Any:
    return complex(r * math.cos(phi), r * math.sin(phi))


@implements("numpy.real", "ndarray@real")
def real_of_real(val: Any) -> Any:
    return np.asarray(val) if isinstance(val, (list, tuple)) else val


@implements("numpy.imag", "ndarray@imag")
def imag_of_real(val: Any) -> Any:
    return _part(real_of_real(val), "imag")


@implements("numpy.conjugate", "ndarray.conjugate", "ndarray.conj")
def conjugate_of_real(x: Any) -> Any:
    return +real_of_real(x)


@implements("numpy.angle")
def angle(z: Any, deg: bool = False) -> Any:
    return np.arctan2(np.imag(z), np.real(z)) * (180 / math.pi if deg else 1)


implements("numpy.iscomplex")(lambda x: np.imag(x) != 0)
implements("numpy.isreal")(lambda x: np.imag(x) == 0)
implements("numpy.iscomplexobj")(intrinsic(lambda x: involves_complex(x)))
implements("numpy.isrealobj")(intrinsic(lambda x: not involves_complex(x)))
form("angle iscomplex isreal iscomplexobj isrealobj")(as_written)
