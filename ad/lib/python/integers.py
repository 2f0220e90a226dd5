"""Arithmetic on traced Python ints, which never wrap.

A result that provably fits in an int64 is one op. Any other is a `BigInt`.
"""

from __future__ import annotations

import math
from collections.abc import Callable
from typing import Any

from ad.errors import TraceError
from ad.ir import BOOL, FLOAT, INT, PRIMITIVES, TRUE, Value, constant
from ad.lib.convert import raise_unless
from ad.ops import elementwise as e
from ad.ops.bounds import at_most
from ad.ops.effects import require
from ad.trace.values.big_ints import EXACT, WORD, BigInt, is_big, too_large
from ad.trace.values.intervals import cannot_overflow, is_at_least
from ad.trace.values.specialise import resolve
from ad.trace.values.tracers import Scalar, number_dtype, number_value, wrap

#: The relative error that we allow for in an estimate which many operations have made.
_ERROR = 2.0**-44
#: A quotient below this is known to the nearest int, even if its operands are estimates.
_SMALL = 2.0**40
#: How deep in sums and products a remainder is taken term by term.
_MOST_NESTED = 4


def _int(value: Value) -> Any:
    return wrap(value, weak=True)


def _checked(x: Any) -> Any:
    """`x` as an int64, if all that is known of it beyond that size is an estimate."""
    return _int(x.value) if isinstance(x, BigInt) and x.fits_if_low else x


def _proved(name: str, *args: Any) -> Any:
    """The result of the op `name` if that cannot overflow, else None."""
    if any(map(is_big, args)):
        return None
    values = [number_value(x, INT) for x in args]
    return _int(PRIMITIVES[name](*values)) if cannot_overflow(name, *values) else None


def _keeps_fitting(name: str, *args: BigInt) -> bool:
    return all(x.fits_if_low for x in args) and cannot_overflow(name, *(x.low for x in args))


def _sum(name: str, x: Any, y: Any) -> Any:
    if (result := _proved(name, x, y)) is not None:
        return result
    op, a, b = PRIMITIVES[name], BigInt.of(x), BigInt.of(y)
    low, has_low = op(a.low, b.low), a.has_low & b.has_low
    smaller = min(a.magnitude, b.magnitude)
    if smaller < (EXACT / 64 if has_low is TRUE else _SMALL / 4):
        return BigInt(
            low,
            op(a.estimate, b.estimate),
            has_low,
            magnitude=a.magnitude + b.magnitude,
            is_rounded=a.is_rounded and b.is_rounded and smaller < _SMALL,
            fits_if_low=_keeps_fitting(name, a, b),
        )
    # Where estimates cancel, nothing is left of the true result.
    total = op(a.rounded, b.rounded)
    cancels = 2 * e.absolute(total) < e.maximum(e.absolute(a.rounded), e.absolute(b.rounded))
    return BigInt(low, e.select(cancels & ~(a.is_exact & b.is_exact), math.nan, total), has_low)


def add(x: Any, y: Any) -> Any:
    return _with_terms(_sum("add", x, y), add, x, y)


def subtract(x: Any, y: Any) -> Any:
    return _with_terms(_sum("subtract", x, y), subtract, x, y)


def multiply(x: Any, y: Any) -> Any:
    if (result := _proved("multiply", x, y)) is not None:
        return result
    a, b = BigInt.of(x), BigInt.of(y)
    product = BigInt(
        a.low * b.low,
        a.rounded * b.rounded,
        a.has_low & b.has_low,
        magnitude=max(a.magnitude, 1) * max(b.magnitude, 1),
        is_rounded=True,
        fits_if_low=_keeps_fitting("multiply", a, b),
    )
    return _with_terms(product, multiply, x, y)


def _with_terms(result: Any, operation: Callable[[Any, Any], Any], x: Any, y: Any) -> Any:
    depth = 1 + max(term.depth if isinstance(term, BigInt) else 0 for term in (x, y))
    if isinstance(result, BigInt) and depth <= _MOST_NESTED:
        result.terms, result.depth = (operation, x, y), depth
    return result


def negative(x: Any) -> Any:
    result = _proved("negative", x)
    return subtract(0, x) if result is None else result


def absolute(x: Any) -> Any:
    if (result := _proved("absolute", x)) is not None:
        return result
    a = BigInt.of(x)
    return BigInt(
        e.select(a.rounded < 0, -a.low, a.low),
        e.absolute(a.rounded),
        a.has_low,
        magnitude=a.magnitude,
        is_rounded=True,
        fits_if_low=_keeps_fitting("absolute", a),
    )


def _negative_exponent() -> Exception:
    return TraceError(
        "An int was raised to a negative int, where a float was not expected.",
        "Make the base a float, as in `2.0 ** k`.",
    )


def power(x: Any, y: Any) -> Any:
    exponent = number_value(y, INT)
    if at_most(exponent, 0) and not at_most(0, exponent):
        base = number_value(x, FLOAT)
        raise_unless(e.not_equal(base, 0) | e.equal(exponent, 0), _division_by_zero)
        return wrap(base ** e.cast(exponent, FLOAT), weak=True)
    if not is_at_least(exponent, 0):
        require(exponent >= 0, _negative_exponent)
    if (result := _proved("power", x, _int(exponent))) is not None:
        return result
    if exponent.const is not None and exponent.const <= 16:
        if (n := int(exponent.const)) < 2:
            return x if n else 1
        half = power(x, n // 2)
        return multiply(multiply(half, half), x if n % 2 else 1)
    a = BigInt.of(x)
    estimate = a.rounded ** e.cast(exponent, FLOAT)
    return BigInt(a.low**exponent, estimate, a.has_low)


def _division_by_zero() -> Exception:
    return ZeroDivisionError("integer division or modulo by zero")


def _divisor(y: Any) -> Any:
    if is_big(y := _checked(y)) or not is_at_least(number_value(y, INT), 1):
        raise_unless(number_value(y, BOOL), _division_by_zero)
    return y


def _settled(x: Any) -> Any:
    """`x` as a constant, if it comes from outside ints that rarely change, as a modulus does."""
    if isinstance(x, Scalar) and not is_big(x):
        found = resolve(x.value, softly=True)
        return x if found is None else int(found)
    return x


def _long_division(a: BigInt, b: BigInt) -> tuple[BigInt, BigInt]:
    """The quotient and the remainder: a float division, corrected by the low bits."""
    ratio = a.rounded / b.rounded
    nearest = e.rint(ratio)
    guess = e.cast(nearest - e.floor(nearest / WORD + 0.5) * WORD, INT)
    rest = BigInt(a.low - guess * b.low, a.rounded - nearest * b.rounded)
    step = e.select(b.fits, rest.low // b.low, -e.cast(rest.rounded * b.rounded < 0, INT))
    float_step, is_exact = e.cast(step, FLOAT), a.is_exact & b.is_exact
    left = e.select(is_exact, rest.rounded - float_step * b.rounded, math.nan)
    remainder = BigInt(rest.low - step * b.low, left, is_exact)
    if is_exact is TRUE:
        return BigInt(guess + step, nearest + float_step, magnitude=a.magnitude), remainder
    # Estimates still settle a quotient that is clear of any int, or one that leaves no remainder.
    is_clear = e.absolute(ratio - nearest) > e.absolute(ratio) * _ERROR
    is_small, have_low = e.absolute(ratio) < _SMALL, a.has_low & b.has_low
    divides = have_low & e.equal(rest.low, 0)
    is_lost = (is_small & have_low & ~is_clear & ~divides) | ~(e.absolute(b.rounded) < math.inf)
    whole = e.select(is_lost, math.nan, e.select(is_clear, e.floor(ratio), nearest))
    quotient = BigInt(
        e.select(is_exact, guess + step, e.cast(whole, INT)),
        e.select(is_exact, nearest + float_step, whole),
        is_exact | is_clear | (is_small & divides),
    )
    return quotient, remainder


def floor_divide(x: Any, y: Any) -> Any:
    y = _divisor(y)
    if (result := _proved("floor_divide", x, y)) is not None:
        return result
    a, b = BigInt.of(x), BigInt.of(y)
    if a.fits_if_low and b.fits_if_low:  # The one quotient that an int64 lacks is -2**63 // -1.
        low = a.value // b.low
        require(~(e.equal(a.low, -(2**63)) & e.equal(b.low, -1)), too_large)
        return _int(low)
    return _long_division(a, b)[0]


def remainder(x: Any, y: Any) -> Any:
    x, y = _checked(x), _divisor(y)
    if (result := _proved("remainder", x, y)) is not None:
        return result
    y = _settled(y)
    if isinstance(y, int) and 0 < y <= WORD and y.bit_count() == 1:
        return bitwise("bitwise_and", x, y - 1)
    if is_big(y):
        return _long_division(BigInt.of(x), BigInt.of(y))[1]
    if isinstance(x, int):
        return _remainder_of_constant(x, y)
    if x.magnitude >= EXACT and x.terms:
        return _remainder_of_terms(y, *x.terms)
    return _exact_remainder(x, y)


def _exact_remainder(x: Any, modulus: Any) -> Any:
    if not is_big(x):
        return _int(number_value(x, INT) % number_value(modulus, INT))
    found = _long_division(BigInt.of(x), BigInt.of(modulus))[1]
    require(found.has_low, too_large)
    return _int(found.low % number_value(modulus, INT))  # This shows later proofs its range.


def _shifted_remainder(high: Any, low: Any, modulus: Any) -> Any:
    """`(high * 2**32 + low) % modulus`."""
    return _exact_remainder(add(multiply(_exact_remainder(high, modulus), 2**32), low), modulus)


def _remainder_of_constant(x: int, modulus: Any) -> Any:
    high, low = divmod(x, 2**32)
    high = _remainder_of_constant(high, modulus) if abs(high) >= EXACT else high
    return _shifted_remainder(high, low, modulus)


def _remainder_of_terms(modulus: Any, operation: Any, *terms: Any) -> Any:
    """The remainder of a sum or product, from those of its terms, so that nothing grows large."""
    a, b = (remainder(x, modulus) if is_big(x) else x for x in terms)
    if not is_big(whole := operation(a, b)) or BigInt.of(whole).magnitude < EXACT:
        return _exact_remainder(whole, modulus)
    high, low = right_shift(b, 32), bitwise("bitwise_and", b, 2**32 - 1)
    return _shifted_remainder(multiply(a, high), multiply(a, low), modulus)


def _negative_shift() -> Exception:
    return ValueError("negative shift count")


def _shift_count(y: Any) -> Any:
    if not is_at_least(count := number_value(y, INT), 0):
        raise_unless(count >= 0, _negative_shift)
    return _int(count)


def _power_of_two(count: Any) -> Any:
    if isinstance(count, int):
        return 1 << min(count, 1024)
    low, estimate = e.left_shift(1, count.value), e.power(2.0, e.cast(count.value, FLOAT))
    return BigInt(low, estimate)


def left_shift(x: Any, y: Any) -> Any:
    result = _proved("left_shift", x, count := _shift_count(y))
    return multiply(x, _power_of_two(count)) if result is None else result


def right_shift(x: Any, y: Any) -> Any:
    x, count = _checked(x), _shift_count(y)
    if (result := _proved("right_shift", x, count)) is not None:
        return result
    return _long_division(BigInt.of(x), BigInt.of(_power_of_two(count)))[0]


def _high_word(x: BigInt) -> Value:
    """Of an exact int, what lies above its low 64 bits in two's complement."""
    return e.cast(e.rint((x.estimate - BigInt.from_unsigned(x.low).estimate) / WORD), INT)


def bitwise(name: str, x: Any, y: Any) -> Any:
    op, x, y = PRIMITIVES[name], _checked(x), _checked(y)
    if number_dtype(x) == number_dtype(y) == BOOL:
        return _int(op(number_value(x), number_value(y)))
    if not (is_big(x) or is_big(y)):
        return _int(op(number_value(x, INT), number_value(y, INT)))
    a, b = BigInt.of(x), BigInt.of(y)
    is_known = a.is_exact & b.is_exact
    if op is e.bitwise_and:  # A mask of up to 64 bits needs only the low bits of the other.
        for mask, other in ((_settled(y), a), (x, b)):
            if isinstance(mask, int) and 0 <= mask < WORD:
                require(other.has_low, too_large)
                bits = other.low & BigInt.of(mask).low
                return BigInt.from_unsigned(bits) if is_big(mask) else _int(bits)
        for one, other in ((a, b), (b, a)):
            is_known = is_known | (one.is_exact & e.equal(_high_word(one), 0) & other.has_low)
    require(is_known, too_large)
    low, high = op(a.low, b.low), e.cast(op(_high_word(a), _high_word(b)), FLOAT)
    magnitude = min(2 * max(a.magnitude, b.magnitude), 2 * EXACT)
    return BigInt(low, BigInt.from_unsigned(low).estimate + high * WORD, magnitude=magnitude)


def compare(test: Callable[[Value, Value], Value], x: Any, y: Any) -> Any:
    x, y = _checked(x), _checked(y)
    if not (is_big(x) or is_big(y)):
        return _int(test(number_value(x, INT), number_value(y, INT)))
    a, b = BigInt.of(x), BigInt.of(y)
    is_exact, rough = a.is_exact & b.is_exact, a.rounded - b.rounded
    least = e.minimum(e.absolute(a.rounded), e.absolute(b.rounded))
    require(is_exact | (e.absolute(rough) > least * _ERROR), too_large)
    exact = BigInt(a.low - b.low, a.estimate - b.estimate).rounded
    return _int(test(e.select(is_exact, exact, rough), constant(0.0)))


#: By the name of its special method, what each operator does when its operands are all ints.
OPERATORS: dict[str, Callable[..., Any]] = {
    "add": add,
    "sub": subtract,
    "mul": multiply,
    "floordiv": floor_divide,
    "mod": remainder,
    "pow": power,
    "lshift": left_shift,
    "rshift": right_shift,
    "neg": negative,
    "abs": absolute,
    "pos": lambda x: add(x, 0),
    "invert": lambda x: subtract(-1, x) if is_big(x) else _int(~number_value(x, INT)),
    "and": lambda x, y: bitwise("bitwise_and", x, y),
    "or": lambda x, y: bitwise("bitwise_or", x, y),
    "xor": lambda x, y: bitwise("bitwise_xor", x, y),
    "lt": lambda x, y: compare(e.less, x, y),
    "le": lambda x, y: compare(e.less_equal, x, y),
    "gt": lambda x, y: compare(e.less, y, x),
    "ge": lambda x, y: compare(e.less_equal, y, x),
    "eq": lambda x, y: compare(e.equal, x, y),
    "ne": lambda x, y: compare(e.not_equal, x, y),
}
