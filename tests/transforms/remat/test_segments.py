"""Loops reversed in segments agree with fully taped ones, at any budget."""

import itertools
import re

import numpy as np
import pytest
from helpers.derivatives import check_derivatives, floats, run, staged, vjp
from helpers.ir_programs import PROGRAMS, head, put

from ad.errors import Recompile, TraceError
from ad.ir import FLOAT, FOREVER, INT, Step, Type, cond, evaluate, loop, state
from ad.ir.evaluator import Evaluator
from ad.ops.effects import host, ordered_host
from ad.ops.elementwise import cast, sin, tanh
from ad.ops.indexing import row, zeros
from ad.ops.reduction import reduce_sum
from ad.transforms.autodiff.notes import taking_notes
from ad.transforms.remat.binomial import extra_steps
from ad.transforms.remat.budget import BOUNDED

X, A = np.random.default_rng(3).normal(size=40), np.float64(0.7)


@pytest.fixture(autouse=True)
def bounded(monkeypatch):
    monkeypatch.setattr(state, "modes", frozenset({BOUNDED}))


def gradients(program, arrays, memory):
    weights = [np.cos(y) for y in run(floats(program), arrays)]
    return run(vjp(program, len(arrays), memory), arrays + weights)


def minimum_budget(program, arrays):
    """Follow the errors' advice until it is enough."""
    memory = 1
    for _ in range(8):
        try:
            gradients(program, arrays, memory)
            return memory
        except TraceError as error:
            memory = int(re.search(r"minimum of (\d+) bytes", str(error))[1])
    raise AssertionError("the stated minimum is never enough")


def assert_agrees(program, arrays, memory):
    pairs = zip(gradients(program, arrays, memory), gradients(program, arrays, None), strict=True)
    for got, want in pairs:
        np.testing.assert_allclose(got, want, rtol=1e-11, atol=1e-13)


@pytest.mark.parametrize("program", PROGRAMS)
def test_every_kind_of_loop_from_its_minimum_budget_up(program):
    least = minimum_budget(program, [X, A])
    for memory in (least, least + 8, 2 * least, 5 * least):
        assert_agrees(program, [X, A], memory)


@pytest.mark.parametrize("program", PROGRAMS)
def test_second_derivatives_pass_through_segments(program):
    memory = minimum_budget(program, [X, A])
    weights = [np.cos(y) for y in run(floats(program), [X, A])]
    check_derivatives(vjp(program, 2, memory), [X, A, *weights], order=1)


def chain(trips, kind):
    def program(x, a):
        count = cast(a * 0 + trips, INT) if kind == "run time" else trips

        def body(i, y):
            return Step([sin(y * a) + row(x, i % 40)], [reduce_sum(y)] * (kind != "until"))

        def until(i, y):
            return body(i, y)._replace(go_on=i + 1 < trips)

        if kind == "until":
            return loop(FOREVER if trips else 0, [head(x, 4)], until).finals
        op = loop(count, [head(x, 4)], body, reverse=kind == "down")
        return op.finals + op.stacks

    return program


@pytest.mark.parametrize("kind", ["constant", "run time", "until", "down"])
def test_random_budgets_and_trip_counts(kind, rng):
    for trips in (0, 1, 2, 3, 5, 13, 31, 97, *rng.integers(4, 80, 6)):
        assert_agrees(chain(int(trips), kind), [X, A], int(72 * 2 ** rng.uniform(0, 6)))


@pytest.mark.parametrize("kind", ["constant", "until"])
@pytest.mark.parametrize(("trips", "memory"), [(60, 160), (150, 240), (300, 600), (300, 2400)])
def test_recomputation_is_near_the_binomial_optimum(kind, trips, memory, monkeypatch):
    steps, held, evaluate_op = itertools.count(), [], Evaluator.op

    def iota_p(self, op):
        evaluate_op(self, op)
        if op.prim is sin:
            next(steps)
        if op.prim.name == "resize" and op.result.ndim == 2:
            held.append(len(self[op.result]))

    weights = run(chain(trips, kind), [X, A])
    with taking_notes() as notes:
        block = staged(vjp(chain(trips, kind), 2, memory), [X, A, *weights])
    monkeypatch.setattr(Evaluator, "op", iota_p)
    evaluate(block, X, A, *weights)
    assert notes[0].segments and max(held) * 40 <= memory
    assert next(steps) - trips <= 1.5 * extra_steps(trips, max(held))


def test_a_long_inner_loop_gets_segments_of_its_own():
    def program(x, a):
        def outer(i, s):
            return Step(loop(60, [s], lambda j, t: Step([tanh(t * a + row(x, i))])).finals)

        return loop(3, [a], outer).finals

    with taking_notes() as notes:
        assert_agrees(program, [X, A], 300)
    assert [note.segments.budget.share for note in notes] == [300, 150]


def test_loops_share_the_budget_and_small_ones_keep_their_tapes():
    def program(x, a):
        for trips in (100, 2, 100):
            a = loop(trips, [a], lambda i, s: Step([sin(s) + row(x, i % 40)])).finals[0]
        return a

    with taking_notes() as notes:
        assert_agrees(program, [X, A], 416)
    assert [note.segments and note.segments.budget.share for note in notes] == [200, None, 200]


def test_an_array_that_is_only_written_is_not_in_the_snapshots():
    def program(x, a):
        def body(i, s, out):
            return Step([sin(s * a), put(out, i, s)])

        return loop(40, [a, zeros([40], FLOAT)], body).finals

    assert minimum_budget(program, [X, A]) < X.nbytes / 4


def test_calls_to_python_happen_once_at_any_depth():
    calls = []

    def draw(size):
        calls.append(size)
        return np.cos(np.arange(size) + len(calls))

    def noise(size):
        return reduce_sum(host(draw, [size], [Type(FLOAT, (None,))], ordered_host)[0])

    def program(x, a):
        def outer(i, s):
            def inner(j, t):
                return Step(cond(t > 0, lambda: [sin(t * noise(j + 1))], lambda: [t * t + a]))

            return Step(loop(i % 4, [sin(s * noise(i % 3) + row(x, i))], inner).finals)

        return loop(23, [a], outer).finals

    outcomes = []
    for memory in (None, 200, 900):
        calls.clear()
        outcomes.append((run(vjp(program, 2, memory), [X, A, A]), list(calls)))
    for grads, made in outcomes[1:]:
        assert made == outcomes[0][1]
        np.testing.assert_allclose(np.hstack(grads), np.hstack(outcomes[0][0]), rtol=1e-12)


@pytest.mark.parametrize("kind", ["run time", "until"])
def test_a_plain_tape_asks_to_be_recompiled_only_once_it_is_too_large(kind, monkeypatch):
    monkeypatch.setattr(state, "modes", frozenset())
    assert_agrees(chain(10, kind), [X, A], 400)
    with pytest.raises(Recompile):
        gradients(chain(20, kind), [X, A], 400)
