"""The failures that the design rules out, and the costs that it promises."""

import re

import numpy as np
import pytest
from helpers.support import assert_same, check, check_gradient

import ad


class Layer:
    """A recurrent layer that keeps its state between calls."""

    def __init__(self, weights):
        self.weights = weights
        self.reset()

    def reset(self):
        self.state = self.weights["start"]

    def __call__(self, x):
        self.state = np.tanh(x @ self.weights["in"] + self.state @ self.weights["back"])
        return self.state


def weights(rng, inputs, hidden):
    shapes = {"in": (inputs, hidden), "back": (hidden, hidden), "start": (hidden,)}
    return {name: rng.normal(0, 0.4, shape) for name, shape in shapes.items()}


def into_buffer(model, xs):
    out = np.empty((len(xs), 2))
    for t, x in enumerate(xs):
        out[t, :] = model(x)
    return out


@pytest.mark.parametrize(
    "mapped",
    [
        into_buffer,
        lambda f, xs: np.array([f(x) for x in xs]),
        lambda f, xs: np.stack([*map(f, xs)]),
    ],
)
def test_stateful_layers_that_are_reset_inside_the_loss(mapped, rng):
    def loss(params, sequences):
        layers, total = [Layer(p) for p in params], 0.0
        for xs in sequences:
            for layer in layers:
                layer.reset()
            total += np.sum(mapped(lambda x: layers[1](layers[0](x)), xs) ** 2)
        return total

    params = [weights(rng, 3, 5), weights(rng, 5, 2)]
    check(loss, params, rng.normal(size=(9, 12, 3)), compile=True)


def test_a_float32_backward_pass_holds_no_float64(rng):
    def loss(w, xs):
        h, total = np.zeros_like(w), 0
        for x in xs:
            h = 1 / (1 + np.exp(-0.5 * h * w - x / 3))
            total += np.mean(h**2) * 0.1 + np.max(h) / 2
        return total

    args = rng.normal(size=5).astype("f4"), rng.normal(size=(50, 5)).astype("f4")
    value, grad = ad.value_and_grad(loss)(*args)
    assert value.dtype == grad.dtype == np.float32
    assert "f64" not in ad.explain(ad.grad(loss), *args).adjoint


def moving_average(rate, xs):
    level = 0.0
    for x in xs:
        level += rate * (x - level)
    return level


def test_the_code_for_a_loop_does_not_grow_with_its_length():
    short, long = (ad.explain(ad.grad(moving_average), 0.1, np.ones(n)) for n in (10**3, 10**7))
    assert re.sub(r"\d+", "", short.loop_ir) == re.sub(r"\d+", "", long.loop_ir)


def test_a_recurrence_of_ten_million_steps():
    slope = ad.grad(moving_average)(1e-7, np.ones(10**7))
    assert slope == pytest.approx(1e7 * (1 - 1e-7) ** (1e7 - 1), rel=1e-6)


def test_element_writes_copy_nothing_and_tape_only_elements(rng):
    def f(x):
        y = x.copy()
        for i in range(1, len(y)):
            for j in range(max(0, i - 20), i):
                if y[j] > 0:
                    y[i] += 0.01 * np.sin(y[j] * y[i])
        return np.sum(y * y)

    report = ad.explain(ad.grad(f), np.ones(5000))
    assert report.copies == [] and "[5000]" not in str(report)
    check_gradient(f, rng.normal(size=5000), compile=True, rtol=1e-5)


def test_a_hessian_vector_product_through_a_loop():
    def product(x):
        total = 1.0
        for v in x:
            total *= v
        return total

    x, v = np.linspace(0.5, 1.5, 50), np.cos(np.arange(50))
    hessian = np.prod(x) / np.outer(x, x) * (1 - np.eye(50))
    assert_same(ad.hvp(product)(x, v), hessian @ v)


@pytest.mark.parametrize(
    ("f", "x", "slope"),
    [
        (lambda x: np.sum(np.where(x > 0, np.log(x), x)), [0.0, -2.0, 4.0], [1, 1, 0.25]),
        (lambda x: np.nansum(x * [1, np.nan, 2]), [1.0, 1.0, 1.0], [1, 0, 2]),
        (lambda x: np.logaddexp(x[0] - np.inf, x[1]), [1.0, 2.0], [0, 1]),
        (lambda x: np.sum(1 / (1 + np.exp(-x))), [-1e4, 1e4], [0, 0]),
        (lambda x: np.linalg.norm(x) + np.sum(abs(x)), [0.0, 0.0], [0, 0]),
        (lambda x: np.max(x) + np.maximum(x[0], x[1]), [3.0, 3.0], [1, 1]),
        (lambda x: np.sum(np.clip(x, 0, 1)), [0.0, 0.5, 1.0], [0.5, 1, 0.5]),
        (lambda x: max(x[0], x[1]) + 2 * min(x), [3.0, 3.0], [3, 0]),
        (lambda x: np.prod(x), [2.0, 0.0, 3.0], [0, 6, 0]),
    ],
)
def test_slopes_at_kinks_and_infinities(f, x, slope):
    assert_same(ad.grad(f)(np.array(x)), np.array(slope, float))
