"""NumPy's polynomials as objects, made in the traced function or outside it."""

from __future__ import annotations

import importlib
from typing import Any

import numpy as np

from ad.trace.registry import implements, intrinsic, never_fold
from ad.trace.values.specialise import static
from ad.trace.values.tracers import adopt


@intrinsic
def _family(name: str) -> Any:
    return getattr(importlib.import_module("numpy.polynomial"), name)


@intrinsic
def _derivative_matrix(name: str, length: Any, order: Any) -> Any:
    """Differentiation is linear in the coefficients, so NumPy can do it once for a basis."""
    length, order = static((length, order), "The degree and the order of a derivative")
    return adopt(_family(name)._der(np.eye(length), order))


class Series:
    """A polynomial of one of the families of `numpy.polynomial`."""

    def __init__(self, family: str, coef: Any, domain: Any, window: Any, symbol: str) -> None:
        self.family, self.symbol, default = family, symbol, _family(family).domain
        self.coef = np.atleast_1d(np.array(coef)) + 0.0
        if self.coef.ndim != 1 or not len(self.coef):
            raise ValueError("The coefficients must be a vector that is not empty")
        self.domain, self.window = [
            np.array(default if x is None else x) + 0.0 for x in (domain, window)
        ]

    def mapparms(self) -> tuple[Any, Any]:
        (a, b), (c, d) = self.domain, self.window
        return (b * c - a * d) / (b - a), (d - c) / (b - a)

    def __call__(self, arg: Any) -> Any:
        offset, scale = self.mapparms()
        x = np.asarray(arg) if isinstance(arg, (list, tuple)) else arg
        return _family(self.family)._val(offset + scale * x, self.coef)

    def degree(self) -> int:
        return len(self.coef) - 1

    def deriv(self, m: Any = 1) -> Series:
        coef = (
            _derivative_matrix(self.family, len(self.coef), m) @ self.coef * self.mapparms()[1] ** m
        )
        return Series(
            self.family, coef.astype(self.coef.dtype), self.domain, self.window, self.symbol
        )


def _define(name: str) -> None:
    @implements(f"numpy.polynomial.{name}")
    @never_fold
    def make(coef: Any, domain: Any = None, window: Any = None, symbol: str = "x") -> Series:
        return Series(name, coef, domain, window, symbol)


for _name in ("Polynomial", "Chebyshev", "Legendre", "Hermite", "HermiteE", "Laguerre"):
    _define(_name)


@implements("numpy.polynomial._polybase:ABCPolyBase.__call__")
def call_series(self: Any, arg: Any) -> Any:
    return Series(type(self).__name__, self.coef, self.domain, self.window, "x")(arg)


class Poly1d:
    """It keeps the leading zeros that NumPy trims, since they have derivatives."""

    def __init__(self, terms: Any) -> None:
        self.terms = np.atleast_1d(terms)
        if self.terms.ndim > 1:
            raise ValueError("Polynomial must be 1d only.")

    @property
    def coeffs(self) -> Any:
        is_kept = (self.terms != 0) | (np.arange(len(self.terms)) == len(self.terms) - 1)
        return self.terms[np.argmax(is_kept) :]

    c = coef = coefficients = coeffs

    def __call__(self, val: Any) -> Any:
        return call_poly1d(self, val)

    def deriv(self, m: Any = 1) -> Poly1d:
        return Poly1d(np.polyder(np.concatenate([np.zeros(m, self.terms.dtype), self.terms]), m))


@implements("numpy:poly1d.__call__")
def call_poly1d(self: Any, val: Any) -> Any:
    return np.polyval(self.terms if isinstance(self, Poly1d) else self.coeffs, val)


@implements("numpy.poly1d")
@never_fold
def poly1d(c_or_r: Any) -> Poly1d:
    return Poly1d(c_or_r)
