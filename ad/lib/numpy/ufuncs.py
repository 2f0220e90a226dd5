"""NumPy's elementwise functions. NumPy itself picks the dtypes; a formula gives the meaning."""

from __future__ import annotations

import math
import sys
from collections.abc import Callable
from typing import Any

import numpy as np

from ad.ir import BOOL, FLOAT, FOREVER, INT, PRIMITIVES, Step, Value, constant, loop
from ad.lib.convert import broadcast, broadcast_together, fresh, to_array, to_dtype, to_value
from ad.ops import elementwise as e
from ad.ops.effects import Failure, check, stop_gradient
from ad.ops.indexing import broadcast_scalar
from ad.ops.reduction import reduction
from ad.trace.registry import implements, intrinsic
from ad.trace.values.big_ints import BigInt, is_big
from ad.trace.values.tracers import Array, force, is_number, is_weak, promoted, python_type, wrap

#: By dotted name, the meaning of a ufunc on IR values of its loop's dtypes and of one shape.
FORMULAS: dict[str, Callable[..., Any]] = {}


def operand(x: Any) -> Any:
    """A number or tracer: lists become arrays, and Python numbers stay weak."""
    x = force(x)
    return x if is_number(x) else to_array(x)


def _signature(x: Any, any_strong: bool) -> Any:
    kind = python_type(x)
    if is_weak(x) and any_strong and not issubclass(kind, bool):
        return int if issubclass(kind, int) else float
    return promoted(x)


_COMPARISONS = np.less, np.less_equal, np.greater, np.greater_equal, np.equal, np.not_equal


def _compare_by_value(formula: Any, *operands: Any) -> Value:
    """Integers of any sizes and signs, for which no one dtype may do."""
    if not any(is_big(x) or promoted(x) == np.uint64 for x in operands):
        return formula(*broadcast_together(*(to_value(x, INT) for x in operands)))
    x, y = broadcast_together(*(to_value(x, FLOAT) for x in operands))
    bits = (BigInt.of(x).low if is_big(x) else to_value(x, INT) for x in operands)
    gap = e.subtract(*broadcast_together(*bits))
    return e.select(e.absolute(x - y) < 2.0**62, formula(gap, constant(0)), formula(x, y))


def compute(
    ufunc: np.ufunc, formula: Any, args: Any, dtype: Any = None, casting: Any = "same_kind"
) -> list[Value]:
    operands = [operand(x) for x in args]
    any_strong = (dtype is not None and ufunc.nin > 1) or not all(map(is_weak, operands))
    kinds = (*(_signature(x, any_strong) for x in operands), *[None] * ufunc.nout)
    wanted: dict[str, Any] = {"casting": casting}
    if dtype is not None:
        wanted["signature"] = (None,) * ufunc.nin + (to_dtype(dtype),) * ufunc.nout
    dtypes = [np.dtype("f4") if d == "f2" else d for d in ufunc.resolve_dtypes(kinds, **wanted)]  # type: ignore[arg-type]
    if ufunc in _COMPARISONS and {dtypes[0].kind, dtypes[1].kind} <= set("iu"):
        if dtypes[0] != dtypes[1] or any(map(is_weak, operands)):
            return [_compare_by_value(formula, *operands)]
    values = broadcast_together(*map(to_value, operands, dtypes))
    results = formula(*values)
    results = results if isinstance(results, tuple) else (results,)
    shape = next((value.shape for value in values if value.shape), ())
    return [broadcast(e.cast(r, d), shape) for r, d in zip(results, dtypes[ufunc.nin :])]


@intrinsic
def deliver(value: Value, out: Any, where: Any = True, casting: Any = "same_kind") -> Any:
    """Return `value`, or write it to `out` where `where` holds, as NumPy's `out=` does."""
    out = out[0] if isinstance(out, tuple) else out
    if out is None or out is ...:
        if where is not True:
            value = e.select(*broadcast_together(to_value(where, BOOL), value), 0)
        return wrap(value) if out is None else fresh(value)
    if not isinstance(out, Array):
        raise TypeError("return arrays must be of ArrayType")
    if not np.can_cast(value.dtype, out.dtype, casting):
        raise TypeError(
            f"Cannot cast ufunc output from {value.dtype!r} to {out.dtype!r} "
            f"with casting rule {casting!r}"
        )
    value = broadcast(e.cast(value, out.dtype), out.sizes)
    out.assign(
        value
        if where is True
        else e.select(broadcast(to_value(where, BOOL), out.sizes), value, out.value)
    )
    return out


def ufunc(name: str, formula: Callable[..., Any]) -> None:
    """Define the ufunc `name`, of NumPy unless the name has dots."""
    name = name if "." in name else f"numpy.{name}"
    FORMULAS[name] = formula

    @implements(name)
    @intrinsic
    def apply(
        *args: Any,
        out: Any = None,
        where: Any = True,
        dtype: Any = None,
        casting: str = "same_kind",
        order: str = "K",
    ) -> Any:
        real = ufunc_named(name)
        outs = args[real.nin :] or (out if isinstance(out, tuple) else (out,) * real.nout)
        outs += (None,) * (real.nout - len(outs))
        values = compute(real, formula, args[: real.nin], dtype, casting)
        results = [deliver(value, out, where, casting) for value, out in zip(values, outs)]
        return results[0] if real.nout == 1 else tuple(results)


def ufunc_named(name: str) -> np.ufunc:
    module, _, attribute = name.rpartition(".")
    return getattr(sys.modules[module], attribute)


def _logical(numeric: Any, logical: Any) -> Callable[..., Value]:
    return lambda *args: (logical if args[0].dtype == BOOL else numeric)(*args)


def _on_floats(prim: Any) -> Callable[[Value], Value]:
    return lambda x: prim(x) if x.is_float else x


def nonzero(x: Value) -> Value:
    return x if x.dtype == BOOL else e.not_equal(x, 0)


def _power(x: Value, p: Value) -> Value:
    if x.dtype.kind == "i":
        error = ValueError("Integers to negative integer powers are not allowed.")
        p = check(p, p >= 0, failure=Failure(lambda: ValueError(*error.args), "negative power"))
    return x**p


def _sign(x: Value) -> Value:
    return e.select(
        e.not_equal(x, x), stop_gradient(x), e.cast(x > 0, x.dtype) - e.cast(x < 0, x.dtype)
    )


def _log_add(x: Value, y: Value, unit: float = 1.0) -> Value:
    """Both selects use one test, so that derivatives of every order are right at ties."""
    first = x >= y
    high, low = e.select(first, x, y), e.select(first, y, x)
    far = e.minimum(stop_gradient(low), -math.inf)  # Or NaN, which must not be lost.
    gap = e.select(e.equal(e.absolute(high), math.inf), far, low - high)
    return high + e.log1p(e.exp(gap * unit)) / unit


def _ignoring_nan(extreme: Any) -> Callable[[Value, Value], Value]:
    return lambda x, y: e.select(
        e.not_equal(x, x), y, e.select(e.not_equal(y, y), x, extreme(x, y))
    )


def _modf(x: Value) -> tuple[Value, Value]:
    whole = e.trunc(x)
    return e.copysign(e.select(e.equal(e.absolute(x), math.inf), 0, x - whole), x), whole


def _heaviside(x: Value, at_zero: Value) -> Value:
    return e.select(e.equal(x, 0), at_zero, e.maximum(_sign(x), 0))


def _signbit(x: Value) -> Value:
    return e.copysign(constant(1, x.dtype), x) < 0


def _spacing(x: Value) -> Value:
    return stop_gradient(
        e.nextafter(x, e.select(x < 0, -math.inf, constant(math.inf, x.dtype))) - x
    )


def _ldexp(x: Value, n: Value) -> Value:
    """By three finite factors, since one may overflow where the product does not."""
    most = 3 * (np.finfo(x.dtype).maxexp - 4)
    n = e.minimum(e.maximum(e.cast(n, INT), -most), most)
    third, two = n // 3, constant(2, x.dtype)
    factor = two ** e.cast(third, x.dtype)
    return x * two ** e.cast(n - 2 * third, x.dtype) * factor * factor


def _frexp(x: Value) -> tuple[Value, Value]:
    size = e.absolute(x)
    is_regular = (size > 0) & (size < math.inf)
    guess = e.cast(e.select(is_regular, e.floor(e.log(size) / math.log(2)), 0), INT)
    scaled = _ldexp(size, -guess)
    power = e.select(is_regular, guess + e.cast(scaled >= 1, INT) + e.cast(scaled >= 2, INT), 0)
    return _ldexp(x, -power), power


def _magnitude(x: Value) -> Value:
    """Unsigned, for the most negative integer has none in its own dtype."""
    return e.cast(e.absolute(x), np.dtype(f"u{x.dtype.itemsize}"))


def _gcd(x: Value, y: Value) -> Value:
    shape = e.common_shape([x, y])

    def euclid(_: Value, a: Value, b: Value) -> Step:
        rest = e.select(nonzero(b), a % b, 0)
        more = reduction(nonzero(rest), kind="maximum", axes=tuple(range(len(shape))))
        return Step([e.select(nonzero(b), b, a), rest], [], more)

    return loop(FOREVER, [broadcast_scalar(_magnitude(v), shape) for v in (x, y)], euclid).finals[0]


def _bitwise_count(x: Value) -> Value:
    bits = e.cast(_magnitude(x), np.dtype(np.uint64))
    for width, mask in ((1, 0x5555555555555555), (2, 0x3333333333333333), (4, 0x0F0F0F0F0F0F0F0F)):
        bits = (bits & mask) + (e.right_shift(bits, width) & mask)
    return e.right_shift(bits * 0x0101010101010101, 56)


def _logarithm(x: Value, base: float) -> Value:
    """Exact at powers of the base, where programs take the floor or the ceiling of it."""
    rough = e.log(x) * (1 / math.log(base))
    whole = e.rint(rough)
    is_near = e.absolute(rough - whole) <= e.absolute(whole) * 2 * float(np.finfo(x.dtype).eps)
    return rough + stop_gradient(e.select(is_near, whole - rough, 0))


for (
    _name
) in """subtract divide floor_divide remainder fmod negative copysign nextafter sqrt cbrt hypot
    exp expm1 log log1p tanh sin cos tan arcsin arccos arctan arctan2 sinh cosh arcsinh arccosh
    arctanh rint less less_equal equal not_equal bitwise_and bitwise_or bitwise_xor invert
    left_shift right_shift""".split():
    ufunc(_name, PRIMITIVES[_name])
for _name in ("floor", "ceil", "trunc"):
    ufunc(_name, _on_floats(PRIMITIVES[_name]))
for _name, _formula in {
    "add": _logical(e.add, e.bitwise_or),
    "multiply": _logical(e.multiply, e.bitwise_and),
    "maximum": _logical(e.maximum, e.bitwise_or),
    "minimum": _logical(e.minimum, e.bitwise_and),
    "absolute": _logical(e.absolute, lambda x: x),
    "fabs": e.absolute,
    "positive": lambda x: x,
    "power": _power,
    "sign": _sign,
    "square": lambda x: x * x,
    "float_power": e.power,
    "reciprocal": lambda x: 1 / x if x.is_float else e.select(e.equal(e.absolute(x), 1), x, 0),
    "exp2": lambda x: e.power(2, x),
    "log2": lambda x: _logarithm(x, 2),
    "log10": lambda x: _logarithm(x, 10),
    "logaddexp": _log_add,
    "logaddexp2": lambda x, y: _log_add(x, y, math.log(2)),
    "deg2rad": lambda x: x * (math.pi / 180),
    "radians": lambda x: x * (math.pi / 180),
    "rad2deg": lambda x: x * (180 / math.pi),
    "degrees": lambda x: x * (180 / math.pi),
    "fmax": _logical(_ignoring_nan(e.maximum), e.bitwise_or),
    "fmin": _logical(_ignoring_nan(e.minimum), e.bitwise_and),
    "divmod": lambda x, y: (x // y, x % y),
    "modf": _modf,
    "frexp": _frexp,
    "ldexp": _ldexp,
    "heaviside": _heaviside,
    "signbit": _signbit,
    "spacing": _spacing,
    "gcd": _gcd,
    "lcm": lambda x, y: _magnitude(x) // e.maximum(_gcd(x, y), 1) * _magnitude(y),
    "bitwise_count": _bitwise_count,
    "greater": lambda x, y: y < x,
    "greater_equal": lambda x, y: y <= x,
    "logical_and": lambda x, y: nonzero(x) & nonzero(y),
    "logical_or": lambda x, y: nonzero(x) | nonzero(y),
    "logical_xor": lambda x, y: e.bitwise_xor(nonzero(x), nonzero(y)),
    "logical_not": lambda x: ~nonzero(x),
    "isnan": lambda x: e.not_equal(x, x),
    "isinf": lambda x: e.equal(e.absolute(x), math.inf) if x.is_float else constant(False),
    "isfinite": lambda x: e.absolute(x) < math.inf if x.is_float else constant(True),
}.items():
    ufunc(_name, _formula)  # type: ignore[arg-type]
