"""Operators, ufuncs and conversions with Numba's result types."""

from __future__ import annotations

import math
import operator
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from ad.ir import BOOL, FLOAT, INT, state
from ad.lib.convert import raise_unless, to_value
from ad.lib.numba.types import converted, dtype_of, signature, to_numba, type_of
from ad.ops import elementwise as e
from ad.trace.control.branches import raise_if_caught
from ad.trace.registry import dispatch
from ad.trace.values.intervals import is_at_least
from ad.trace.values.layout import call_noting_origin
from ad.trace.values.tracers import Array, is_number, number_dtype, wrap

_BINARY = "add sub mul truediv floordiv mod pow and or xor lshift rshift".split()
_OTHER = "lt le gt ge eq ne neg pos invert".split()
OPERATORS = {getattr(operator, f"__{name}__") for name in _BINARY + _OTHER}
#: For each in-place operator, the plain one.
IN_PLACE = {getattr(operator, f"__i{n}__"): getattr(operator, f"__{n}__") for n in _BINARY}
_DIVISIONS = operator.floordiv, operator.mod, operator.truediv
_UNARY = operator.neg, operator.invert
_LOGICAL = operator.and_, operator.or_, operator.xor, operator.invert


def are_real(args: Sequence[Any]) -> bool:
    return all(isinstance(x, Array) or is_number(x) for x in args)


def is_as_in_numpy(function: Any, args: Sequence[Any]) -> bool:
    """Whether the operands' dtypes are those on which Numba and NumPy agree."""
    dtypes = set(map(number_dtype, args))
    return dtypes <= {INT, FLOAT} or (dtypes == {BOOL} and function in _LOGICAL)


def _zero_division() -> Exception:
    return ZeroDivisionError("division by zero")


def _integer_power(base: Any, exponent: Any, raises: bool) -> Any:
    """A negative power is the true one, truncated."""
    x, p = to_value(base), to_value(exponent)
    if x.shape or p.shape or x.dtype.kind == "u" or (p.dtype == INT and is_at_least(p, 0)):
        return dispatch(operator.pow, base, exponent)
    if raises:
        raise_unless((p >= 0) | e.not_equal(x, 0), _zero_division)
    return wrap(e.select((p < 0) & e.not_equal(e.absolute(x), 1), 0, x ** e.absolute(p)))


def on_elements(function: Any, args: Sequence[Any], raises: bool = False) -> Any:
    """An operator or ufunc as Numba applies it to scalars, even if `args` are arrays.

    With `raises`, which is Numba's "python" error model, an integer division by zero is an error.
    """
    if not is_as_in_numpy(function, args):
        found = signature(function, *(to_numba(number_dtype(x)) for x in args))
        dtype = found and dtype_of(found.return_type)
        if dtype is not None and dtype == BOOL:
            dtype = dtype_of(found.args[0]) if function in OPERATORS else None
        if dtype is not None and function in _UNARY and number_dtype(args[0]).kind == "u":
            return converted(dispatch(function, *args), dtype)  # These wrap before they widen.
        if dtype is not None and function is not np.ldexp:
            args = [converted(x, dtype) for x in args]
    are_ints = all(number_dtype(x).kind in "iu" for x in args)
    if function is operator.pow and are_ints:
        return _integer_power(args[0], args[1], raises)
    if raises and function in _DIVISIONS:
        divisor = to_value(args[1])
        if are_ints and function is not operator.truediv:
            if not (divisor.dtype == INT and is_at_least(divisor, 1)):
                raise_unless(e.not_equal(divisor, 0), _zero_division)
        elif state.caught:
            raise_if_caught(e.equal(divisor, 0), _zero_division())
    return dispatch(function, *args)


class ArrayExpressions:
    """Numba fuses an expression on arrays into one loop, in which the scalars' rules hold.

    So `(a + b) // 2` does not wrap on bytes, although `a + b` alone is an array of bytes.
    """

    def __init__(self) -> None:
        #: For each temporary of the current expression, by id: itself, and its value in that loop.
        self._widened: dict[int, tuple[Array, Any]] = {}

    def end(self) -> None:
        self._widened.clear()

    def apply(self, function: Any, args: Sequence[Any]) -> Any:
        inner = [self._widened.pop(id(x), (x, x))[1] for x in args]
        if is_as_in_numpy(function, [*args, *inner]):
            return call_noting_origin(function, *args)
        found = signature(function, *map(type_of, args))
        if (dtype := found and dtype_of(found.return_type)) is None:
            return dispatch(function, *args)
        if dtype.kind == "f" and all(x.dtype.kind == "f" for x in inner if isinstance(x, Array)):
            return dispatch(function, *(converted(x, dtype) for x in args))
        wide = on_elements(function, inner)
        result = converted(wide, dtype)
        self._widened[id(result)] = result, wide
        return result


def _to_integer(rounding: Callable[[Any], Any]) -> Callable[[Any], Any]:
    def convert(x: Any) -> Any:
        if number_dtype(x).kind in "iu":
            return x
        value = to_value(x)
        return converted(wrap(rounding(value)) if value.is_float else x, INT)

    return convert


#: Conversions of one scalar. None is checked, and an integer keeps its type.
CONVERSIONS: dict[Any, Callable[[Any], Any]] = {
    int: _to_integer(lambda x: x),
    round: _to_integer(e.rint),
    math.floor: _to_integer(e.floor),
    math.ceil: _to_integer(e.ceil),
    math.trunc: _to_integer(lambda x: x),
    float: lambda x: x if number_dtype(x).kind == "f" else converted(x, FLOAT),
}
