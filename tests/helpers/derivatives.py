"""Checks of derivatives on functions of IR values, by the evaluator."""

import numpy as np

from ad.ir import (
    Block,
    Type,
    building,
    eliminate_dead_code,
    evaluate,
    parameter,
    recording,
    verify,
)
from ad.ops.effects import marker
from ad.transforms.autodiff.forward import push_forward
from ad.transforms.autodiff.reverse import Pullback


def listed(results):
    return list(results) if isinstance(results, list | tuple) else [results]


def staged(function, arrays):
    """The verified IR of `function` on parameters like `arrays`."""
    with building(Block()) as block:
        params = [parameter(Type(np.asarray(x).dtype, np.shape(x))) for x in arrays]
        block.results = listed(function(*params))
    return verify(eliminate_dead_code(verify(block)))


def run(function, arrays):
    return evaluate(staged(function, arrays), *arrays)


def floats(function):
    return lambda *args: [y for y in listed(function(*args)) if y.is_float]


def jvp(function):
    """A function of the arguments and then their tangents."""

    def derivative(*args):
        half = len(args) // 2
        with building(Block()) as block:
            inputs = [marker(x) for x in args[:half]]
            outputs = floats(function)(*inputs)
        return push_forward(block, inputs, [args[half:]], outputs)[0]

    return derivative


def vjp(function, count, memory=None):
    """A function of `count` arguments and then the cotangents of the results."""

    def derivative(*args):
        with recording() as ops:
            inputs = [marker(x) for x in args[:count]]
            outputs = floats(function)(*inputs)
        return Pullback(ops, inputs, outputs, memory)(args[count:])

    return derivative


def _like(arrays, rng):
    return [rng.normal(size=np.shape(x)).astype(x.dtype) for x in arrays]


def _inner(xs, ys):
    return sum(np.sum(x * y) for x, y in zip(xs, ys, strict=True))


def check_derivatives(function, arrays, order=2, memory=None):
    """Forward mode against differences, reverse against forward, then the same of both."""
    rng, step = np.random.default_rng(0), 1e-6
    arrays = [np.asarray(x) for x in arrays]
    primal = staged(floats(function), arrays)
    v, w = _like(arrays, rng), _like(evaluate(primal, *arrays), rng)
    above, below = (
        evaluate(primal, *(x + h * d for x, d in zip(arrays, v))) for h in (step, -step)
    )
    forward, backward = jvp(function), vjp(function, len(arrays), memory)
    tangents = run(forward, arrays + v)
    for tangent, high, low in zip(tangents, above, below, strict=True):
        np.testing.assert_allclose(tangent, (high - low) / (2 * step), rtol=1e-5, atol=1e-6)
    cotangents = run(backward, arrays + w)
    assert [(g.shape, g.dtype) for g in cotangents] == [(x.shape, x.dtype) for x in arrays]
    np.testing.assert_allclose(_inner(cotangents, v), _inner(w, tangents), rtol=1e-9, atol=1e-11)
    if order > 1:
        check_derivatives(forward, arrays + v, order - 1, memory)
        check_derivatives(backward, arrays + w, order - 1, memory)
