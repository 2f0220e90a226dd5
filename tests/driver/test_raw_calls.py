"""Calls from `@numba.njit` functions and from C."""

import collections
import ctypes
import subprocess
import sys
import threading
import time

import numba
import numpy as np
import pytest
import scipy.integrate
from helpers.support import assert_same

import ad

SCALE = 2.0
Pair = collections.namedtuple("Pair", "weights shift")


@numba.njit
def call(function, *args):
    return function(*args)


def energy(x):
    total = 0.0
    for i in range(1, len(x)):
        total += SCALE * np.sin(x[i] * x[i - 1])
    return total


def test_any_size_and_layout_in_a_loop_and_on_threads(rng):
    gradient = ad.value_and_grad(energy)

    @numba.njit(parallel=True)
    def rows(xs):
        values, grads = np.empty(len(xs)), np.empty(xs.shape)
        for k in numba.prange(len(xs)):
            value, grad = gradient(xs[k])
            values[k] = value
            for j in range(len(grad)):
                grads[k, j] = grad[j]
        return values, grads

    reference = ad.value_and_grad(energy)
    reference.backend = ad.driver.backends.evaluator
    for n in (0, 1, 2, 37):
        xs = rng.normal(size=(2, n))
        values, grads = rows(np.tile(xs, (500, 1)))
        for k in (0, 999):
            value, grad = reference(xs[k % 2])
            assert_same((values[k], grads[k]), (np.float64(value), grad))
    value, grad = reference(xs[0, ::-2])
    assert_same(call(gradient, xs[0, ::-2]), (float(value), grad))


def test_tuples_dtypes_and_writes():
    def f(pair, n, flag, unused, out):
        out[0] += 1
        return Pair(pair.weights.T * pair.shift, n > 2), (
            np.arange(n) if flag else np.arange(1),
            None,
        )

    function, weights, out = ad.jit(f), np.arange(6, dtype="f4").reshape(2, 3), np.zeros(2, "i4")
    for n, flag in ((3, True), (2, False)):
        args = Pair(weights, 0.5), n, flag, None
        got = call(function, *args, out)
        assert_same(got, f(*args, np.zeros(1)))
    assert type(got[0]) is Pair and out[0] == 2


def test_errors_arrive_in_python():
    def f(x, y, k):
        x[0] = y[k]
        return 2 * y

    function, x = ad.jit(f), np.ones(3)
    with pytest.raises(IndexError, match="index 7 is out of bounds"):
        call(function, np.ones(1), x, 7)
    with pytest.raises(RuntimeError, match="overlaps"):
        call(function, x[1:], x, 0)
    assert_same(call(function, np.ones(1), x, 2), 2 * x)


def test_what_is_captured_stays_live_or_is_refused(monkeypatch):
    data, shift = np.arange(3.0), 1.0
    function = ad.jit(lambda x: SCALE * x * data[1] + shift)
    assert call(function, 1.0) == 3
    data[1] = 2
    assert call(function, 1.0) == 5
    shift = 2.0
    assert call(function, 1.0) == 6
    monkeypatch.setitem(globals(), "SCALE", 3.0)
    assert call(function, 1.0) == 8
    data = np.ones(3)
    with pytest.raises(ad.TraceError, match="was replaced"):
        call(function, 1.0)


def test_attributes_lists_and_strided_arrays_stay_live():
    class Model:
        def value(self, x):
            return self.gain * x + self.column[1] + self.table[19]

    model = Model()
    model.gain, model.column, model.table = 1.0, np.zeros((2, 2))[:, 0], [0.0] * 20
    function = ad.jit(model.value)
    assert call(function, 1.0) == 1
    model.gain, model.column[1], model.table[19] = 2.0, 10.0, 100.0
    assert call(function, 1.0) == 112
    Model.value.__code__ = (lambda self, x: x).__code__
    with pytest.raises(ad.TraceError, match="was replaced"):
        call(function, 1.0)


def test_refusals():
    seen = []
    with pytest.raises(ad.TraceError, match="cannot change variables"):
        call(ad.jit(lambda x: seen.append(x)), 1.0)
    with pytest.raises(ad.TraceError, match="cannot be given a dict"):
        call(ad.jit(lambda x: {"x": x}), 1.0)
    with pytest.raises(numba.TypingError, match="numbers, arrays and tuples"):
        call(ad.jit(len), "text")


def test_the_callers_fastmath_does_not_reach_the_kernel():
    function = ad.jit(lambda x: (x + 1e20) - 1e20)
    assert numba.njit(fastmath=True)(lambda x: function(x))(1.0) == 0


def test_compiling_beside_a_thread_that_takes_the_locks_in_the_other_order():
    is_tracing, function = threading.Event(), ad.grad(lambda x: x**5)

    def other():
        with ad.driver.compiled.compiling:
            is_tracing.set()
            time.sleep(0.3)
            ad.jit(lambda x: x * 1.2345)(1.0)

    thread = threading.Thread(target=other, daemon=True)
    thread.start()
    is_tracing.wait()
    assert call(function, 1.0) == 5
    thread.join()


def test_a_cached_caller_never_keeps_an_old_kernel(tmp_path):
    script = tmp_path / "script.py"
    script.write_text(
        "import sys, ad\n"
        "assert 'numba' not in sys.modules\n"
        "import numba\n"
        "slope = ad.grad((lambda x: x * x) if sys.argv[1] == 'square' else (lambda x: x**3))\n"
        "@numba.njit(cache=True)\n"
        "def f(x):\n"
        "    return slope(x)\n"
        "print(f(2.0))\n"
    )
    for name, want in (("square", 4), ("cube", 12)):
        done = subprocess.run([sys.executable, script, name], capture_output=True, check=True)
        assert float(done.stdout) == want


def test_c_callback_in_quad():
    slope = ad.c_callback(ad.grad(lambda x: np.exp(np.sin(x))), 0.0)
    integral, _ = scipy.integrate.quad(scipy.LowLevelCallable(slope), 0, 1)
    assert_same(integral, float(np.exp(np.sin(1)) - 1))


def test_c_callback_with_pointers_and_a_status(monkeypatch):
    printed = []
    monkeypatch.setattr(sys, "unraisablehook", lambda report: printed.append(report.exc_type))
    function = ad.c_callback(ad.value_and_grad(lambda x, k: x[k] ** 2), np.zeros(3), np.int32(0))
    x, grad, value = np.arange(3.0), np.ones(3), ctypes.c_double()
    x_in, grad_out = map(np.ctypeslib.as_ctypes, (x, grad))
    assert function(x_in, 2, value, grad_out) == 0
    assert_same((value.value, grad), (4.0, np.array([0, 0, 4.0])))
    assert function(x_in, 3, value, grad_out) == 1
    assert np.isnan(ad.c_callback(lambda k: x[k], 0)(5)) and printed == [IndexError] * 2
    with pytest.raises(ad.TraceError, match="depends on the data"):
        ad.c_callback(lambda n: np.ones(n), 3)
