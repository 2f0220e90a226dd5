"""Helpers shared by the tests. They use the IR evaluator unless told to compile."""

import copy

import numpy as np

import ad
from ad.driver.backends import evaluator, kernel
from ad.trace.values.trees import leaves, map_leaves


def on(backend, compiled):
    compiled.backend = backend
    return compiled


def interpreted(compiled):
    return on(evaluator, compiled)


def assert_same(got, want, rtol=None):
    """Equal structure, shapes and dtypes, and equal values up to rounding."""
    got, want = leaves(got), leaves(want)
    assert len(got) == len(want)
    for a, b in zip(got, want):
        if b is None or isinstance(b, str):
            assert a == b
            continue
        assert np.shape(a) == np.shape(b), (a, b)
        assert np.asarray(a).dtype == np.asarray(b).dtype, (a, b)
        tolerance = rtol or (2e-5 if np.asarray(b).dtype in ("f4", "c8") else 1e-9)
        np.testing.assert_allclose(a, b, rtol=tolerance, atol=tolerance * 1e-2)


def check_value(f, *args, compile=False):
    """`ad.jit(f)` returns what `f` does, and changes its arguments in the same way."""
    mine, theirs = copy.deepcopy(args), copy.deepcopy(args)
    with np.errstate(all="ignore"):
        want = f(*theirs)
    assert_same(on(kernel if compile else evaluator, ad.jit(f))(*mine), want)
    assert_same(mine, theirs)


def check_gradient(f, x, *rest, compile=False, rtol=1e-6):
    """The gradient of scalar `f` in its first argument agrees with central differences."""
    rng = np.random.default_rng(0)
    gradient = on(kernel if compile else evaluator, ad.grad(f))(*copy.deepcopy((x, *rest)))
    direction = [rng.normal(size=np.shape(leaf) or None) for leaf in leaves(x)]

    def at(step):
        moves = iter(direction)
        return f(map_leaves(lambda leaf, _: leaf + step * next(moves), x), *copy.deepcopy(rest))

    slope = sum(np.sum(g * d) for g, d in zip(leaves(gradient), direction, strict=True))
    np.testing.assert_allclose(slope, (at(1e-6) - at(-1e-6)) / 2e-6, rtol=rtol, atol=1e-7)


def check(f, *args, compile=False):
    check_value(f, *args, compile=compile)
    check_gradient(f, *args, compile=compile)
