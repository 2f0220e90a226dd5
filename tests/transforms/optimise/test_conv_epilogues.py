import numpy as np
import pytest

from ad.ir import (
    FLOAT,
    Block,
    Step,
    Type,
    building,
    constant,
    eliminate_dead_code,
    evaluate,
    loop,
    parameter,
    verify,
)
from ad.ops.convolution import convolve
from ad.ops.elementwise import maximum, select
from ad.ops.indexing import spread
from ad.ops.pooling import max_pool, pool_place
from ad.ops.reduction import reduce_sum
from ad.transforms.optimise.conv_epilogues import fuse_epilogues

STEPS = {"stride": (1,), "padding": (1,), "dilation": (1,)}


def fused(tail, rng):
    """The ops left of `tail(convolution, bias)`, once it is checked to mean the same."""
    arrays = [rng.normal(size=shape) for shape in ((3, 2, 6), (6, 2, 3), (6,))]
    arrays[0][0, 0, 0] = np.nan
    with building(Block()) as before:
        x, w, b = (parameter(Type(FLOAT, array.shape)) for array in arrays)
        before.results = tail(convolve(x, w, 6, groups=1, **STEPS), b)
    after = verify(eliminate_dead_code(fuse_epilogues(before)))
    for found, wanted in zip(evaluate(after, *arrays), evaluate(before, *arrays), strict=True):
        np.testing.assert_allclose(found, wanted, atol=1e-12)
    return [op.prim.name + " rectify" * op.attrs.get("rectify", False) for op in after.ops]


def along(axis, y, b):
    return y + spread(b, [k for k in range(3) if k != axis], y.shape)


@pytest.mark.parametrize(
    "tail, expected",
    [
        (lambda y, b: [along(1, y, b)], ["convolve"]),
        (lambda y, b: [maximum(y, 0)], ["convolve rectify"]),
        (lambda y, b: [select((z := along(1, y, b)) <= 0, 0, z)], ["convolve rectify"]),
        (lambda y, b: [maximum(z := along(1, y, b), 0), z], ["convolve", "maximum"]),
        (lambda y, b: [maximum(y, 0), y < 0], ["convolve", "maximum", "less"]),
        (lambda y, b: [along(2, y, b)], ["convolve", "read", "add"]),
        (lambda y, b: [along(1, y, b), y], ["convolve", "read", "add"]),
    ],
)
def test_what_is_fused(tail, expected, rng):
    assert fused(tail, rng) == expected


def test_a_pooled_gradient_is_masked_and_summed_while_small(rng):
    def tail(y, b):
        maxima, winners = max_pool(select(y <= 0, 0, y), 6, size=(3,), **STEPS)
        gradient = select(y <= 0, 0, pool_place(maxima + 1, winners, 6, size=(3,), **STEPS))
        return [reduce_sum(gradient, (0, 2))]

    assert fused(tail, rng) == [
        "convolve rectify",
        "max_pool",
        "add",
        "less_equal",
        "select",
        "reduce",
    ]


def test_another_programs_loop_does_not_prevent_fusion(rng):
    six = constant(6)
    with building(Block()):
        loop(parameter(Type(six.dtype)), [six], lambda index, total: Step([total + index]))
    assert fused(lambda y, b: [along(1, y, b)], rng) == ["convolve"]
