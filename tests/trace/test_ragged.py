"""Lists whose items differ in length."""

import numpy as np
import pytest
from helpers.support import check, check_value, interpreted

import ad

PIECES = [np.arange(k % 5 + 1.0) for k in range(300)]
NESTED = [piece.tolist() for piece in PIECES]


def neighbour_lists(x):
    near = [[j for j in range(len(x)) if j != i and abs(x[i] - x[j]) < 0.3] for i in range(len(x))]
    return sum(x[i] * x[j] for i, others in enumerate(near) for j in others)


def neighbour_arrays(x):
    near = [np.flatnonzero(abs(x - v) < 0.3) for v in x]
    return sum(x[others].sum() ** 2 for others in near)


def buckets(x):
    groups = [[] for _ in range(4)]
    for v in x:
        groups[int(abs(v) * 9) % 4].append(v)
    return sum(np.var(group) * k for k, group in enumerate(groups))


def children(x):
    below = [[] for _ in x]
    for i in range(1, len(x)):
        below[int(abs(x[i]) * 99) % i].append(i)
    total, stack = 0.0, [0]
    while stack:
        node = stack.pop()
        total = 0.9 * total + x[node]
        stack.extend(below[node])
    return total


def lattice(x):
    levels = [x]
    for _ in range(len(x) - 1):
        levels.append(np.sin(levels[-1][1:] + levels[-1][:-1]))
    return np.sum(np.concatenate(levels) ** 2) + levels[7][2]


def records(x):
    found = [(v, x[x > v].reshape(-1, 1) * [1, 2]) for v in x]
    return sum(v * np.sum(larger**2) for v, larger in found)


def equal_after_all(x):
    return np.array([x[np.argsort(abs(x - v)) < 3] for v in x]).std(0).sum()


KEPT = [neighbour_lists, neighbour_arrays, buckets, children, lattice, records, equal_after_all]


@pytest.mark.parametrize("f", KEPT)
def test_the_loop_that_makes_one_is_kept(f, rng):
    check(f, x := rng.normal(size=40))
    compiled = interpreted(ad.jit(f))
    compiled(x)
    assert sum(1 for _ in compiled.versions[0].traced.block.walk()) < 400


def test_compiled(rng):
    check(lattice, rng.normal(size=40), compile=True)


@pytest.mark.parametrize("pieces", [PIECES, NESTED], ids=["arrays", "lists"])
def test_padding_is_not_joined(pieces):
    check_value(lambda x: np.concatenate(pieces) * x, 2.0)
    check_value(lambda x: np.hstack(pieces) * x, 2.0)
    with pytest.raises(ValueError, match="sequence"):
        interpreted(ad.jit(lambda x: np.array(pieces) * x))(2.0)


def test_one_is_returned(rng):
    check_value(lambda x: [x[x > v] for v in x], rng.normal(size=40))


def test_an_item_is_changed_through_another_name(rng):
    def f(x):
        parts = [x[x > v] for v in x]
        for part in parts:
            part *= 2
        return sum(part.sum() for part in parts)

    check(f, rng.normal(size=40))
