"""The methods of random generators, NumPy's and Python's.

A draw with a location or a scale is a standard draw, moved and stretched as NumPy does it, so those
parameters keep their derivatives.
"""

from __future__ import annotations

import math
from collections.abc import Callable
from typing import Any

import numpy as np

from ad.ir import FLOAT, INT, Type
from ad.lib.convert import broadcast_shape, fresh, to_dtype, to_shape, to_value
from ad.lib.numpy.random.generators import LEGACY, MODERN, PYTHON, named, on_generator
from ad.lib.numpy.reductions import result
from ad.trace.registry import dispatch, implements, intrinsic
from ad.trace.values.complex import is_complex
from ad.trace.values.layout import layout
from ad.trace.values.tracers import Array, wrap, wrap_size


def method(name: str, *classes: str) -> Callable[[Any], Any]:
    return implements(*(f"{prefix}.{name}" for prefix in classes or (MODERN, LEGACY)))


def _caller(name: str) -> Callable[..., Any]:
    def call(generator: Any, *args: Any, **options: Any) -> Any:
        return getattr(generator, name)(*args, **options)

    call.__name__ = name
    return call


@intrinsic
def draw(rng: Any, name: str, dtype: Any, shape: Any, /, *args: Any, **options: Any) -> Any:
    """The result of a method, of this dtype and shape. A shape of None means a Python number."""
    type_ = Type(to_dtype(dtype), () if shape is None else to_shape(shape))
    (value,) = on_generator(_caller(name), [type_], rng, *args, **options)
    return wrap(value, weak=True) if shape is None else fresh(value)


@intrinsic
def common_size(size: Any, *parameters: Any) -> Any:
    """The `size` of a draw with these parameters, or None if it is one number."""
    shape = broadcast_shape(*(to_value(x).shape for x in parameters))
    if size is None:
        return tuple(map(wrap_size, shape)) or None
    wanted = to_shape(size)
    if len(shape) > len(wanted) or any(n == 1 != m for m, n in zip(shape[::-1], wanted[::-1])):
        raise ValueError("shape mismatch: the parameters cannot be broadcast to the given size")
    return tuple(map(wrap_size, wanted))


def _define(name: str, dtype: Any, *parameters: str) -> None:
    """A method that the host runs as it is."""
    extras = ("dtype", "method", "out") if name == "standard_exponential" else ("dtype", "out")

    @method(name)
    @intrinsic
    def apply(rng: Any, *args: Any, **options: Any) -> Any:
        given = dict(zip((*parameters, "size", *extras), args)) | options
        if (out := given.pop("out", None)) is not None:
            return dispatch(_filled, out, apply, rng, given.pop("size", None), **given)
        size = common_size(given.get("size"), *(given[k] for k in parameters if k in given))
        kind = dtype if size is None else given.get("dtype", dtype)
        if np.dtype(given.get("dtype", FLOAT)) == FLOAT:
            given.pop("dtype", None)
        return draw(rng, name, kind, size, **given | {"size": size})


def _filled(out: Any, sample: Any, rng: Any, size: Any, **options: Any) -> Any:
    if out.dtype != np.dtype(options.get("dtype", FLOAT)):
        raise TypeError("Supplied output array has the wrong type.")
    if size is not None and common_size(size) != out.shape:
        raise ValueError("size must match out.shape when used together")
    out[...] = sample(rng, size=out.shape, **options)
    return out


for _line in """random; random_sample; standard_normal; standard_exponential; standard_cauchy;
    standard_gamma shape; standard_t df; beta a b; chisquare df; f dfnum dfden; pareto a; power a;
    weibull a; vonmises mu kappa; wald mean scale; triangular left mode right;
    noncentral_chisquare df nonc; noncentral_f dfnum dfden nonc""".split(";"):
    _define(_line.split()[0], FLOAT, *_line.split()[1:])
for _line in """poisson lam; binomial n p; negative_binomial n p; geometric p; zipf a; logseries p;
    hypergeometric ngood nbad nsample""".split(";"):
    _define(_line.split()[0], INT, *_line.split()[1:])


def _real(x: Any) -> Any:
    return float(x) if np.ndim(x) == 0 else np.asarray(x, float)


def _scale(x: Any, name: str = "scale") -> Any:
    if np.any(_real(x) < 0):
        raise ValueError(name + " < 0")
    return _real(x)


def _sized(x: Any, size: Any) -> Any:
    """A draw with a `size` is an array, even if that is `()`."""
    return x if size is None else np.asarray(x)


def _with_location(name: str, standard: str) -> None:
    @method(name)
    def apply(rng: Any, loc: Any = 0.0, scale: Any = 1.0, size: Any = None) -> Any:
        size = common_size(size, loc, scale)
        return _sized(
            _real(loc) + _scale(scale) * draw(rng, standard, FLOAT, size, size=size), size
        )


def _with_scale(name: str, standard: str) -> None:
    @method(name)
    def apply(rng: Any, scale: Any = 1.0, size: Any = None) -> Any:
        size = common_size(size, scale)
        return _sized(_scale(scale) * draw(rng, standard, FLOAT, size, size=size), size)


_with_location("normal", "standard_normal")
for _name in ("laplace", "logistic", "gumbel"):
    _with_location(_name, _name)
_with_scale("exponential", "standard_exponential")
_with_scale("rayleigh", "rayleigh")


@method("lognormal")
def lognormal(rng: Any, mean: Any = 0.0, sigma: Any = 1.0, size: Any = None) -> Any:
    logarithm = rng.normal(mean, _scale(sigma, "sigma"), size)
    return math.exp(logarithm) if isinstance(logarithm, float) else np.asarray(np.exp(logarithm))


@method("uniform")
def uniform(rng: Any, low: Any = 0.0, high: Any = 1.0, size: Any = None) -> Any:
    width = _real(high) - _real(low)
    if not np.all(np.isfinite(width)):
        raise OverflowError("Range exceeds valid bounds")
    if isinstance(rng, named(MODERN)):
        _scale(width, "high - low")
    return _sized(_real(low) + width * rng.random(common_size(size, low, high)), size)


@method("gamma")
def gamma(rng: Any, shape: Any, scale: Any = 1.0, size: Any = None) -> Any:
    return _sized(_scale(scale) * rng.standard_gamma(shape, common_size(size, shape, scale)), size)


@method("rand", LEGACY)
def rand(rng: Any, *shape: Any) -> Any:
    return rng.random(shape or None)


@method("randn", LEGACY)
def randn(rng: Any, *shape: Any) -> Any:
    return rng.standard_normal(shape or None)


def _integers(rng: Any, name: str, low: Any, high: Any, size: Any, dtype: Any, *rest: Any) -> Any:
    size = common_size(size, low, 0 if high is None else high)
    if size is None and dtype is not int and dtype is not bool:
        return draw(rng, name, dtype, (), low, high, size, dtype, *rest)[()]
    return draw(rng, name, dtype, size, low, high, size, dtype, *rest)


@method("integers", MODERN)
def integers(
    rng: Any,
    low: Any,
    high: Any = None,
    size: Any = None,
    dtype: Any = np.int64,
    endpoint: bool = False,
) -> Any:
    return _integers(rng, "integers", low, high, size, dtype, endpoint)


@method("randint", LEGACY)
def randint(rng: Any, low: Any, high: Any = None, size: Any = None, dtype: Any = int) -> Any:
    return _integers(rng, "randint", low, high, size, dtype)


def _batch(size: Any) -> Any:
    return () if size is None else common_size(size)


@method("dirichlet")
def dirichlet(rng: Any, alpha: Any, size: Any = None) -> Any:
    return draw(rng, "dirichlet", FLOAT, (*_batch(size), len(alpha)), alpha, size)


@method("multinomial")
def multinomial(rng: Any, n: Any, pvals: Any, size: Any = None) -> Any:
    pvals = np.asarray(pvals)
    shape = _batch(common_size(size, n, pvals[..., 0]))
    return draw(rng, "multinomial", INT, (*shape, pvals.shape[-1]), n, pvals, size)


@method("multivariate_normal", LEGACY)
def legacy_multivariate_normal(
    rng: Any, mean: Any, cov: Any, size: Any = None, check_valid: str = "warn", tol: Any = 1e-8
) -> Any:
    return multivariate_normal(rng, mean, cov, size, check_valid, tol)


@method("multivariate_normal", MODERN)
def multivariate_normal(
    rng: Any,
    mean: Any,
    cov: Any,
    size: Any = None,
    check_valid: str = "warn",
    tol: Any = 1e-8,
    *,
    method: str = "svd",
) -> Any:
    mean, cov = np.asarray(mean, float), np.asarray(cov, float)
    if mean.ndim != 1 or cov.shape != (len(mean), len(mean)):
        raise ValueError("mean must be a vector, and cov a square matrix of its length")
    if method == "cholesky":
        factor = np.linalg.cholesky(cov)
    elif method == "eigh":
        values, vectors = np.linalg.eigh(cov)
        factor = vectors * np.sqrt(np.abs(values))
    else:
        u, values, vt = np.linalg.svd(cov)
        factor = (u if isinstance(rng, named(MODERN)) else vt.T) * np.sqrt(values)
    if check_valid == "raise" and not np.allclose(factor @ factor.T, cov, tol, tol):
        raise ValueError("covariance is not symmetric positive-semidefinite.")
    return mean + rng.standard_normal((*_batch(size), len(mean))) @ factor.T


def _choice(rng: Any, a: Any, size: Any, replace: Any, p: Any, axis: Any, **options: Any) -> Any:
    if np.ndim(a) == 0:
        return draw(rng, "choice", INT, size, a, size, replace, p, **options)
    picked = draw(rng, "choice", INT, size, np.shape(a)[axis], size, replace, p, **options)
    return _sized(np.take(a, picked, axis), size)


@method("choice", MODERN)
def choice(
    rng: Any,
    a: Any,
    size: Any = None,
    replace: bool = True,
    p: Any = None,
    axis: int = 0,
    shuffle: bool = True,
) -> Any:
    return _choice(rng, a, size, replace, p, axis, shuffle=shuffle)


@method("choice", LEGACY)
def legacy_choice(rng: Any, a: Any, size: Any = None, replace: bool = True, p: Any = None) -> Any:
    if np.ndim(a) > 1:
        raise ValueError("a must be 1-dimensional")
    return _choice(rng, a, size, replace, p, 0)


@method("permutation", MODERN)
def permutation(rng: Any, x: Any, axis: int = 0) -> Any:
    if np.ndim(x) == 0:
        return draw(rng, "permutation", INT, x, x)
    return np.take(x, rng.permutation(np.shape(x)[axis]), axis)


method("permutation", LEGACY)(lambda rng, x: permutation(rng, x))


@intrinsic
def _is_fortran(x: Any) -> bool:
    x = x.real if is_complex(x) else x
    return isinstance(x, Array) and len(x.sizes) > 1 and layout(x).flags.fnc


@method("permuted", MODERN)
def permuted(rng: Any, x: Any, *, axis: Any = None, out: Any = None) -> Any:
    places = np.arange(np.size(x)).reshape(np.shape(x))
    if axis is not None:
        return result(np.ravel(x)[draw(rng, "permuted", INT, places.shape, places, axis=axis)], out)
    # A Fortran array is shuffled in the order of its memory.
    order = (places.T if _is_fortran(x if out is None else out) else places).ravel()
    made = np.array(x, order="C").reshape(-1)
    made[order] = made[order[_shuffled_positions(rng, len(order))]]
    return result(made.reshape(places.shape), out)


@intrinsic
def _shuffled_positions(rng: Any, count: Any) -> Any:
    def shuffle(generator: Any, count: int) -> list[int]:
        positions = list(range(count))
        generator.shuffle(positions)
        return positions

    return wrap(on_generator(shuffle, [Type(INT, to_shape(count))], rng, count)[0])


@method("shuffle", MODERN)
def shuffle(rng: Any, x: Any, axis: int = 0) -> None:
    if isinstance(x, np.ndarray):
        if x.size:
            x[...] = np.take(x, _shuffled_positions(rng, x.shape[axis]), axis)
        return
    if axis != 0:
        raise NotImplementedError("Axis argument is only supported on ndarray objects")
    before = list(x)
    for k, position in enumerate(_shuffled_positions(rng, len(x))):
        x[k] = before[position]


method("shuffle", LEGACY, PYTHON)(lambda rng, x: shuffle(rng, x))


@method("seed", LEGACY, PYTHON)
@intrinsic
def seed(rng: Any, *args: Any, **options: Any) -> None:
    on_generator(_caller("seed"), [], rng, *args, **options)


def _global(name: str, spelling: str) -> None:
    """Functions of the legacy generator that are not simply its bound methods."""

    @implements(f"numpy.random.{name}")
    @intrinsic
    def apply(*args: Any, **options: Any) -> Any:
        return dispatch(getattr(named("numpy.random:mtrand")._rand, spelling), *args, **options)


for _name, _spelling in {"seed": "seed", "ranf": "random", "sample": "random"}.items():
    _global(_name, _spelling)


def _python_method(name: str, dtype: Any) -> None:
    method(name, PYTHON)(
        intrinsic(lambda rng, *args, **options: draw(rng, name, dtype, None, *args, **options))
    )


for _name in """random triangular betavariate gammavariate paretovariate vonmisesvariate
    weibullvariate""".split():
    _python_method(_name, FLOAT)
for _name in ("randint", "randrange"):
    _python_method(_name, INT)


def _python_normal(name: str) -> None:
    @method(name, PYTHON)
    def apply(rng: Any, mu: Any = 0.0, sigma: Any = 1.0) -> Any:
        return mu + draw(rng, name, FLOAT, None, 0.0, 1.0) * sigma


_python_normal("gauss")
_python_normal("normalvariate")


@method("uniform", PYTHON)
def python_uniform(rng: Any, a: Any, b: Any) -> Any:
    return a + (b - a) * rng.random()


@method("lognormvariate", PYTHON)
def lognormvariate(rng: Any, mu: Any, sigma: Any) -> Any:
    return math.exp(rng.normalvariate(mu, sigma))


@method("expovariate", PYTHON)
def expovariate(rng: Any, lambd: Any = 1.0) -> Any:
    return -math.log(1.0 - rng.random()) / lambd


@method("choice", PYTHON)
def python_choice(rng: Any, seq: Any) -> Any:
    if len(seq) == 0:
        raise IndexError("Cannot choose from an empty sequence")
    return seq[rng.randrange(len(seq))]


@intrinsic
def _positions(rng: Any, name: str, count: Any, *args: Any, k: Any, **options: Any) -> Any:
    def pick(generator: Any, count: int, *args: Any, **options: Any) -> Any:
        return getattr(generator, name)(range(count), *args, **options)

    return wrap(on_generator(pick, [Type(INT, to_shape(k))], rng, count, *args, k=k, **options)[0])


@method("sample", PYTHON)
def sample(rng: Any, population: Any, k: Any, *, counts: Any = None) -> Any:
    return [population[at] for at in _positions(rng, "sample", len(population), k=k, counts=counts)]


@method("choices", PYTHON)
def choices(rng: Any, population: Any, weights: Any = None, *, k: Any = 1, **options: Any) -> Any:
    return [
        population[at]
        for at in _positions(rng, "choices", len(population), weights, k=k, **options)
    ]
