"""The functions of `scipy.special` that are not plain real ufuncs."""

from __future__ import annotations

import importlib
import math
from typing import Any

import numpy as np

from ad.ir import FLOAT
from ad.lib.complex.forms import as_written, form
from ad.lib.convert import broadcast_together, detached, to_value
from ad.lib.declining import decline
from ad.lib.scipy.special.derivatives import FADDEEVA, LAMBERT
from ad.ops.elementwise import cast
from ad.ops.special import polygamma
from ad.trace.registry import dispatch, implements, intrinsic
from ad.trace.values.complex import paired
from ad.trace.values.specialise import static
from ad.trace.values.tracers import wrap


@intrinsic
def sp(name: str, *args: Any) -> Any:
    """Call a function of `scipy.special`, which is slow to import before it is needed."""
    module = "scipy.special._ufuncs" if name.startswith("_") else "scipy.special"
    return dispatch(getattr(importlib.import_module(module), name), *args)


@implements("scipy.special.softplus")
def softplus(x: Any, **kwargs: Any) -> Any:
    return np.logaddexp(0, x, **kwargs)


@implements("numpy.i0")
def i0(x: Any) -> Any:
    x = np.asarray(x)
    x = x if x.dtype.kind == "f" else x.astype(float)
    # NumPy's formula overflows with its exponential, a little before the function does.
    return np.asarray(
        np.where(np.exp(np.abs(x)) < math.inf, sp("i0", x), np.abs(x) * math.inf + x * 0)
    )


@implements("scipy.special.zeta")
def zeta(x: Any, q: Any = None, out: Any = None) -> Any:
    outputs = () if out is None else (out,)
    return sp("_riemann_zeta", x, *outputs) if q is None else sp("_zeta", x, q, *outputs)


_is_low_order = intrinsic(lambda n, x: type(n) is int and 0 <= n < 5 and x.dtype == FLOAT)
_polygamma = intrinsic(lambda n, x: wrap(polygamma(to_value(x), n=n)))


@implements("scipy.special.polygamma")
def polygamma_(n: Any, x: Any) -> Any:
    if _is_low_order(n, np.asarray(x)):
        return np.asarray(_polygamma(n, x))
    n, x = np.asarray(n), np.asarray(x)
    higher = (-1.0) ** (n + 1) * sp("gamma", n + 1.0) * zeta(n + 1, x)
    return np.asarray(np.where(n == 0, sp("psi", x), higher))


@implements("scipy.special.multigammaln")
def multigammaln(a: Any, d: Any) -> Any:
    a = np.asarray(a)
    if np.ndim(d) or np.floor(d) != d:
        raise ValueError("d should be a positive integer (dimension)")
    if np.any(a <= 0.5 * (d - 1)):
        raise ValueError("condition a > 0.5 * (d-1) not met")
    terms = sp("gammaln", a[..., None] - (np.arange(d) / 2).astype(np.result_type(a, 0.0)))
    return np.float64(d * (d - 1) / 4 * math.log(math.pi)) + np.sum(terms, axis=-1)


@implements("scipy.special.factorial")
def factorial(n: Any, exact: bool = False) -> Any:
    kind = np.asarray(n).dtype.kind
    if kind == "b" or (exact and (kind == "f" or isinstance(n, (np.ndarray, list, tuple)))):
        decline("this dtype" if kind == "b" else "`exact=True` for floats or arrays")
    if exact:
        return math.factorial(n) if n >= 0 else 0
    if not isinstance(n, (np.ndarray, list, tuple)):
        return np.where(n < 0, 0, sp("gamma", n + 1 if kind == "f" else n + 1.0))[()]
    n = np.asarray(n)
    y = sp("gamma", n + 1 if kind == "f" else n + 1.0)
    return np.asarray(np.where(n < 0, 0, y), float)


def _whole(N: Any, k: Any) -> tuple[int, int]:
    if int(N) != N or int(k) != k:
        raise ValueError("Non-integer `N` and `k` with `exact=True` is not supported.")
    return int(N), int(k)


@implements("scipy.special.comb")
def comb(N: Any, k: Any, *, exact: bool = False, repetition: bool = False) -> Any:
    if exact:
        n, k = _whole(N, k)
        n = n + k - 1 if repetition and (k or n < 0) else n
        return math.comb(n, k) if min(n, k) >= 0 else 0
    N, k = np.asarray(N), np.asarray(k)
    if repetition:
        return np.where((k == 0) & (N >= 0), 1, sp("binom", N + k - 1, k))[()]
    return np.where((k <= N) & (N >= 0) & (k >= 0), sp("binom", N, k), 0)[()]


@implements("scipy.special.perm")
def perm(N: Any, k: Any, exact: bool = False) -> Any:
    if exact:
        n, k = _whole(np.squeeze(N)[()], np.squeeze(k)[()])
        return math.perm(n, k) if min(n, k) >= 0 else 0
    N, k = np.asarray(N), np.asarray(k)
    return np.where((k <= N) & (N >= 0) & (k >= 0), sp("poch", N - k + 1, k), 0)[()]


def _top(x: Any, axis: Any, **options: Any) -> Any:
    """The largest value if it is finite. The results that are shifted by it do not depend on it."""
    top = np.max(detached(x), axis, keepdims=True, **options)
    return np.where(np.isfinite(top), top, 0)


@implements("scipy.special.logsumexp")
def logsumexp(
    a: Any, axis: Any = None, b: Any = None, keepdims: bool = False, return_sign: bool = False
) -> Any:
    """The terms at the top are summed apart, so that `log1p` keeps the others' digits."""
    given = [np.asarray(x) if isinstance(x, (list, tuple)) else x for x in (a, b) if x is not None]
    dtype = np.result_type(*given, 0.0)
    a = np.atleast_1d(np.asarray(a, dtype))
    if b is None:
        top = _top(a, axis, initial=-math.inf)
        ties = (a == top).astype(dtype)
        terms = np.exp(a - top) - ties
    else:
        a, b = np.broadcast_arrays(a, np.asarray(b, dtype))
        top = _top(np.where(b == 0, -math.inf, a), axis, initial=-math.inf)
        terms = np.exp(a - top) - (a == top)
        ties, terms = b * (a == top), b * np.where((b == 0) & ~(terms < math.inf), 0, terms)
    lead, rest = np.sum(ties, axis, keepdims=True), np.sum(terms, axis, keepdims=True)
    y, total = np.log1p(lead - 1 + rest), lead + rest
    if b is not None:
        y = np.where(total > 0.5, y, np.log(np.abs(total) if return_sign else total))
    y, sign = y + top, np.sign(total) if a.size else np.full_like(total, -1)
    if b is not None and not np.all(np.isfinite(y)):  # SciPy then takes the plain sum's word.
        plain = np.sum(b * np.exp(a), axis, keepdims=True)
        sign = np.where(np.isfinite(y) | (a.size == 0), sign, np.sign(plain))
        y = np.where(np.isfinite(y), y, np.log(np.abs(plain) if return_sign else plain))
    if not keepdims:
        y, sign = np.squeeze(y, axis)[()], np.squeeze(sign, axis)[()]
    return (y, sign) if return_sign else y


@implements("scipy.special.softmax")
def softmax(x: Any, axis: Any = None) -> Any:
    weights = np.exp(np.asarray(x) - np.max(detached(x), axis, keepdims=True))
    return weights / np.sum(weights, axis, keepdims=True)


@implements("scipy.special.log_softmax")
def log_softmax(x: Any, axis: Any = None) -> Any:
    rest = np.asarray(x) - _top(x, axis)
    return rest - np.log(np.sum(np.exp(rest), axis, keepdims=True))


def _bessel_derivative(name: str, function: str, phase: int, sign: int) -> None:
    @implements(f"scipy.special.{name}")
    def apply(v: Any, z: Any, n: Any = 1) -> Any:
        """DLMF 10.6.7 and 10.29.5."""
        n = static(n, "The order of a derivative")
        if not isinstance(n, (int, np.integer)) or n < 0:
            raise ValueError("n must be a non-negative integer")
        if n == 0:
            return sp(function, v, z)
        weights = [phase**k * math.comb(n, k) * (sign / 2) ** n for k in tuple(range(n + 1))]
        orders = np.asarray(v) - n
        return sum([float(w) * sp(function, orders + 2 * k, z) for k, w in enumerate(weights)])


def _spherical(name: str, parity: int) -> None:
    """`parity` is that of the function of order zero, or 0 if it has none."""

    @implements(f"scipy.special.spherical_{name}")
    def apply(n: Any, z: Any, derivative: bool = False) -> Any:
        n, z = np.asarray(n).astype(int), np.asarray(z)
        function = f"_spherical_{name}" + ("_d" if derivative else "")
        y = sp(function, n, np.where(z < 0, -z, z))
        if not parity:  # DLMF 10.47.17
            other = math.pi * sp(function.replace("kn", "in"), n, -z)
            mirrored = (1 if derivative else -1) * (other + np.where(n % 2, -y, y))
            return np.where(z < 0, mirrored, y).astype(y.dtype)[()]
        is_flipped = (n % 2 == 0) == ((parity < 0) != bool(derivative))
        return np.where((z < 0) & is_flipped, -y, y).astype(float)[()]


_bessel_derivative("jvp", "jv", -1, 1)
_bessel_derivative("yvp", "yv", -1, 1)
_bessel_derivative("ivp", "iv", 1, 1)
_bessel_derivative("kvp", "kv", 1, -1)
for _name, _parity in {"jn": 1, "yn": -1, "in": 1, "kn": 0}.items():
    _spherical(_name, _parity)


@intrinsic
def _analytic(name: str, given: Any, x: Any, y: Any, *options: Any) -> Any:
    """A function of `x + iy`, in the precision that SciPy chooses for the `given` dtype."""
    parts = {"wofz": FADDEEVA, "_lambertw": LAMBERT}[name]
    values = [to_value(x), to_value(y), *map(to_value, options)]
    kinds = given, *(option.dtype for option in values[2:]), None
    dtype = np.finfo(parts[0].ufunc.resolve_dtypes(kinds)[-1]).dtype
    values = [cast(v, FLOAT) if k < 2 or v.is_float else v for k, v in enumerate(values)]
    return paired(*(wrap(cast(part(*broadcast_together(*values)), dtype)) for part in parts))


@implements("scipy.special.wofz")
def wofz(x: Any, /) -> Any:
    return _analytic("wofz", np.asarray(x).dtype, np.real(x), np.imag(x))


@implements("scipy.special.lambertw")
def lambertw(z: Any, k: Any = 0, tol: Any = 1e-8) -> Any:
    z, k = np.asarray(z), np.asarray(k).astype(int)
    return _analytic("_lambertw", z.dtype, z.real, z.imag, k, tol)


form("scipy.special.wofz scipy.special.lambertw")(as_written)
