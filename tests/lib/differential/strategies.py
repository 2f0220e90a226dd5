"""The values of arguments.

A strategy is a function of a `Draw`, `d`. It makes its choices through `d.pick`, `d.integer` and
`d.chance`, and finds the other arguments in `d[name]` and `d.get(name)`. Hypothesis chooses an
array's dtype, shape and kind of contents, and a seed for its elements.
"""

import cmath
import collections
import functools
import itertools
import math
import operator
import random
from types import FunctionType

import numpy as np
import scipy

#: What the source of an argument may use, besides the package of the function that is called.
NAMESPACE = {"np": np, "inf": math.inf, "nan": math.nan} | {
    module.__name__: module
    for module in (cmath, collections, functools, itertools, math, operator, random, scipy)
}


class Code:
    """An argument given as source text, such as a function. With `passed`, it is made outside."""

    def __init__(self, source, passed=False):
        self.source, self.passed = source, passed


def drawn(d, x):
    """`x`, or if it is a strategy, a value of it."""
    return x(d) if isinstance(x, FunctionType) else x


def one_of(*options):
    """One of these values, or a value of one of these strategies."""
    return lambda d: drawn(d, d.pick(options))


def mostly(usual, *others):
    """`usual` six times out of seven."""
    return lambda d: drawn(d, d.pick(others) if d.chance(1 / 7) else usual)


def integer(low, high):
    return lambda d: d.integer(drawn(d, low), drawn(d, high))


def several(item, low=1, high=3, kind=tuple):
    return lambda d: kind(drawn(d, item) for _ in range(d.integer(drawn(d, low), drawn(d, high))))


flag = one_of(False, True)

_DTYPES = {
    "f": "f8 f8 f8 f8 f8 f8 f4 f4",
    "i": "i8 i8 i1 i4",
    "u": "u1 u8",
    "b": "?",
    "c": "c16 c8",
}
_POINTS = (0.0, -0.0, 1.0, -1.0, 2.0, -2.0, -3.0, 0.5, -0.5, 1.5, 2.5, 0.1, math.pi, math.pi / 2)

ANY = "fiubc"  # Every kind of dtype.

#: Kinds of contents. "wide" spans twelve orders of magnitude, and "tails" all that there are.
FINITE = ("ordinary", "ordinary", "ties", "points")
USUAL = (*FINITE, "nonfinite", "wide")
EXTREME = (*USUAL, "tails", "tails")


def dtype_of(kinds="fiub"):
    """A dtype of one of these kinds, as NumPy's letters name them. Floats are the commonest."""
    return one_of(*(np.dtype(code) for kind in kinds for code in _DTYPES[kind].split()))


def length(d):
    return d.pick((3, 2, 4, 3, 2, 4, 5, 3, 2, 1, 1, 6, 0) if d.chance(0.95) else (9, 18))


def shape_of(rank=(0, 3), least=0):
    """A shape whose rank is `rank`, or in that range, and whose lengths are at least `least`."""
    low, high = (rank, rank) if isinstance(rank, int) else rank
    ranks = [r for r in range(low, high + 1) for _ in range(3 if r in (1, 2) else 1)]
    return lambda d: tuple(max(length(d), least) for _ in range(d.pick(ranks)))


def _floats(rng, shape, dtype, contents):
    x, is_odd = rng.normal(size=shape) * 2, rng.random(shape) < 0.4
    if contents == "ties":
        return rng.integers(-2, 4, shape).astype(float)
    if contents == "points":
        return rng.choice(_POINTS, shape)
    if contents == "nonfinite":
        return np.where(is_odd, rng.choice([np.nan, np.nan, np.inf, -np.inf, 0.0], shape), x)
    if contents == "wide":
        return x * 10 ** rng.uniform(-6, 6, shape)
    if contents == "tails":
        limits = np.finfo(dtype)
        far = 2 ** rng.uniform(limits.minexp - 10, limits.maxexp - 4, shape)
        edges = rng.choice([limits.max, limits.tiny, limits.eps, 1 - limits.epsneg], shape)
        near = rng.choice([20.0, 40.0, 90.0, 170.0, 710.0, 750.0], shape) + x
        return np.sign(x) * np.where(is_odd, far, np.where(rng.random(shape) < 0.3, edges, near))
    return x


def _integers(rng, shape, dtype, contents):
    limits = np.iinfo(dtype)
    small = rng.integers(max(limits.min, -3), 4 if contents == "ties" else 10, shape).astype(dtype)
    if contents == "tails" or (contents == "wide" and dtype.itemsize == 1):
        anywhere = rng.integers(limits.min, limits.max, shape, dtype, endpoint=True)
        edges = rng.choice(np.array([limits.min, limits.max, limits.max // 2 + 1], dtype), shape)
        return np.choose(rng.integers(0, 3, shape), [small, anywhere, edges])
    return small


def elements(d, shape, dtype, contents=USUAL, low=None, high=None):
    """An array. With `low` or `high`, what falls outside is moved inside, or onto the bounds."""
    rng, contents, dtype = d.rng(), d.pick(contents), np.dtype(dtype)
    if dtype.kind == "b":
        return np.asarray(rng.random(shape) < 0.6)
    if dtype.kind in "iu":
        x = _integers(rng, shape, dtype, contents)
    else:
        x = np.array(_floats(rng, shape, dtype, contents), dtype)
        if dtype.kind == "c":
            x.imag = _floats(rng, shape, dtype, contents)
            return x
    if low is not None and high is not None:
        inside = rng.uniform(low, high + (dtype.kind != "f"), shape)
        x = np.where((x < low) | (x > high), inside if dtype.kind == "f" else np.floor(inside), x)
    elif low is not None or high is not None:
        bound, sign = (low, 1) if high is None else (high, -1)
        x = np.where(x < low if high is None else x > high, bound + sign * np.abs(x * 1.0), x)
    return np.array(x).astype(dtype)


def disguised(d, x):
    """`x` in one of the forms in which users give arrays: also lists, numbers and transposes."""
    if x.dtype == np.uint64 and np.any(x >= 2**63):  # As Python's ints, they would not fit int64.
        return x if x.ndim else x[()]
    if not x.ndim:
        return d.pick((x.item(), x[()], x.item(), x[()], x))
    form = d.integer(0, 15)
    return x.tolist() if form == 15 else np.asfortranarray(x) if form == 14 else x


def array(rank=(0, 3), kinds="fiub", *, shape=None, least=0, dtype=None, strict=False, **options):
    """An array, or what may stand for one unless `strict`. `options` are those of `elements`.

    `shape` and `dtype` may be strategies, which then replace `rank` and `kinds`.
    """
    shapes = shape_of(rank, least) if shape is None else shape
    dtypes = dtype_of(kinds) if dtype is None else dtype

    def strategy(d):
        x = elements(d, drawn(d, shapes), drawn(d, dtypes), **options)
        return x if strict else disguised(d, x)

    return strategy


def number(low=None, high=None, kinds="ffi", contents=FINITE):
    """A Python or NumPy scalar."""

    def strategy(d):
        x = elements(d, (), dtype_of(kinds)(d), contents, low, high)
        return x[()] if d.chance(0.25) else x.item()

    return strategy


def shape_like(name=None):
    """The shape of the argument `name`, by default the first."""
    return lambda d: np.shape(d[name] if name else d.first)


def broadcastable(name=None):
    """A shape that broadcasts to that of the argument `name`, by default the first."""

    def strategy(d):
        shape = shape_like(name)(d)
        if d.chance(0.5):
            return shape
        return tuple(1 if d.chance(0.3) else n for n in shape[d.integer(0, len(shape)) :])

    return strategy


def axis(d):
    """An axis of the first argument, and now and then one that it lacks."""
    rank = max(np.ndim(d.first), 1)
    return rank if d.chance(0.02) else d.integer(-rank, rank - 1)


def axes(d):
    """Some of the axes of the first argument, in any order."""
    rank = np.ndim(d.first)
    return tuple(
        int(k) - rank * d.chance(0.3) for k in d.rng().permutation(rank)[d.integer(0, rank) :]
    )


def length_along(d, default=None):
    """The length of the first argument along `axis`, or its size if that is None."""
    shape, at = np.shape(d.first), d.get("axis", default)
    return shape[at] if isinstance(at, int) and -len(shape) <= at < len(shape) else math.prod(shape)


def indices(count, rank=(0, 2), negative=True, **options):
    """Positions among `count` items, and now and then one beyond them."""

    def strategy(d):
        n, kinds = drawn(d, count) + d.chance(0.03), "u" if d.chance(0.1) else "i"
        low = -n if negative and kinds == "i" else 0
        return array(rank, kinds, low=low, high=max(n - 1, low), contents=FINITE, **options)(d)

    return strategy


def index(d):
    """What may go between the brackets after the first argument."""
    shape, parts, common = list(np.shape(d.first)), [], shape_of((1, 2))(d)
    end = mostly(one_of(None, integer(-4, 5)), number(-4, 5, "i"))
    while shape and d.chance(0.8):
        n, kind = shape.pop(0), d.pick(("int", "int", "slice", "slice", "array", "mask", "other"))
        if kind == "slice":
            parts.append(slice(end(d), end(d), d.pick((None, None, 1, 2, -1, -2))))
        elif kind == "mask":
            wide = [shape.pop(0)] if shape and d.chance(0.3) else []
            parts.append(array(kinds="b", shape=(n, *wide))(d))
        elif kind == "other":
            parts.append(d.pick((None, None, ..., True, False)))
            shape = shape[-1:] if parts[-1] is ... else [n, *shape]
        else:
            parts.append(indices(n, shape=() if kind == "int" else common)(d))
    return parts[0] if len(parts) == 1 and d.chance(0.8) else tuple(parts)


def out(d):
    """An array for the result, of its dtype or of another."""

    def like(x):
        own = np.asarray(x).dtype
        dtype = dtype_of("fi")(d) if d.chance(0.15) else own
        return np.full(np.shape(x), 7, dtype) if own.kind in "biufc" and own != "f2" else None

    found = d.result_without("out", "where")
    is_ufunc = any(p.name == "order" for p in d.entry.parameters)
    if isinstance(d.first, (np.generic, int, float, complex)) and not is_ufunc:
        return None  # The methods of a scalar return a copy of `out`.
    return tuple(map(like, found)) if isinstance(found, tuple) else like(found)


def dtype(d):
    """The option `dtype=`, in any spelling."""
    chosen = dtype_of("fi" if d.chance(0.8) else "ubc")(d)
    return d.pick((chosen, chosen.type, chosen.name, type(chosen.type(0).item())))


#: For parameters of these names, unless a family says otherwise.
COMMON = {
    "axis": mostly(axis, None),
    "keepdims": flag,
    "dtype": dtype,
    "out": out,
    "where": array(kinds="b", shape=broadcastable()),
    "casting": one_of("same_kind", "unsafe", "safe", "no"),
    "subok": flag,
    "like": mostly(None, Code("np.empty(0)")),
    "device": one_of(None, "cpu"),
    "check_finite": flag,
}
