"""Forward and reverse mode through loops and conds."""

import numpy as np
import pytest
from helpers.derivatives import check_derivatives, run, staged, vjp
from helpers.ir_programs import PROGRAMS, branch_in_loop, in_place, pair_sum, rare_sweep, triangular

from ad.errors import TraceError
from ad.ir import FLOAT, Block, Loop, Step, Type, building, evaluate, loop, recording
from ad.ops.effects import host, marker, stop_gradient
from ad.ops.elementwise import cast, equal, sin
from ad.ops.indexing import iota
from ad.transforms.autodiff.forward import push_forward
from ad.transforms.autodiff.reverse import Pullback

X, A = np.random.default_rng(3).normal(size=40), np.float64(0.7)


@pytest.mark.parametrize("program", PROGRAMS)
def test_first_and_second_derivatives(program):
    check_derivatives(program, [X, A])


@pytest.mark.parametrize("program", [in_place, branch_in_loop, triangular])
def test_element_updates_tape_only_elements(program):
    block = staged(vjp(lambda x, a: program(x, a)[0], 2), [X, A, X])
    loops = [op for op in block.walk() if isinstance(op, Loop)]
    assert not [stack for op in loops for stack in op.stacks if 40 in stack.shape]


def test_what_a_rare_branch_needs_is_taped_only_when_it_is_taken():
    block = staged(vjp(lambda x, a: rare_sweep(x, a)[0], 2), [X, A, np.ones(320)])
    first = next(op for op in block.ops if isinstance(op, Loop))
    block.results = first.results[1:]
    kept = sum(np.size(x) for x in evaluate(block, X, A, np.ones(320)))
    assert kept < 320 * (1 + 2 * 3) + 100  # The carry, and two arrays on three of nine trips.


def test_a_nest_that_only_sums_has_no_tape_and_no_backward_loop():
    loops = [op for op in staged(vjp(pair_sum, 2), [X, A, A]).walk() if isinstance(op, Loop)]
    assert [op.stacks for op in loops] == [[], []]


def test_a_pullback_can_be_called_again_from_a_later_loop():
    def jacobian(x, a):
        with recording() as ops:
            x = marker(x)
            outputs = triangular(x, a)
        pullback = Pullback(ops, [x], outputs)
        rows = loop(40, [], lambda i: Step([], pullback([cast(equal(iota([40]), i), FLOAT)])))
        return rows.stacks[0], pullback([x])[0]

    matrix, product = run(jacobian, [X, A])
    np.testing.assert_allclose(X @ matrix, product)


def test_values_outlive_forward_mode():
    def function(a):
        with building(Block()) as block:
            x = marker(a)
            y = sin(x)
        (first,), (second,) = push_forward(block, [x], [[a], [None]], [y])
        return y, first, second

    np.testing.assert_allclose(run(function, [A]), [np.sin(A), A * np.cos(A), 0])


def test_a_missing_rule_is_an_error_unless_it_is_not_needed():
    def opaque(x):
        return host(np.sin, [x], [Type(FLOAT)])[0]

    with pytest.raises(TraceError, match="no derivative rule"):
        run(vjp(opaque, 1), [A, A])
    assert run(vjp(lambda x: x * opaque(stop_gradient(x)), 1), [A, A]) == [A * np.sin(A)]
