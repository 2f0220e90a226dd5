"""One harness for every primitive: declaring samples enrols an op."""

import numpy as np
import pytest
from derivatives import check_derivatives

import ad.ops  # noqa: F401
from ad.ir import PRIMITIVES, Primitive
from ad.ops.effects import ordered_host, pure_host, stop_gradient
from ad.ops.elementwise import Elementwise


def samples(prim):
    return list(prim.samples(np.random.default_rng(1)))


def has_rule(prim):
    if isinstance(prim, Elementwise):
        return any(prim.rules)
    refusing = prim in (ordered_host, pure_host, stop_gradient)
    return type(prim).jvp is not Primitive.jvp and not refusing


SAMPLED = [prim for prim in PRIMITIVES.values() if samples(prim)]


def test_every_differentiable_primitive_has_samples():
    assert [prim for prim in PRIMITIVES.values() if has_rule(prim) and prim not in SAMPLED] == []


@pytest.mark.parametrize("prim", SAMPLED, ids=str)
def test_first_and_second_derivatives(prim):
    for function, arrays in samples(prim):
        check_derivatives(function, arrays)
