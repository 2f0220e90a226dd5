"""Traced Python ints that may not fit in 64 bits.

Such an int is held twice: as its low 64 bits, which wrapping arithmetic keeps exact, and as a float
estimate. The two give its exact value below `EXACT`, and a rounded one beyond. Nothing is checked
until the int is used: as a float it may have any size, and otherwise it must fit in an int64.
"""

from __future__ import annotations

import math
import sys
from typing import Any

import numpy as np

from ad.ir import FLOAT, INT, TRUE, Value, constant
from ad.ops import elementwise as e
from ad.ops.effects import require
from ad.trace.values.intervals import interval
from ad.trace.values.objects import Exportable
from ad.trace.values.tracers import Scalar, is_weak, number_dtype, number_value, wrap

WORD = 2.0**64
#: Below this, the error of an estimate is far less than a `WORD`.
EXACT = 2.0**106


def too_large() -> OverflowError:
    return OverflowError(
        "a Python int has grown beyond 64 bits; compiled code can use such an int as a float, "
        "but not in this way. Start it as a float, as in `1.0`, or reduce it with `%` as it grows"
    )


def _too_large_for_float() -> OverflowError:
    return OverflowError("a Python int has grown too large to be followed as a float")


class BigInt(Scalar, Exportable):
    """The int that is nearest to `estimate` among those whose low 64 bits are `low`.

    Where `has_low` is false, only the estimate is known; where that is NaN, nothing is.
    """

    #: The operation and operands that made it, if it is a short sum or product; and their nesting.
    terms: tuple[Any, Any, Any] | None = None
    depth = 0

    def __init__(
        self,
        low: Value,
        estimate: Value,
        has_low: Value = TRUE,
        *,
        magnitude: float = math.inf,
        is_rounded: bool = False,
        fits_if_low: bool = False,
    ) -> None:
        super().__init__(low, weak=True)
        self.low, self.estimate, self.has_low = low, estimate, has_low
        #: A bound on its size. If that is finite, so is the estimate.
        self.magnitude = magnitude
        #: The estimate is right to a few last places, and not just to within a `WORD`.
        self.is_rounded = is_rounded
        #: It fits in an int64 wherever `has_low` holds.
        self.fits_if_low = fits_if_low

    @staticmethod
    def of(x: Any) -> BigInt:
        """Any Python int or bool, traced or not, in this form."""
        if isinstance(x, BigInt):
            return x
        if is_big(x):
            low, estimate = constant(low_bits(x), INT), constant(estimate_of(x))
            return BigInt(low, estimate, magnitude=abs(estimate_of(x)), is_rounded=True)
        low = number_value(x, INT)
        size = float(interval(low).magnitude)
        return BigInt(low, e.cast(low, FLOAT), magnitude=size, is_rounded=True, fits_if_low=True)

    @staticmethod
    def from_float(whole: Value) -> BigInt:
        """The int that a finite float holds once it is truncated."""
        return _Truncated(
            e.cast(whole, INT),
            e.trunc(e.cast(whole, FLOAT)),
            e.absolute(whole) < 2.0**63,
            magnitude=sys.float_info.max,
            is_rounded=True,
            fits_if_low=True,
        )

    @staticmethod
    def from_unsigned(bits: Value) -> BigInt:
        """The int that 64 bits spell without a sign."""
        estimate = e.cast(e.cast(bits, np.dtype(np.uint64)), FLOAT)
        return BigInt(e.cast(bits, INT), estimate, magnitude=WORD, is_rounded=True)

    @property
    def fits(self) -> Value:
        """Whether `low` is the whole of it."""
        if self.fits_if_low:
            return self.has_low
        return self.has_low & (e.absolute(self.estimate - e.cast(self.low, FLOAT)) < WORD / 2)

    @property
    def is_exact(self) -> Value:
        if self.fits_if_low or self.magnitude < EXACT:
            return self.has_low
        return self.has_low & (e.absolute(self.estimate) < EXACT)

    @property
    def rounded(self) -> Value:
        """The nearest float, or one close to it."""
        if self.is_rounded:
            return self.estimate
        low = e.cast(self.low, FLOAT)
        return e.select(
            self.has_low, low + e.rint((self.estimate - low) / WORD) * WORD, self.estimate
        )

    @property
    def value(self) -> Value:
        require(self.fits, too_large)
        return self.low

    @property
    def is_true(self) -> Value:
        return e.not_equal(self.converted(FLOAT), 0)

    def converted(self, dtype: np.dtype) -> Value:
        if dtype.kind == "f":
            if self.magnitude == math.inf:
                require(e.absolute(self.estimate) < math.inf, _too_large_for_float)
            return e.cast(e.select(e.equal(self.rounded, 0), 0, self.rounded), dtype)  # Not -0.0.
        if dtype.kind == "b":
            return self.is_true
        if dtype == np.uint64:
            gap = self.estimate - BigInt.from_unsigned(self.low).estimate
            require(self.has_low & (e.absolute(gap) < WORD / 2), too_large)
            return e.cast(self.low, dtype)
        return super().converted(dtype)

    def exported(self) -> tuple[Any, ...]:
        require(self.is_exact, too_large)
        return assemble_int, wrap(self.low), wrap(self.estimate)


class _Truncated(BigInt):
    """An int that was made from a float, so that its estimate is exact at any size."""

    def exported(self) -> tuple[Any, ...]:
        return int, wrap(self.estimate)


def is_python_int(x: Any) -> bool:
    """Whether `x` is a Python int or bool, traced or not."""
    return is_weak(x) and number_dtype(x).kind != "f"


def is_big(x: Any) -> bool:
    """Whether `x` is a Python int that an int64 may not hold."""
    return isinstance(x, BigInt) or (isinstance(x, int) and not -(2**63) <= x < 2**63)


def low_bits(n: int) -> int:
    return (n + 2**63) % 2**64 - 2**63


def estimate_of(n: int) -> float:
    return float(n) if abs(n) <= sys.float_info.max else math.inf if n > 0 else -math.inf


def assemble_int(low: Any, estimate: Any, has_low: Any = True) -> int:
    if not (has_low and abs(estimate) < EXACT):
        raise too_large()
    return int(low) + (round((float(estimate) - int(low)) / WORD) << 64)
