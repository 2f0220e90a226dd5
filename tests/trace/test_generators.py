"""Control that leaves a loop from the side: generators that are resumed, and caught raises."""

from itertools import islice

import numpy as np
import pytest
from helpers.support import check

import ad


def smoothed(xs):
    level = xs[0]
    for x in xs:
        yield level
        level += 0.3 * (x - level)


def alternating(x):
    while True:
        x = np.sin(x) + 0.1
        yield x
        if x > 0.7:
            yield -x
        else:
            yield 2 * x


def chained(xs):
    yield xs[3]
    yield from smoothed(xs)


def next_in_a_loop(x):
    levels = smoothed(x)
    return sum(v * next(levels) for v in x)


def next_of_an_endless_generator(x):
    source = alternating(x[0])
    return next(source) * next(source) + sum(v * next(source) for v in x)


def next_past_the_end(x):
    levels = smoothed(x[:7])
    return sum(v * next(levels, 5.0) for v in x)


def header_then_the_rest(x):
    items = chained(x)
    first = next(items)
    return sum(first * v**2 for v in items)


def resumed_after_a_break(x):
    levels, total = smoothed(x), 0.0
    for v in levels:
        total += v
        if abs(total) > 1:
            break
    return total * sum(levels)


def settle(v, steps):
    z = 1.0
    for _ in range(steps):
        last, z = z, np.cos(z * v)
        if abs(z - last) < 1e-3:
            return z
    raise RuntimeError("unsettled")


def raise_after_a_loop(x):
    total = 0.0
    for v in x:
        try:
            total += settle(v, 12)
        except RuntimeError:
            total += v * v
    return total


def raise_in_a_loop(x):
    total = 0.0
    try:
        for v in x:
            total += v * v
            if total > 8.5:
                raise OverflowError(f"{total} is too much")
            total += np.sin(v)
    except OverflowError:
        return -total
    return total


def raises_in_nested_loops(x):
    y = x.copy()
    try:
        for k in range(len(x)):
            while abs(y[k]) < 1:
                y[k] *= 1.5
                if y[k] > 1.45:
                    raise ValueError("high")
            if y[k] < -2.1:
                raise KeyError("low")
    except ValueError:
        y *= 2
    except KeyError:
        y *= 3
    else:
        y *= 4
    return y @ x


def sliced_again_and_again(x):
    def g(a):
        while True:
            a = np.cos(a)
            yield a

    s = g(x[0])
    return sum(sum(islice(s, 3)) * v for v in x)


@pytest.mark.parametrize(
    "f",
    [
        sliced_again_and_again,
        next_in_a_loop,
        next_of_an_endless_generator,
        next_past_the_end,
        header_then_the_rest,
        resumed_after_a_break,
        raise_after_a_loop,
        raise_in_a_loop,
        raises_in_nested_loops,
    ],
)
def test_matches_python(f, rng):
    for x in (rng.normal(size=40), rng.normal(size=40) / 9, np.full(40, -3.0), np.full(40, 1.1)):
        check(f, x)


def test_an_exhausted_generator_raises():
    def f(x):
        levels = smoothed(x[:7])
        return np.sum([next(levels) for _ in x])

    with pytest.raises(StopIteration):
        ad.jit(f)(np.ones(40))
