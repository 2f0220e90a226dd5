"""Custom rules, callbacks and fixed points."""

import math
import pickle
import zlib

import cloudpickle
import numpy as np
import pytest
import scipy.optimize
from helpers.support import assert_same

import ad

X = np.array([0.3, 0.8, -0.5])
calls = []


def foreign_exp(x):
    calls.append(type(x))
    return np.exp(x) + 0 * zlib.crc32(b"nothing here can be traced")


@ad.custom_jvp
def exp_forward(x):
    return ad.callback(foreign_exp, x, x)


@exp_forward.defjvp
def exp_forward_rule(primals, tangents):
    y = exp_forward(*primals)
    return y, y * tangents[0]


@ad.custom_vjp
def exp_backward(x):
    return ad.callback(foreign_exp, x, x)


exp_backward.defvjp(lambda x: (y := exp_backward(x), y), lambda y, g: (g * y,))


def looped(exp):
    def f(x):
        y = x.copy()
        for t in range(12):
            if y[t % 3] > -0.4:
                y[t % 3] = 0.3 * np.sum(exp(-y * x))
        return y @ y

    return f


@pytest.mark.parametrize("exp", [exp_forward, exp_backward])
@pytest.mark.parametrize(
    "transform",
    [
        ad.jit,
        ad.grad,
        ad.hessian,
        lambda f: lambda x: ad.jvp(f, (x,), (X,)),
        lambda f: ad.grad(lambda x: ad.grad(f)(x)[0]),
        lambda f: ad.grad(ad.checkpoint(f)),
        lambda f: ad.grad(lambda x: ad.hvp(f)(x, x)[0]),
    ],
    ids="jit grad hessian jvp twice checkpoint thrice".split(),
)
def test_rules_hold_at_every_order_and_the_function_runs_once(exp, transform):
    calls.clear()
    looped(exp)(X)
    plain = len(calls)
    assert_same(transform(looped(exp))(X), transform(looped(np.exp))(X))
    assert len(calls) == 2 * plain and set(calls) == {np.ndarray}


@pytest.mark.parametrize("exp", [exp_forward, exp_backward])
def test_compiled_rules(exp, compiled):
    assert_same(
        ad.hessian(lambda x: np.sum(exp(x * x)))(X), np.diag((2 + 4 * X * X) * np.exp(X * X))
    )


def test_the_rule_is_used_and_can_be_replaced():
    clip = ad.custom_vjp(lambda limit, x: x, nondiff_argnums=(0,))
    clip.defvjp(lambda limit, x: (x, None), lambda limit, _, g: (np.clip(g, -limit, limit),))
    gradient = ad.grad(lambda x: np.sum(clip(1.0, x) ** 2))
    assert_same(gradient(X), np.clip(2 * X, -1, 1))
    clip.defvjp(lambda limit, x: (x, None), lambda limit, _, g: (None,))
    assert_same(gradient(X), np.zeros(3))


def test_rules_defined_under_a_trace_with_containers_and_defaults():
    def f(x, scale):
        @ad.custom_jvp(nondiff_argnums=(1,))
        def rounded(p, label, shift=2.0):
            return {"y": np.round(p["x"] * scale) + shift * scale, "label": label}

        @rounded.defjvp
        def straight_through(label, primals, tangents):
            (p, shift), (dp, dshift) = primals, tangents
            return rounded(p, label, shift), {"y": dp["x"] * scale + dshift}

        return np.sum(rounded({"x": x}, label="a")["y"])

    assert_same(ad.value_and_grad(f)(X, 4.0), (f(X, 4.0), np.full(3, 4.0)))
    with pytest.raises(ad.TraceError, match="(?s)closes over.*rounded\\({"):
        ad.grad(f, 1)(X, 4.0)


def test_a_rule_that_computes_value_and_tangent_in_one_loop():
    @ad.custom_jvp
    def power(x):
        return x**20

    @power.defjvp
    def rule(primals, tangents):
        y, dy = 1.0, 0.0
        for _ in range(20):
            y, dy = y * primals[0], dy * primals[0] + y * tangents[0]
        return y, dy

    assert_same(ad.value_and_grad(power)(1.1), (1.1**20, 20 * 1.1**19))
    assert_same(ad.hessian(power)(1.1), 380 * 1.1**18)


def test_rules_work_as_methods_at_any_length_and_see_changes():
    class Layer:
        gain = 2.0

        @ad.custom_vjp(nondiff_argnums=(0,))
        def apply(self, x):
            return x

        apply.defvjp(lambda self, x: (x, ()), lambda self, _, g: (self.gain * g,))

    layer = Layer()
    gradient = ad.grad(lambda x: np.sum(layer.apply(x[1:])))
    for n in range(3, 8):
        layer.gain = float(n)
        assert_same(gradient(np.ones(n)), np.r_[0, np.full(n - 1, layer.gain)])


def test_jacobians_follow_the_direction_of_a_foreign_rule():
    matrix = np.arange(6.0).reshape(3, 2)
    tall = ad.custom_vjp(lambda x: matrix @ x)
    tall.defvjp(lambda x: (tall(x), x), lambda x, g: (ad.callback(np.dot, x, g, matrix),))
    assert_same(ad.jacobian(tall)(np.ones(2)), matrix)
    wide = ad.custom_jvp(lambda x: x @ matrix)
    wide.defjvp(lambda x, d: (y := wide(*x), ad.callback(np.dot, y, d[0], matrix)))
    assert_same(ad.jacobian(wide)(X), matrix.T)


def test_malformed_rules_are_refused():
    f = ad.custom_vjp(lambda x: 2 * x)
    with pytest.raises(ad.TraceError, match="no rule yet"):
        ad.jacobian(f)(X)
    for forward, backward, error, words in [
        (lambda x: x, None, ad.TraceError, "a pair"),
        (lambda x: (x, 0), lambda _, g: g, TypeError, "must be a tuple"),
        (lambda x: (x, 0), lambda _, g: (g, g), TypeError, "1 items, not 2"),
        (lambda x: (x, 0), lambda _, g: (g[1:],), ValueError, "length 2, not 3"),
        (lambda x: (x.__iadd__(1), 0), None, ad.TraceError, "did not create"),
    ]:
        f.defvjp(forward, backward)
        with pytest.raises(error, match=words):
            ad.jacobian(f)(X)


def test_rules_can_be_pickled():
    double = ad.custom_jvp(lambda x: x)
    double.defjvp(lambda x, d: (double(*x), 2 * d[0]))
    assert ad.grad(pickle.loads(cloudpickle.dumps(double)))(1.0) == 2.0


def test_callbacks_run_in_order_on_real_objects(compiled):
    class Log:
        def __init__(self):
            self.entries = []

        def add(self, step, value):
            self.entries.append((step, value))

    def f(x, log):
        for step in range(20):
            x = x + 1
            ad.callback(log.add, None, step, value=x)
        return x

    function = ad.jit(f)
    for log in Log(), Log():
        function(X, log)
        assert_same(log.entries, [(k, X + k + 1) for k in range(20)])


def test_a_callback_sees_earlier_writes_to_its_arguments():
    def f(state):
        state["w"] *= 2
        return ad.callback(lambda s: float(s["w"].sum()), 0.0, state)

    assert ad.jit(f)({"w": np.ones(2)}) == 4.0


def test_a_callback_defined_under_the_trace_sees_current_values():
    def f(a):
        def solve(power=2):
            root = scipy.optimize.brentq(lambda x: x**power - a, 0, 9)
            return {"floor": math.floor(root), "root": root}

        return ad.callback(solve, {"root": 0.0, "floor": 0})

    function = ad.jit(f)
    assert_same(
        [function(9.5), function(2.0)],
        [{"root": 9.5**0.5, "floor": 3}, {"root": 2**0.5, "floor": 1}],
    )
    with pytest.raises(ad.TraceError, match="`solve` has no derivative rule"):
        ad.grad(lambda a: f(a)["root"])(2.0)


def test_a_callback_that_returns_the_wrong_thing(compiled):
    function = ad.jit(lambda x, make: ad.callback(make, x))
    with pytest.raises(ValueError, match="shape"):
        function(X, lambda: np.ones(2))
    with pytest.raises(ValueError, match="real numbers"):
        function(X, lambda: None)
    with pytest.raises(ZeroDivisionError):
        function(X, lambda: 1 / 0)


def test_fixed_point_to_third_order():
    def root(a):
        return ad.fixed_point(lambda x: 0.5 * (x + a / x), 1)

    assert_same(root(2.0), math.sqrt(2))
    assert_same(ad.jvp(root, (4.0,), (1.0,)), (2.0, 0.25))
    assert_same(ad.hessian(root)(4.0), -1 / 32)
    assert_same(ad.grad(ad.grad(ad.grad(root)))(4.0), 3 / 256)


def equilibrium(w, steps=None):
    def step(state, w):
        return {
            "v": np.tanh(0.4 * np.sum(w) * state["v"][::-1] + w),
            "s": 0.5 * state["s"] + state["v"][0],
        }

    state = {"s": 0.0, "v": np.zeros(len(w))}
    if steps is None:
        state = ad.fixed_point(step, state, w, tol=1e-13)
    for _ in range(steps or 0):
        state = step(state, w)
    return 1e-20 * state["s"] * np.sum(state["v"] ** 2)


@pytest.mark.parametrize("transform", [ad.grad, ad.hessian])
def test_fixed_point_agrees_with_differentiating_the_steps(transform, compiled):
    assert_same(1e20 * transform(equilibrium)(X), 1e20 * transform(equilibrium)(X, 80))


def test_fixed_point_needs_no_tape_however_long_it_runs(compiled):
    def f(b):
        return np.sum(ad.fixed_point(lambda x: 0.999 * np.abs(x) + b, b, max_steps=10**6))

    assert_same(ad.grad(f, memory=0)(np.ones(50)), np.full(50, 1000.0), 1e-6)


def test_fixed_point_in_a_loop():
    def f(x):
        for _ in range(9):
            x = ad.fixed_point(lambda y, c: 0.3 * np.cos(y) + c * c, x, x, tol=1e-14)
        return np.sum(x)

    ad.check_grads(f, (0.5 * X,), order=2)


def test_fixed_point_refusals():
    with pytest.raises(RuntimeError, match="did not converge in 50 steps"):
        ad.fixed_point(lambda x: x + 1, 0.0, max_steps=50)
    with pytest.raises(RuntimeError, match="derivative of fixed_point"):
        ad.grad(lambda c: ad.fixed_point(lambda x: 2 * x - c, c, max_steps=50))(1.0)
    with pytest.raises(ValueError, match="length 2, not 3"):
        ad.fixed_point(lambda x: x[1:], X)
    with pytest.raises(ad.TraceError, match="calls back"):
        ad.fixed_point(lambda x: ad.callback(np.cos, x, x), X)
    assert np.isnan(ad.fixed_point(np.log, 0.5))
