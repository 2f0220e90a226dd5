"""Draws from generators that live outside the function."""

import random
from types import SimpleNamespace

import numpy as np
import pytest
from helpers.support import assert_same, interpreted

import ad


def walk(x, rng):
    for _ in range(20):
        x = x * rng.normal(1, 0.1) if rng.random() < 0.5 else x + rng.integers(3)
    return x


def test_each_call_follows_the_stream_of_the_generator_that_it_is_given():
    compiled = ad.jit(walk)
    for seed in (0, 1):
        mine, theirs = np.random.default_rng(seed), np.random.default_rng(seed)
        assert_same([compiled(1.0, mine) for _ in range(2)], [walk(1.0, theirs) for _ in range(2)])
        assert mine.bit_generator.state == theirs.bit_generator.state
    assert len(compiled.versions) == 1


def test_a_gradient_draws_once_and_passes_through_locations_and_scales():
    def f(theta, draw):
        return np.sum(draw(theta[0], theta[1], 5) ** 2)

    compiled = interpreted(ad.grad(f))
    for seed in (0, 1):
        mine, z = np.random.default_rng(seed), np.random.default_rng(seed).standard_normal(6)
        y = 1 + 2 * z[:5]
        assert_same(compiled(np.array([1.0, 2.0]), mine.normal), 2 * np.array([y.sum(), y @ z[:5]]))
        assert mine.standard_normal() == z[5]


def test_a_shape_parameter_has_no_derivative_and_the_generator_is_left_alone():
    rng = np.random.default_rng(0)
    with pytest.raises(ad.TraceError, match="`standard_gamma` has no derivative"):
        ad.grad(lambda shape: rng.gamma(shape))(2.0)
    assert rng.random() == np.random.default_rng(0).random()


def test_a_generator_made_inside_can_be_kept():
    def start(holder, seed):
        holder.rng = np.random.default_rng(seed)
        return holder.rng.random()

    holder = SimpleNamespace(rng=None)
    first = interpreted(ad.jit(start))(holder, 5)
    assert [first, holder.rng.random()] == np.random.default_rng(5).random(2).tolist()


def test_the_random_module():
    def f(x, seed):
        random.seed(seed)
        items, own = [x[0], x[1], x[2]], random.Random(seed + 1)
        random.shuffle(items)
        numbers = (
            random.random(),
            random.uniform(0, x[0]),
            random.gauss(x[1], 2),
            random.randint(1, 6),
        )
        others = (
            own.expovariate(2),
            own.lognormvariate(0, 1),
            own.betavariate(1, 2),
            own.randrange(9),
        )
        return (
            items,
            numbers,
            others,
            random.choice(x),
            own.sample(items, 2),
            own.choices(x, x, k=3),
        )

    x = np.array([1.0, 2.0, 3.0])
    assert_same(interpreted(ad.jit(f))(x, 3), f(x, 3))


@pytest.mark.parametrize("bits", [np.random.PCG64, np.random.MT19937])
def test_draws_by_the_kernel_and_by_python_interleave(bits):
    def f(x, rng, seed):
        own = np.random.default_rng(seed)
        for k in range(30):
            x += rng.exponential(2, x.shape) * own.normal() + rng.standard_t(3)
            x[0] -= np.sum(own.random((k, 2))) * rng.integers(9)
        return x, rng.normal(size=0)

    compiled = ad.jit(f)
    for kind in (bits, np.random.PCG64, np.random.SFC64):
        mine, theirs = np.random.Generator(kind(0)), np.random.Generator(kind(0))
        assert_same(compiled(np.zeros(3), mine, 4), f(np.zeros(3), theirs, 4))
        assert mine.random() == theirs.random()


def test_recomputing_a_loop_does_not_draw_again():
    def f(theta, rng):
        x = np.ones(500)
        for _ in range(200):
            x = np.sin(theta * x) + rng.normal()
        return np.sum(x)

    rngs = [np.random.default_rng(0) for _ in range(2)]
    assert_same(ad.grad(f, memory="200kB")(0.5, rngs[0]), interpreted(ad.grad(f))(0.5, rngs[1]))
    assert rngs[0].random() == rngs[1].random()
