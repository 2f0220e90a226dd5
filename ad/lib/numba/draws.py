"""`np.random` and `random` as Numba has them, with generators of its own for each thread.

Numba compiles a C routine for each kind of draw, which the kernel calls. A draw with a location or
a scale is a standard one, shifted and scaled, so that those parameters keep their derivatives.
"""

from __future__ import annotations

import ctypes
import functools
import math
import random
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from ad.errors import TraceError
from ad.ir import FLOAT, INT, Type, as_value
from ad.lib.convert import to_shape, to_value
from ad.lib.numba.types import numba, to_numba
from ad.ops.effects import draw_p, host, ordered_host, require
from ad.ops.elementwise import not_equal
from ad.ops.indexing import reshape, stack
from ad.ops.window import elements
from ad.trace.context import current
from ad.trace.registry import intrinsic
from ad.trace.values.tracers import wrap

#: What a routine gives where Numba raises, since an exception cannot leave a C function.
_FAILED = {FLOAT: np.finfo(FLOAT).min, INT: np.iinfo(INT).min}
_ROUTINE = """
def routine(p, count, out):
    try:
        for k in range(count):
            out[k] = draw({arguments})
    except Exception:
        for k in range(count):
            out[k] = failed
"""


@functools.cache
def _routine(draw: Any, dtype: np.dtype, packed: np.dtype, are_ints: tuple[bool, ...]) -> Any:
    """The C function that fills `out` with `draw(*p)`."""
    nb, namespace = numba(), {"draw": draw, "failed": _FAILED[dtype]}
    arguments = (f"int(p[{k}])" if is_int else f"p[{k}]" for k, is_int in enumerate(are_ints))
    exec(_ROUTINE.format(arguments=", ".join(arguments)), namespace)
    parameters, out = (nb.types.CPointer(to_numba(d)) for d in (packed, dtype))
    return nb.cfunc(nb.void(parameters, nb.int64, out))(namespace["routine"])


def _rejected(name: str) -> Exception:
    return ValueError(f"`{name}` was given parameters outside its domain")


@intrinsic
def _draw(function: Any, dtype: np.dtype, size: Any, *parameters: Any, checked: bool = True) -> Any:
    """`function(*parameters)`, or with a `size` an array of such draws."""
    values, shape = [to_value(x) for x in parameters], () if size is None else to_shape(size)
    if any(x.shape for x in values):
        raise TraceError("Numba takes only numbers as a draw's parameters.", "Draw in a loop.")
    are_ints = tuple(not x.is_float for x in values)
    packed = INT if all(are_ints) else FLOAT
    routine, outside = _routine(function, dtype, packed, are_ints), current().outside

    def call(address: int, given: Any, count: int) -> np.ndarray:
        given, out = np.array(given), np.empty(count, dtype)
        prototype = ctypes.CFUNCTYPE(None, ctypes.c_void_p, ctypes.c_int64, ctypes.c_void_p)
        prototype(routine.address)(given.ctypes.data, count, out.ctypes.data)
        return out if shape else out[0]

    call.__name__, count = function.__name__, elements(shape)
    address = outside.lift_constant(routine.address).value
    given = stack([to_value(x, packed) for x in parameters]) if values else as_value(0)
    type_ = Type(dtype, (count,) if shape else ())
    (out,) = host(call, [address, given, as_value(count)], [type_], draw_p)
    if values and checked:
        error = functools.partial(_rejected, function.__name__)
        require(not_equal(out, _FAILED[dtype]), error, key=function)
    return wrap(reshape(out, shape))


@functools.cache
def _jitted(function: Any) -> Any:
    return numba().njit(lambda *args: function(*args))


@intrinsic
def _draw_whole(function: Any, dtype: np.dtype, shape: Any, *args: Any) -> Any:
    """A draw whose parameters or results are vectors, which goes through Python."""

    def call(*data: Any) -> Any:
        return _jitted(function)(*(np.array(x) if np.ndim(x) else x for x in data))

    call.__name__ = function.__name__
    type_ = Type(dtype, to_shape(shape))
    return wrap(host(call, [to_value(x) for x in args], [type_], ordered_host)[0])


_FORMS: dict[Any, Callable[..., Any]] = {}


def _form(*functions: Any) -> Callable[[Any], Any]:
    def register(form: Any) -> Any:
        _FORMS.update(dict.fromkeys(functions, form))
        return form

    return register


def _as_it_is(function: Any, dtype: np.dtype, names: Sequence[str]) -> None:
    @_form(function)
    @intrinsic
    def form(*args: Any, **options: Any) -> Any:
        given = dict(zip((*names, "size"), args)) | options
        parameters = (given[name] for name in names if name in given)
        return _draw(function, dtype, given.get("size"), *parameters)


def _shifted_and_scaled(function: Any) -> None:
    @_form(function)
    def form(loc: Any = 0.0, scale: Any = 1.0, size: Any = None) -> Any:
        return loc + scale * _standard(function, size, 0.0, 1.0)


def _scaled(function: Any) -> None:
    @_form(function)
    def form(scale: Any = 1.0, size: Any = None) -> Any:
        return scale * _standard(function, size, 1.0)


def _standard(function: Any, size: Any, *parameters: float) -> Any:
    return _draw(function, FLOAT, size, *parameters, checked=False)


def _seeding(function: Any) -> None:
    @functools.cache
    def jitted() -> Any:
        return numba().njit(lambda seed: (function(seed), 0)[1])

    @_form(function)
    @intrinsic
    def form(seed: Any) -> None:
        _draw(jitted(), INT, None, seed, checked=False)


def _shuffling(function: Any) -> None:
    def positions(count: int) -> Any:
        found = np.arange(count)
        function(found)
        return found

    jitted = intrinsic(lambda: numba("extending").register_jitable(positions))

    @_form(function)
    def form(x: Any) -> None:
        x[...] = x[_draw_whole(jitted(), INT, len(x), len(x))]


def _rows(function: Any, dtype: np.dtype, size: Any, *args: Any) -> Any:
    width = len(args[-1])
    if size is None:
        return _draw_whole(function, dtype, width, *args)
    count = math.prod(size) if isinstance(size, tuple) else size
    rows = _draw_whole(function, dtype, (count, width), *args, count)
    return rows.reshape((*size, width) if isinstance(size, tuple) else (size, width))


def _register_numpy(module: Any) -> None:
    for dtype, table in ((FLOAT, _NUMPY_FLOATS), (INT, _NUMPY_INTS)):
        for name, *parameters in map(str.split, table.split(";")):
            _as_it_is(getattr(module, name), dtype, parameters)
    for function in (module.normal, module.laplace, module.logistic, module.gumbel):
        _shifted_and_scaled(function)
    _scaled(module.exponential)
    _scaled(module.rayleigh)

    @_form(module.rand)
    def rand(*shape: Any) -> Any:
        return _standard(module.random, shape or None)

    @_form(module.randn)
    def randn(*shape: Any) -> Any:
        return _standard(module.standard_normal, shape or None)

    @_form(module.uniform)
    def uniform(low: Any = 0.0, high: Any = 1.0, size: Any = None) -> Any:
        return low + (high - low) * _standard(module.random, size)

    @_form(module.lognormal)
    def lognormal(mean: Any = 0.0, sigma: Any = 1.0, size: Any = None) -> Any:
        return np.exp(mean + sigma * _standard(module.standard_normal, size))

    @_form(module.gamma)
    def gamma(shape: Any, scale: Any = 1.0, size: Any = None) -> Any:
        return _positive(scale) * _draw(module.standard_gamma, FLOAT, size, shape)

    @_form(module.permutation)
    def permutation(x: Any) -> Any:
        if np.ndim(x):
            return x[permutation(len(x))]
        return _draw_whole(module.permutation, INT, x, x)

    @_form(module.choice)
    def choice(a: Any, size: Any = None, replace: Any = True) -> Any:
        if np.ndim(a):
            return a[choice(len(a), size, replace)]
        if size is None or replace:
            return _draw(module.randint, INT, size, 0, a)
        count = math.prod(size) if isinstance(size, tuple) else size
        return _draw_whole(module.choice, INT, count, a, count, False).reshape(size)

    @_form(module.multinomial)
    def multinomial(n: Any, pvals: Any, size: Any = None) -> Any:
        return _rows(module.multinomial, INT, size, n, pvals)

    @_form(module.dirichlet)
    def dirichlet(alpha: Any, size: Any = None) -> Any:
        return _rows(module.dirichlet, FLOAT, size, alpha)


_NUMPY_FLOATS = """random; random_sample; ranf; sample; standard_normal; standard_exponential;
    standard_cauchy; standard_gamma shape; standard_t df; beta a b; chisquare df; f dfnum dfden;
    pareto a; power a; weibull a; vonmises mu kappa; wald mean scale; triangular left mode right;
    noncentral_chisquare df nonc"""
_NUMPY_INTS = """randint low high; poisson lam; binomial n p; negative_binomial n p; geometric p;
    zipf a; logseries p; hypergeometric ngood nbad nsample"""
_PYTHON_FLOATS = """random; triangular low high mode; betavariate alpha beta; paretovariate alpha;
    vonmisesvariate mu kappa"""
_PYTHON_INTS = "randrange start stop step; randint a b; getrandbits k"


def _positive(scale: Any) -> Any:
    if scale <= 0:
        raise ValueError("the scale of a gamma distribution must be positive")
    return scale


@_form(random.gauss, random.normalvariate)
def _gauss(mu: Any, sigma: Any) -> Any:
    return mu + sigma * _standard(random.gauss, None, 0.0, 1.0)


@_form(random.lognormvariate)
def _lognormvariate(mu: Any, sigma: Any) -> Any:
    return math.exp(_gauss(mu, sigma))


@_form(random.uniform)
def _uniform(a: Any, b: Any) -> Any:
    return a + (b - a) * _standard(random.random, None)


@_form(random.expovariate)
def _expovariate(lambd: Any) -> Any:
    return _standard(random.expovariate, None, 1.0) / lambd


@_form(random.gammavariate)
def _gammavariate(alpha: Any, beta: Any) -> Any:
    return _positive(beta) * _draw(random.gammavariate, FLOAT, None, alpha, 1.0)


@_form(random.weibullvariate)
def _weibullvariate(alpha: Any, beta: Any) -> Any:
    return alpha * _standard(random.expovariate, None, 1.0) ** (1.0 / beta)


@functools.cache
def _forms() -> dict[Any, Callable[..., Any]]:
    _register_numpy(np.random)
    for dtype, table in ((FLOAT, _PYTHON_FLOATS), (INT, _PYTHON_INTS)):
        for name, *parameters in map(str.split, table.split(";")):
            _as_it_is(getattr(random, name), dtype, parameters)
    for module in (np.random, random):
        _seeding(module.seed)
        _shuffling(module.shuffle)
    return _FORMS


def draw_form(function: Any) -> Callable[..., Any] | None:
    """What to trace for a function of `np.random` or `random` in Numba code; else None."""
    owner = getattr(function, "__self__", None)
    is_global = owner is np.random.mtrand._rand or owner is random.random.__self__  # type: ignore[attr-defined]
    form = _forms().get(function)
    if form is None and is_global:
        raise TraceError(
            f"Numba has no `{function.__name__}`.", "Make this draw outside the `@njit` function."
        )
    return form
