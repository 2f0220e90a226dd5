"""Exact cancellation, which a fused multiply-add would lose, and the fusions that remain."""

import numpy as np
import pytest
from helpers.support import on

import ad
from ad.driver.backends import kernel

X = np.random.default_rng(0).uniform(0.1, 1, 37)


def cancellations(a, b, n, h):
    u, v = a[:36].reshape(12, 3), b[:36].reshape(12, 3)
    stored = np.zeros_like(a)
    stored[1:] -= a[1:] * b[1:]
    stored[1:] += b[1:] * a[1:]
    return (
        a * a - b * b,
        np.sqrt(a * b - b * a),
        np.sqrt(a[0] * a[0] - b[0] * b[0]),
        np.sqrt(1 - np.arange(n) * h),
        np.sqrt((2 * a) ** 2 - 4 * b * b),
        np.cross(u, v),
        (u[:, :2] * v[:, 1::-1] * np.array([1, -1], a.dtype)).sum(axis=1),
        np.sign(np.linspace(-a[0], b[0], 21)),
        np.floor(np.arange(n) * h * 10 + a[0] - b[0]),
        (a * 3 + 0.1 - b * 3 > 0.1, (a * 10 - b * 10 + 1).astype(int)),
        np.maximum(a * a - b * b, 0),
        np.sqrt(a[:3] @ a[:3] + b[:3] @ b[:3] - 2 * (a[:3] @ b[:3])),
        stored,
    )


@pytest.mark.parametrize("dtype", ["f4", "f8"])
def test_array_arithmetic_rounds_as_numpy_does(dtype):
    args = X.astype(dtype), X.astype(dtype), 11, 0.1
    np.testing.assert_equal(on(kernel, ad.jit(cancellations))(*args), cancellations(*args))


def smoothed(rate, x):
    h = 0.0
    for v in x:
        h = rate * h + v
    return h


def compared(rate, x, expected):
    return smoothed(rate, x) == expected


def subtracted(rate, x, expected):
    return np.sqrt(smoothed(rate, x) - expected)


def through_memory(rate, x, expected):
    history, h = np.zeros(len(x)), 0.0
    for i, v in enumerate(x):
        history[i] = h = rate * h + v
    return np.sign(history[::-1] - expected)


def through_another_carry(rate, x, expected):
    h = previous = 0.0
    for v in np.append(x, 0):
        previous, h = h, rate * h + v
    return 1 / (previous - expected)


def in_a_branch(rate, x, expected):
    h = 0.0
    for v in x:
        if v > 0:
            h = rate * h + v
    return int(h - expected + 1), h >= expected, h <= expected


@pytest.mark.parametrize(
    "f", [compared, subtracted, through_memory, through_another_carry, in_a_branch]
)
@np.errstate(all="ignore")
def test_a_recurrence_that_decides_something_is_exact(f):
    compiled = on(kernel, ad.jit(f))
    for rate in X:
        args = rate, X, smoothed(rate, X)
        np.testing.assert_equal(compiled(*args), f(*args))


def repaid(balance, growth, payments):
    total = 0.0
    for payment in payments:
        balance = balance * growth - payment
        total += np.sqrt(balance)
    return total


def test_a_fused_step_keeps_an_exact_zero():
    compiled = on(kernel, ad.jit(repaid))
    for growth in 1 + X:
        assert compiled(0.7, growth, np.array([0.7 * growth, 0, 0])) == 0
        args = 90.0, growth, X[:3]
        np.testing.assert_allclose(compiled(*args), repaid(*args), rtol=1e-14)


def likelihood(p, returns):
    variance, total = 1.0, 0.0
    for r in returns:
        total += np.log(variance) + r * r / variance
        variance = p[0] + p[2] * variance + p[1] * r * r
    return total


@pytest.mark.parametrize("f, first", [(smoothed, 0.9), (likelihood, X[:3])])
def test_recurrences_still_fuse(f, first):
    compiled = on(kernel, ad.jit(f))
    np.testing.assert_allclose(compiled(first, X), f(first, X), rtol=1e-14)
    assert "llvm.fmuladd.f64" in ad.explain(compiled, first, X)._kernel.source
