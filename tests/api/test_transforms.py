"""jvp, vjp, jacobian, hessian, hvp and vmap, alone and nested."""

import dataclasses

import numpy as np
import pytest
from helpers.support import assert_same

import ad
from ad.driver import immediate


def differences(f, x, step=1e-6):
    units = np.eye(x.size).reshape(-1, *x.shape)
    columns = [(f(x + step * u) - f(x - step * u)) / (2 * step) for u in units]
    return np.stack(columns, -1).reshape(np.shape(columns[0]) + x.shape)


def recurrence(x):
    level, total = x[0], 0.0
    for t in range(30):
        level = np.tanh(x[1] * level + x[2] * np.sin(t))
        if level > 0.1:
            total += level * level
    return total


def stencil(x):
    u = np.zeros(6)
    u[:3] = x
    for _ in range(9):
        u[1:-1] += 0.2 * np.sin(u[2:] - u[:-2])
    return np.sum(u**3)


def until_small(x):
    y, total = x * x + 1.0, 0.0
    while np.sum(y) > 0.1:
        y = 0.6 * y
        total += np.prod(y)
    return total


def triangle(x):
    parts = [np.sum(x[: i + 1] ** 2) * x[i] for i in range(len(x))]
    return np.sum(np.array(parts) ** 2)


def checkpointed(x):
    return ad.checkpoint(stencil)(np.sin(x)) ** 2


PROGRAMS = [recurrence, stencil, until_small, triangle, checkpointed]
X = np.array([0.3, 0.8, -0.5])


@pytest.mark.parametrize("f", PROGRAMS)
def test_modes_agree_to_second_order(f, rng):
    v, gradient = rng.normal(size=3), ad.grad(f)
    assert_same(ad.jvp(f, (X,), (v,)), (f(X), gradient(X) @ v))
    hessian = differences(gradient, X)
    assert_same(ad.hessian(f)(X), hessian, 1e-5)
    assert_same(ad.hvp(f)(X, v), hessian @ v, 1e-5)
    assert_same(ad.grad(lambda x: gradient(x) @ v)(X), hessian @ v, 1e-5)
    assert_same(ad.grad(lambda x: ad.jvp(f, (x,), (v,))[1])(X), hessian @ v, 1e-5)


def test_compiled_hessian_and_pullback(compiled):
    assert_same(ad.hessian(stencil)(X), differences(ad.grad(stencil), X), 1e-5)
    assert_same(ad.vjp(stencil, X)[1](1.0), (ad.grad(stencil)(X),))


@pytest.mark.parametrize(("inputs", "outputs"), [(2, 9), (9, 2), (18, 18), (18, 50), (0, 3)])
def test_jacobian_runs_the_function_once_in_every_mode(inputs, outputs, rng):
    weights, calls = rng.normal(size=(outputs, 2 * inputs)) / 3, np.zeros(1)

    def f(x):
        calls[0] += 1
        y = np.ones(outputs)
        for _ in range(7):
            y = np.sin(y + weights @ x.reshape(-1))
        return y.reshape(1, -1)

    x = rng.normal(size=(inputs, 2))
    got = ad.jacobian(f)(x)
    assert calls[0] == 1 and got.shape == (1, outputs, inputs, 2)
    if inputs:
        assert_same(got, differences(f, x), 1e-5)


def test_jacobian_draws_once():
    generator = np.random.default_rng(1)
    got = ad.jacobian(lambda x: x * generator.normal())(np.ones(20))
    assert_same(got, np.random.default_rng(1).normal() * np.eye(20))


def test_jacobian_and_hessian_of_containers():
    def f(p, scale):
        return {"y": p["a"] * p["b"] * scale, "s": np.sum(p["a"])}, "note"

    a = np.array([1.0, 2.0], "f4")
    got, aux = ad.jacobian(f, (0, 1), has_aux=True)({"a": a, "b": 3.0}, 2.0)
    assert aux == "note"
    assert_same(
        got["y"],
        ({"a": 6 * np.eye(2, dtype="f4"), "b": 2 * a.astype(float)}, [3.0, 6.0] * np.ones(2)),
    )
    assert_same(got["s"], ({"a": np.ones(2, "f4"), "b": 0.0}, 0.0))
    assert ad.hessian(lambda x, y: x * x * y, (0, 1))(3.0, 5.0) == ((10, 6), (6, 0))


def test_jacobian_at_any_length():
    jacobian = ad.jacobian(lambda x: x * np.sum(x))
    for n in range(2, 7):
        x = np.arange(n) + 1.0
        assert_same(jacobian(x), x[:, None] + np.sum(x) * np.eye(n))
    assert jacobian.compilations == 3


def test_long_lists_in_jacobians_and_vmap():
    powers = np.arange(30)
    rows = ad.jacobian(lambda x: [x[0] * t for t in range(30)])(X)
    assert_same(rows, powers[:, None] * np.array([1.0, 0, 0]))
    assert ad.jacobian(lambda x, y: [x * t + y for t in range(30)], (0, 1))(1.0, 1.0)[7] == (7, 1)
    assert_same(ad.vmap(lambda x: [x * t for t in range(30)])(X), [X * t for t in powers])
    columns = ad.jacobian(lambda xs: np.array([xs[0], sum(xs)]))
    for n in (2, 3, 4, 20):
        assert_same(columns([1.0] * n), [np.ones(2)] + [np.array([0.0, 1.0])] * (n - 1))


def test_derivatives_of_recomputed_loops(compiled):
    def f(x):
        u = x.copy()
        for _ in range(2000):
            u += 0.001 * np.sin(u[::-1] * x)
        return u @ u

    x = np.linspace(0, 1, 20)
    assert_same(ad.hvp(f, memory="40KB")(x, x), ad.hessian(f, memory="40KB")(x) @ x)
    assert_same(ad.vjp(f, x, memory="40KB")[1](1.0), (ad.grad(f)(x),))


def test_inner_and_outer_derivatives_are_not_confused():
    assert ad.grad(lambda x: x * ad.grad(lambda y: x + y)(x))(1.0) == 1.0
    assert ad.grad(lambda x: x * ad.jvp(lambda y: x * y, (x,), (1.0,))[1])(3.0) == 6.0
    assert ad.jvp(lambda x: x * ad.vjp(lambda y: x + y, x)[1](1.0)[0], (3.0,), (1.0,))[1] == 1.0
    assert ad.jacobian(ad.hessian(lambda x: x**4))(2.0) == 48.0


def test_tangents_are_matched_by_key_and_checked():
    @dataclasses.dataclass
    class Point:
        x: float
        name: str

    def f(p, point):
        return p["a"] * 10 + p["b"] + 100 * point.x

    primals = {"a": 1.0, "b": np.ones(2)}, Point(1.0, "p")
    assert_same(ad.jvp(f, primals, ({"b": np.ones(2), "a": 2.0}, None))[1], np.full(2, 21.0))
    assert_same(ad.jvp(f, primals, (None, Point(1.0, "")))[1], np.full(2, 100.0))
    with pytest.raises(ValueError, match="tangent has length 3, not 2"):
        ad.jvp(f, primals, ({"a": 1.0, "b": np.ones(3)}, None))
    with pytest.raises(TypeError, match="every key"):
        ad.jvp(f, primals, ({"a": 1.0}, None))
    with pytest.raises(TypeError, match="tuples"):
        ad.jvp(np.sin, X, X)


def test_repeated_calls_with_fresh_closures_compile_once(monkeypatch):
    traces = []
    compile = immediate.Compiled.compile
    monkeypatch.setattr(immediate.Compiled, "compile", lambda *a: traces.append(1) or compile(*a))
    for scale in (1.0, 2.0, 3.0):
        f = lambda x, scale=np.float64(scale): scale * np.sum(x * x)  # noqa: B008, E731
        assert_same(ad.jvp(ad.grad(f), (X,), (X,))[1], 2 * scale * X)
        assert_same(ad.vjp(f, X)[1](1.0), (2 * scale * X,))
    assert len(traces) == 3


def test_a_pullback_keeps_the_values_of_its_own_call():
    calls, w = np.zeros(1), np.array([1.0, 2.0, 3.0])

    def f(x):
        calls[0] += 1
        return {"y": np.exp(x * w), "n": 3}, x[0]

    x = X.copy()
    value, pullback, aux = ad.vjp(f, x, has_aux=True)
    want = w * np.exp(X * w)
    x[:], w[:], value["y"][:] = 0, 0, 0
    for scale in (1.0, 2.0):
        assert_same(pullback({"y": np.full(3, scale), "n": None}), (scale * want,))
    assert_same(ad.jacobian(lambda g: pullback({"y": g})[0])(X), np.diag(want))
    assert calls[0] == 1 and aux == X[0]


def test_a_pullback_at_any_length():
    for n in range(2, 7):
        x = np.linspace(0.1, 1, n)
        assert_same(ad.vjp(triangle, x)[1](1.0)[0], differences(triangle, x), 1e-5)
        assert_same(ad.vjp(np.sin, x)[1](x)[0], x * np.cos(x))


def test_stop_gradient():
    def f(x):
        return np.sum(x * ad.stop_gradient({"x": x, "n": 2})["x"])

    assert f(X) == X @ X
    assert_same(ad.grad(f)(X), X)
    assert_same(ad.hessian(f)(X), np.zeros((3, 3)))


def test_vmap_axes(rng):
    a, b = rng.normal(size=(3, 5)), rng.normal(size=(5, 3))

    def f(pair, scale, shift=0.0):
        return {"product": pair["a"] * pair["b"] * scale + shift, "dot": pair["a"] @ pair["b"]}

    mapped = ad.vmap(f, ({"a": -1, "b": 0}, None), {"product": 1, "dot": 0})
    want = {"product": 2 * a * b.T + 1, "dot": np.sum(a.T * b, axis=1)}
    assert_same(mapped({"a": a, "b": b}, 2.0, shift=1.0), want)
    assert_same(ad.vmap(ad.vmap(lambda x: max(x, 0.0)))(a), np.maximum(a, 0))
    assert ad.vmap(np.sin)(np.zeros((0, 2))).shape == (0, 2)


@pytest.mark.parametrize("f", [recurrence, until_small])
def test_vmap_commutes_with_grad(f, rng):
    xs = rng.normal(size=(4, 3))
    want = np.array(list(map(ad.grad(f), xs)))
    assert_same(ad.vmap(ad.grad(f))(xs), want)
    assert_same(ad.grad(lambda xs: np.sum(ad.vmap(f)(xs)))(xs), want)


def test_vmap_writes_to_its_slices_and_nothing_else():
    total = np.zeros(1)

    def doubled(x):
        x *= 2
        return x[0]

    def counted(x):
        total[0] += x

    xs = np.ones((2, 3))
    assert_same(ad.vmap(doubled, 1)(xs), np.full(3, 2.0))
    assert_same(xs, np.full((2, 3), 2.0))
    with pytest.raises(ad.TraceError, match="did not create"):
        ad.vmap(counted)(X)


def test_vmap_refusals():
    with pytest.raises(ValueError, match="one length"):
        ad.vmap(np.add)(np.ones(2), np.ones(3))
    with pytest.raises(ValueError, match="None in `in_axes`"):
        ad.vmap(np.add)(np.ones(2), 1.0)
    with pytest.raises(ValueError, match="do not match"):
        ad.vmap(np.add, (0,))(X, X)
    with pytest.raises(ad.TraceError, match="depends on the item"):
        ad.vmap(lambda n: np.ones(n))(np.arange(3))
