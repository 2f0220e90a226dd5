"""Polynomial approximations, fitted in decimal arithmetic when first needed.

Interpolation at Chebyshev nodes comes within a small factor of the best polynomial of its degree
(Trefethen, "Approximation Theory and Approximation Practice", chapter 16).
"""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from decimal import Context, Decimal, localcontext
from functools import cache

from codegen.llvm.registers import Value

PI = Decimal("3.14159265358979323846264338327950288419716939937510582097494459230781640628")
_PRECISE = Context(prec=70)
LN2 = Decimal(2).ln(_PRECISE)

Function = Callable[[Decimal], Decimal]


def series(first: Decimal | int, ratio: Callable[[int], Decimal]) -> Decimal:
    """The sum of a series in which term `k` is `ratio(k)` times the one before."""
    total = term = Decimal(first)
    k = 0
    while abs(term) > abs(total) * Decimal("1e-45"):
        k += 1
        term *= ratio(k)
        total += term
    return total


@cache
def fit(function: Function, low: float, high: float, terms: int) -> tuple[float, ...]:
    """The coefficients, constant first, of a polynomial close to `function` on an interval."""
    angles = (math.pi * (k + 0.5) / terms for k in range(terms))
    with localcontext(_PRECISE):
        nodes = [Decimal((low + high + (high - low) * math.cos(a)) / 2) for a in angles]
        differences = [function(x) for x in nodes]
        for order in range(1, terms):
            for k in range(terms - 1, order - 1, -1):
                rise = differences[k] - differences[k - 1]
                differences[k] = rise / (nodes[k] - nodes[k - order])
        result: list[Decimal] = []
        for node, difference in zip(nodes[::-1], differences[::-1]):
            result = [a - node * b for a, b in zip([difference, *result], [*result, Decimal(0)])]
    return tuple(map(float, result))


def pieces(number: Decimal, bits: int, count: int) -> list[float]:
    """Floats that sum to `number`. All but the last are short, so small multiples are exact."""
    parts = []
    for _ in range(count - 1):
        fraction, exponent = math.frexp(number)
        parts.append(math.ldexp(round(math.ldexp(fraction, bits)), exponent - bits))
        number = _PRECISE.subtract(number, Decimal(parts[-1]))
    return [*parts, float(number)]


def evaluate(coefficients: Sequence[float], x: Value) -> Value:
    """Horner's rule in `x * x`, which halves the chain of dependent operations."""
    e, square = x.e, x * x
    pairs = [coefficients[k : k + 2] for k in range(0, len(coefficients), 2)]
    terms = [e.fma(x, p[1], p[0]) if len(p) == 2 else e.value(p[0], x.dtype) for p in pairs]
    total = terms.pop()
    for term in reversed(terms):
        total = e.fma(total, square, term)
    return total
