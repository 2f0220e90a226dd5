"""One harness for every primitive: declaring samples enrols an op."""

import numpy as np
import pytest
from helpers.compiling import compile_function
from helpers.derivatives import check_derivatives, floats, listed, run, staged, vjp

import ad.ops  # noqa: F401
from ad.ir import PRIMITIVES, Primitive, evaluate
from ad.ops.effects import draw_p, ordered_host, pure_host, raise_p, stop_gradient
from ad.ops.elementwise import Elementwise


def samples(prim):
    return list(prim.samples(np.random.default_rng(1)))


def has_rule(prim):
    if isinstance(prim, Elementwise):
        return any(prim.rules)
    refusing = prim in (ordered_host, pure_host, raise_p, draw_p, stop_gradient)
    return type(prim).jvp is not Primitive.jvp and not refusing


SAMPLED = [prim for prim in PRIMITIVES.values() if samples(prim)]


def test_every_differentiable_primitive_has_samples():
    assert [prim for prim in PRIMITIVES.values() if has_rule(prim) and prim not in SAMPLED] == []


@pytest.mark.parametrize("prim", SAMPLED, ids=str)
def test_first_and_second_derivatives(prim):
    for function, arrays in samples(prim):
        check_derivatives(function, arrays)


@pytest.mark.parametrize("prim", SAMPLED, ids=str)
def test_kernels_agree_with_the_evaluator(prim):
    """All of an op's samples and their gradients make one kernel, to save compilations."""
    cases = []
    for function, arrays in samples(prim):
        weights = [np.cos(y) for y in run(floats(function), arrays)]
        cases += [(function, arrays), (vjp(function, len(arrays)), [*arrays, *weights])]

    def together(*params):
        rest = iter(params)
        return [y for f, arrays in cases for y in listed(f(*(next(rest) for _ in arrays)))]

    args = [x for _, arrays in cases for x in arrays]
    block = staged(together, args)
    for want, got in zip(evaluate(block, *args), compile_function(block)(*args), strict=True):
        np.testing.assert_allclose(got, want, rtol=1e-9, atol=1e-12)
