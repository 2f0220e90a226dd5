"""Loop fission, checked by evaluating a gradient's IR before and after."""

import numpy as np
import pytest
from helpers.compiling import compile_function
from helpers.derivatives import staged, vjp
from helpers.ir_programs import put
from helpers.random_loops import random_loop
from helpers.random_programs import function

from ad.ir import FLOAT, Loop, Step, Type, as_value, cond, constant, evaluate, loop, verify
from ad.ops.effects import checked_index
from ad.ops.elementwise import cast, exp, log, sin, tanh
from ad.ops.indexing import read, reshape, row, transpose, zeros
from ad.ops.window import Window
from ad.transforms import cost
from ad.transforms.optimise.fission import plan
from ad.transforms.optimise.pipeline import optimise
from ad.transforms.optimise.threading import split

ZERO = constant(0.0)


def likelihood(x, w):
    def body(i, v, total):
        r = row(x, i)
        return Step([0.5 * v + r * r * row(row(w, 0), 0) ** 2, total - log(v) + r / v])

    return loop(x.shape[0], [ZERO + 1, ZERO], body).finals


def in_place_map(x, w):
    body = lambda i, y: Step([put(y, i, exp(row(y, i)) * row(row(w, 1), i % 3))])  # noqa: E731
    return loop(x.shape[0], [x], body).finals


def read_before_written(x, w):
    def body(i, s, y):
        s = sin(s + exp(row(y, i)))
        return Step([s, put(y, i, s)], [log(s + 2)])

    op = loop(x.shape[0], [ZERO, x], body, reverse=True)
    return [*op.finals, *op.stacks]


def histogram(x, w):
    def body(i, bins):
        at = checked_index(cast(3 * sin(row(x, i)), np.dtype("i8")), 4)
        return Step([put(bins, at, tanh(row(x, i)), "add")])

    return loop(x.shape[0], [zeros([4], FLOAT)], body).finals


def branching(x, w):
    def body(i, total, count):
        r = row(x, checked_index(count, x.shape[0]))
        (term,) = cond(r > 0, lambda: [log(r)], lambda: [exp(r) * row(row(w, 2), 2)])
        return Step([total + term, count + 1])

    return loop(x.shape[0], [ZERO, as_value(0)], body).finals[:1]


def small_matrices(x, w):
    corner = read(w, Window.along([0, 1], [2, 2]))
    return loop(x.shape[0], [], lambda i: Step([], [tanh(corner * row(x, i)) @ corner])).stacks


def paths(x, w):
    def path(i, total):
        steps = loop(5, [row(x, i)], lambda j, s: Step([sin(s + row(row(w, 0), j))]))
        return Step([total + steps.finals[0]])

    return loop(x.shape[0], [ZERO], path).finals


def cell(x, w):
    def body(i, h):
        drive = reshape(sin(row(w, 0) * row(x, i)), (1, 40)) @ transpose(w, (1, 0))
        column = tanh(w @ transpose(h, (1, 0)) * 0.1)
        return Step([tanh(drive + transpose(column, (1, 0)))], [h])

    return loop(x.shape[0], [zeros([1, 40], FLOAT)], body).stacks


def sum_of_a_recurring_product(x, w):
    def body(i, h, total):
        square = h @ h
        return Step([sin(square * row(x, i) * 0.1), total + square + transpose(h, (1, 0)) @ h])

    return loop(x.shape[0], [w * 0.1, w], body).finals


PROGRAMS = [
    likelihood, in_place_map, read_before_written, histogram, branching, small_matrices, paths,
    cell, sum_of_a_recurring_product,
]  # fmt: skip


def assert_same(found, expected):
    for a, b in zip(found, expected, strict=True):
        np.testing.assert_allclose(a, b, rtol=1e-9, atol=1e-10)


def names_in_innermost_loops(block):
    loops = [op for op in block.walk() if isinstance(op, Loop)]
    inner = [op for op in loops if not any(isinstance(o, Loop) for o in op.body.walk())]
    return {o.prim.name for op in inner for o in op.body.ops if not o.result.shape}


@pytest.mark.parametrize("chunk", [4, 5, 64])
@pytest.mark.parametrize("program", PROGRAMS, ids=lambda program: program.__name__)
def test_gradients_are_unchanged(program, chunk, rng, monkeypatch):
    monkeypatch.setattr(plan.Fission, "chunk", lambda self: chunk)
    args = [rng.normal(size=26), rng.normal(size=(40, 40))]
    args += [rng.normal(size=np.shape(y)) for y in evaluate(staged(program, args), *args)]
    block = staged(vjp(program, 2), args)
    expected = evaluate(block, *args)
    assert_same(evaluate(verify(optimise(block)), *args), expected)


@pytest.mark.parametrize("program", PROGRAMS, ids=lambda program: program.__name__)
def test_any_count_compiles_to_vector_passes(program, rng, monkeypatch):
    monkeypatch.setenv("AD_CANARIES", "1")
    monkeypatch.setattr(plan.Fission, "chunk", lambda self: 16)
    block = function(program, Type(FLOAT, (None,)), (40, 40))
    assert not {"log", "exp", "tanh"} & names_in_innermost_loops(optimise(block))
    compiled = compile_function(block)
    for n in (0, 1, 16, 37):
        args = rng.normal(size=n), rng.normal(size=(40, 40))
        assert_same(compiled(*args), evaluate(block, *args))


def test_a_moved_check_still_raises():
    def program(x):
        body = lambda i, s: Step([s + exp(row(x, checked_index(2 * i, x.shape[0])))])  # noqa: E731
        return loop(50, [ZERO], body).finals

    compiled = compile_function(function(program, Type(FLOAT, (None,))))
    assert compiled(np.zeros(99)) == [50]
    with pytest.raises(IndexError, match="index 60 is out of bounds"):
        compiled(np.zeros(60))


@pytest.mark.parametrize("seed", range(80))
def test_splitting_and_sharing_random_loops(seed, rng, monkeypatch):
    monkeypatch.setattr(plan.Fission, "pays", True)
    monkeypatch.setattr(plan.Fission, "chunk", lambda self: 2 + seed % 3)
    monkeypatch.setattr(cost, "SMALL", 1 if seed % 5 else 16)
    if seed % 4 < 2:
        monkeypatch.setattr(split, "_TASK_WORK", 1e-3)
        monkeypatch.setattr(split, "_LEAST_ROWS", 0)
        monkeypatch.setattr(split, "vectors", lambda x: 0)
    program, args = random_loop(seed)
    block = staged(program, args)
    if seed % 2:
        args += [rng.normal(size=np.shape(y)) for y in evaluate(block, *args)]
        block = staged(vjp(program, 3), args)
    expected = evaluate(block, *args)
    assert_same(evaluate(verify(optimise(block)), *args), expected)
