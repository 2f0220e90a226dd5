"""The cost model follows the processor, and the minimum cut is minimal."""

import itertools

import numpy as np
import pytest
from helpers.support import assert_same

import ad
import codegen
from ad.driver.backends import optimised
from ad.ir import FLOAT, Value
from ad.transforms import cost
from ad.transforms.mincut import Network
from codegen.llvm.target import Target


def recurrence(w, x):
    h = np.zeros((64, 128))
    for row in x:
        h = np.tanh(w @ h + row[:, None])
    return h.sum()


@pytest.mark.parametrize("features, width", [("", 16), ("+avx", 32), ("+avx512f,+avx512vl", 64)])
def test_costs_use_the_width_of_the_target(features, width, rng, monkeypatch):
    monkeypatch.setattr(codegen, "host_target", lambda: Target.describe("x86_64", features))
    assert cost.vectors(Value(FLOAT, (64,))) == 512 / width
    f, args = ad.jit(recurrence), (rng.normal(size=(64, 64)) / 8, rng.normal(size=(9, 64)))
    f.backend = optimised
    assert_same(f(*args), recurrence(*args))


@pytest.mark.parametrize("seed", range(20))
def test_the_cut_is_the_smallest_of_the_cheapest(seed):
    rng, nodes = np.random.default_rng(seed), range(7)
    supply = rng.integers(0, 5, 7)
    edges = {pair: rng.integers(1, 5) for pair in itertools.combinations(nodes, 2)}
    edges = {pair: capacity for pair, capacity in edges.items() if rng.random() < 0.5}
    network = Network()
    network.supply.update(enumerate(supply))
    for pair, capacity in edges.items():
        network.connect(*pair, capacity)

    def price(side):
        crossing = sum(c for (tail, head), c in edges.items() if head in side and tail not in side)
        return crossing + supply[list(side)].sum(), len(side)

    sides = [{6, *rest} for k in nodes for rest in itertools.combinations(range(6), k)]
    assert network.sink_side([6]) == min(sides, key=price)
