"""A helper that is called many times is compiled once, and computes what it would inlined."""

import numpy as np
import pytest
from helpers.support import assert_same, check, interpreted

import ad
from ad.transforms.functions import sharing

X = np.array([0.3, -0.8, 0.5, 1.1])
TABLE = np.linspace(-1, 1, 200).reshape(50, 4)


@pytest.fixture
def eager(monkeypatch):
    """Share from the third call on."""
    monkeypatch.setattr(sharing, "INLINED", 0)
    monkeypatch.setattr(sharing, "INLINED_IN_LOOPS", 0)


def layer(y, x, gain=1.0):
    z = np.exp(-y * y) @ x
    return np.tanh(gain * y + z) / (1 + np.abs(y).max())


def chained(x):
    return layer(layer(layer(layer(x, x), x), x), x).sum()


def other_constants(x):
    return sum(layer(x * k, x, k / 7) @ x for k in (0.5, 1.5, 2.5, 3.5, 4.5))


def in_a_loop(x):
    y = x
    for row in TABLE:
        y = layer(layer(layer(y, row), x), x * row)
    return y @ y


def with_a_branch(x):
    def clipped(y):
        y = np.sin(y * x) + np.cos(y)
        return np.exp(y) / 9 if y.sum() > 3 else y * y - x

    return clipped(clipped(clipped(clipped(clipped(x))))).sum()


def with_state_and_views(x):
    out, seen = np.zeros((50, 4)), []

    def step(k, y):
        hidden = np.tanh(y * x) * np.sin(y) + TABLE[k]
        seen.append(hidden[::-1])
        out[k] = y = np.exp(-hidden * hidden) * x
        return y

    y = x
    for k in (3, 1, 4, 5, 9):
        y = step(k, y)
    return (out * TABLE).sum() + sum(v @ x for v in seen)


def of_a_length_from_data(x):
    y = z = x[x > 0]
    for _ in (1, 2, 3, 4):
        y = layer(y, z)
    return y.sum()


def nested(x):
    def block(y):
        return np.sin(layer(layer(y, x), x)) * np.tanh(y) + np.cos(x * y)

    return block(block(block(block(block(x))))).sum()


PROGRAMS = [chained, other_constants, in_a_loop, with_a_branch, with_state_and_views]


@pytest.mark.parametrize("f", [*PROGRAMS, of_a_length_from_data, nested])
def test_values_and_gradients(f, eager):
    assert "call" in ad.explain(f, X).primal
    check(f, X, compile=f in (with_state_and_views, of_a_length_from_data, nested))


@pytest.mark.parametrize(
    "transform",
    [
        ad.hessian,
        lambda f: ad.jit(lambda x: ad.jvp(f, (x,), (X,))),
        lambda f: ad.grad(lambda x: ad.hvp(f)(x, x)[0]),
        lambda f: ad.jit(lambda x: ad.vmap(ad.grad(f))(np.outer(TABLE[:, 0], x))),
        lambda f: ad.grad(ad.checkpoint(f)),
    ],
    ids="hessian jvp third vmap checkpoint".split(),
)
def test_transforms_agree_with_inlining(transform, request):
    want = interpreted(transform(with_a_branch))(X)
    request.getfixturevalue("eager")
    assert_same(interpreted(transform(with_a_branch))(X), want)


def test_results_of_calls_count_towards_the_budget(eager):
    bounded = interpreted(ad.grad(in_a_loop, memory=2000))
    assert_same(bounded(X), interpreted(ad.grad(in_a_loop))(X))
    assert "segments" in str(ad.explain(bounded, X))


def test_a_singular_point_inside_a_call_is_still_seen(eager):
    def wave(k):
        return np.cos(2 * np.sqrt(k)) * np.exp(k) + np.sin(k) * k

    def f(x):
        return (wave(x + 3) + wave(x + 2) + wave(x + 1) + wave(x)).sum()

    assert np.isnan(interpreted(ad.grad(f))(np.zeros(3))).all()


def test_debug_nans_names_the_line_inside_a_call(eager):
    def step(y):
        y = y + np.sin(y) * np.cos(y) * np.exp(-y * y) / 99
        return np.log(y)

    with pytest.raises(FloatingPointError, match=r"np\.log"):
        ad.debug_nans(lambda x: step(step(step(step(x)))))(np.full(2, 3.0))


def test_a_further_call_adds_a_call_to_each_pass_and_a_sum():
    def adjoint(names):
        def f(x):
            y = x
            for _ in names:
                y = layer(y, x)
            return y.sum()

        return ad.explain(ad.grad(f), X).adjoint

    short, long = (
        adjoint(dict.fromkeys(map(str, range(18)))),
        adjoint(dict.fromkeys(map(str, range(28)))),
    )
    assert long.count("function @") == short.count("function @")
    assert long.count("\n") - short.count("\n") == 3 * 10


def test_a_few_calls_and_calls_in_a_loop_are_inlined():
    assert "call" not in ad.explain(chained, X).primal + ad.explain(in_a_loop, X).primal
