"""Functions made afresh from one definition share their kernels, and keep nothing alive."""

import functools
import gc
import io
import sys
import time
import weakref

import numpy as np
import pytest
from helpers.support import assert_same

import ad
from ad import stages
from ad.driver import backends, compiled, versions


@pytest.fixture
def traces(monkeypatch):
    """Everything that is compiled."""
    made = []
    monkeypatch.setenv("AD_BACKEND", "evaluator")
    monkeypatch.setitem(
        backends.BACKENDS, "evaluator", lambda x: made.append(x) or backends.evaluator(x)
    )
    return made


def squares(p, batch):
    return ((batch - p) ** 2).sum()


class Model:
    def __init__(self, batch):
        self.batch = batch

    def loss(self, p):
        return squares(p, self.batch)


@pytest.mark.parametrize(
    "make",
    [
        lambda batch: lambda p: squares(p, batch),
        lambda batch: lambda p, batch=batch: squares(p, batch),
        lambda batch: functools.partial(squares, batch=batch),
        lambda batch: Model(batch).loss,
        lambda batch: ad.jit(lambda p: squares(p, batch)),
    ],
)
def test_a_fresh_function_finds_its_kernel(make, traces, rng):
    for batch in rng.normal(size=(4, 5)):
        assert_same(float(ad.grad(make(batch))(1.0)), float(2 * (1 - batch).sum()))
    assert len(traces) == 1


def test_relatives_that_differ_do_not_share(traces):
    def make(f, power):
        return lambda x: f(x) ** power

    for _ in range(2):
        for f, power in ((np.sin, 2), (np.cos, 2), (np.cos, 3.0)):
            assert_same(ad.jit(make(f, power))(0.5), f(0.5) ** power)
        assert ad.grad(make(np.exp, 1))(0.0) == 1
    assert len(traces) == 4


def test_many_lengths_share_one_kernel_until_one_is_used_for_long(traces, monkeypatch):
    for n in range(2, 12):
        gradient = ad.grad(functools.partial(squares, batch=np.ones(n)))
        assert gradient(0.0) == -2 * n
    assert len(traces) == 5
    monkeypatch.setattr(compiled, "LONG_LIVED", 3)
    assert [gradient(0.0) for _ in range(6)] == [-22] * 6
    assert len(traces) == 6 and not gradient.versions[0].is_generic


def test_a_borrowed_version_that_loses_its_bet_is_replaced(traces):
    def make():
        return ad.jit(lambda x, y: x[x > 0] + y)

    y = np.zeros(2)
    assert make()(np.ones(2), y).tolist() == [1, 1]
    for _ in range(2):
        assert make()(np.array([3.0, -1]), y).tolist() == [3, 3]
    assert len(traces) == 2


def test_shared_versions_keep_no_data_or_scratch_memory():
    def fit(batch, weights, model):
        gradient = ad.grad(lambda p, w: model.loss(p) + np.cumsum(w[0].ravel() * p) @ batch)
        gradient(1.0, (weights,))
        return weakref.ref(gradient.__call__.__globals__["workspace"])

    given = np.ones(4), np.ones((2, 2)), Model(np.ones(3))
    alive = [fit(*given), *map(weakref.ref, given)]
    assert alive[0]() is None  # Without waiting for the collector.
    del given
    gc.collect()
    assert versions.recent and [x() for x in alive] == [None] * 4


@pytest.mark.parametrize("is_terminal", [True, False])
def test_a_slow_compilation_shows_progress_on_a_terminal(is_terminal, monkeypatch):
    screen = io.StringIO()
    screen.isatty = lambda: is_terminal

    def slow(traced):
        with stages.stage("lowering"):
            for _ in range(2000 if is_terminal else 30):
                time.sleep(0.01 * ("lowering" not in screen.getvalue()))
        return backends.evaluator(traced)

    monkeypatch.setattr(sys, "stderr", screen)
    monkeypatch.setattr(stages, "PATIENCE", 0)
    function = ad.jit(squares)
    function.backend = slow
    function(1.0, np.ones(2))
    assert ("Compiling squares" in screen.getvalue()) == is_terminal


def test_explain_gives_the_time_of_each_stage(monkeypatch):
    monkeypatch.setenv("AD_BACKEND", "kernel")
    gradient, args = ad.grad(squares), (1.0, np.ones(2))
    names = ["tracing", "differentiation", "optimisation", "lowering", "code generation"]
    assert list(ad.explain(gradient, *args).seconds) == names
    gradient(*args)
    report = ad.explain(gradient, *args)
    assert report.seconds == gradient.stopwatch.seconds and "code generation" in str(report)
