"""Inside what Numba compiles, Numba is the reference. It compiles slowly, so cases are batched."""

import math
import random
from concurrent.futures import ThreadPoolExecutor

import numba
import numpy as np
import pytest
from helpers.support import assert_same, check_gradient, check_value, on
from numba.extending import overload, register_jitable

import ad
from ad.driver.backends import kernel, optimised

BYTES, SINGLES = np.uint8([200, 210, 7]), np.float32([0.1, 2.5, -3.0])


@numba.njit
def scalars(a, small, x, n):
    total, best, flag = 0, -1, x[0] > 0
    for p in a:
        total += p
        best = p if p > best else best
    big = n * 6364136223846793005 + 1442695040888963407
    integers = (a[0] + a[1], a[2] - a[0], a[0] * a[1], -a[0], ~a[0], a[0] << 4, a[0] + 300)
    signed = (small[0] * small[0], small[0] // 3, abs(small[0]), int(a[0]) + a[1], divmod(a[0], -7))
    mixed = (flag + flag, ~flag, -flag, np.uint64(n) + 1, np.uint8(n + 300), min(a[0], 1000))
    floats = (x[0] * 0.1, x[0] * 3, x[0] * x[1], x[1] ** 2, a[0] / a[2], float(x[0]) * x[0])
    rounded = (int(x[1]), round(x[1]), math.floor(x[2]), math.sqrt(a[0]), round(x[0] * 1.0, 2))
    powers = (2**-n, n**-1, 10**-2, 3 ** (10 * n), 1 << 40, big, big >> 33)
    return total, best, sum(a), integers, signed, mixed, floats, rounded, powers


def test_scalars_widen_and_wrap():
    check_value(scalars, BYTES, np.int8([-100]), SINGLES, 5, compile=True)


@numba.njit
def arrays(a, x, out):
    alone = a + a
    out[0] = 300
    out[1] += 250
    x *= 0.5
    fused = (a[1:] + a[:-1]) // 2, (a + a) / 2, np.sqrt(a * a + a), a + a > 255
    return alone // 2, fused, a + 100, x * 0.1, x * 2, np.where(a > 9, a, -1), (a > 9) + (a > 0)


def test_array_expressions_are_fused_before_they_wrap():
    mine, theirs = ((BYTES, SINGLES.copy(), BYTES.copy()) for _ in range(2))
    assert_same((on(optimised, ad.jit(arrays))(*mine), mine), (arrays(*theirs), theirs), 1e-6)


def test_integer_division_by_zero_follows_the_error_model():
    def divide(a, b):
        return a[0] // b[0]

    args = np.array([3]), np.array([0])
    with pytest.raises(ZeroDivisionError):
        on(optimised, ad.jit(numba.njit(divide)))(*args)
    assert on(optimised, ad.jit(numba.njit(error_model="numpy")(divide)))(*args) == 0


def test_signatures_and_locals_convert():
    @numba.njit(
        ["uint8(int64, float64[:])", "float32(float64, float32[:])"], locals={"k": numba.int32}
    )
    def declared(n, x):
        k = x[0]
        return n + k

    def f(x):
        return declared(300.7, x), declared(0.1, x.astype(np.float32)), declared(n=True, x=x)

    check_value(f, np.array([2.9]))
    with pytest.raises(TypeError, match="No matching definition"):
        on(optimised, ad.jit(declared))(1, np.array([1]))


def test_decorator_applied_while_tracing():
    def f(a):
        return numba.njit("float64(uint8, int64)")(lambda p, n: p + p + n)(a[0], 2.5)

    assert on(optimised, ad.jit(f))(BYTES) == 402.0


def test_python_resumes_outside():
    double = numba.njit(lambda a: a[0] + a[0])
    check_value(lambda a: (double(a) ** 10 % 7, a[0] + a[0], double.py_func(a)), BYTES)


def test_callees_are_numba_code_too():
    def mean_of(a, b):
        raise NotImplementedError

    @overload(mean_of)
    def choose(a, b):
        return (lambda a, b: (a + b) // 2) if isinstance(a, numba.types.Integer) else None

    @register_jitable
    def twice(a):
        return a + a

    @numba.njit
    def f(a):
        def inner(p):
            return p * p

        scratch = np.zeros(1, dtype=numba.float32)
        return mean_of(a[0], a[1]), twice(a[0]), inner(a[0]), scratch, numba.uint8(a[0] + a[1])

    check_value(f, BYTES)


RATE, TABLE = 2.0, np.array([1.0, 2.0, 3.0])


def test_globals_are_frozen_when_numba_compiles(monkeypatch):
    offset, table = 1.0, np.array([4.0, 5.0])

    @numba.njit
    def f(x, k):
        return RATE * x + TABLE[k] + table[k] + offset

    compiled = on(optimised, ad.jit(f))
    assert compiled(1.0, 0) == 8.0
    monkeypatch.setitem(globals(), "RATE", 3.0)
    assert compiled(1.0, 0) == f(1.0, 0) == 9.0
    monkeypatch.setitem(globals(), "RATE", 50.0)
    monkeypatch.setitem(globals(), "TABLE", np.zeros(3))
    offset, table[0] = 70.0, 90.0
    assert compiled(1.0, 0) == f(1.0, 0) == 9.0
    assert compiled(1, 0) == 210.0  # Numba has yet to compile it for ints.


def test_vectorize_picks_a_loop():
    @numba.vectorize(["uint8(uint8, uint8)", "float64(float64, float64)"])
    def blend(a, b):
        return (a + b) // 2

    check_value(lambda a, x: (blend(a, a[::-1]), blend(x, 3), blend(a[0], a[1])), BYTES, SINGLES)


def test_guvectorize():
    @numba.guvectorize(["void(float64[:], float64, float64[:], float64[:])"], "(n),()->(n),()")
    def running(x, decay, out, last):
        last[0] = 0.0
        for i in range(len(x)):
            last[0] = out[i] = decay * last[0] + x[i]

    x = np.arange(6.0).reshape(2, 3)
    check_value(lambda x: (running(x, x[:, 0]), running(x[0], 2)), x)
    check_gradient(lambda x: np.sum(running(x, 0.5)[0] ** 2), x)


def test_typed_list_is_read_but_not_changed():
    items = numba.typed.List([1.0, 2.0])
    check_value(lambda x: x * sum(items), 3.0)
    with pytest.raises(ad.TraceError, match="cannot be changed"):
        on(optimised, ad.jit(lambda x: items.append(x)))(3.0)


@numba.njit
def seed(n):
    np.random.seed(n)
    random.seed(n)


@numba.njit
def draws(x):
    order = np.arange(5.0) * x
    np.random.shuffle(order)
    total = np.random.normal(x, 2 * x, (2, 2)).sum() + np.random.randn() * x + order[0]
    for _ in range(40):
        total += np.random.uniform(-x, x) + random.gauss(x, x) + np.random.randint(1, 7)
    return total + np.random.gamma(2.0, x) + np.random.choice(order) + random.random()


@pytest.mark.parametrize("backend", [kernel, optimised])
def test_draws_continue_numbas_streams_and_leave_numpys_alone(backend):
    def seeded(x):
        seed(3)
        return draws(x)

    before = np.random.get_state()[2], random.getstate()
    seed(3)
    want = [draws(0.5), draws(0.5), draws(0.5)]
    seed(3)
    compiled = on(backend, ad.jit(draws))
    assert [compiled(0.5), draws(0.5), compiled(0.5)] == pytest.approx(want)
    check_gradient(seeded, 0.5, compile=backend is kernel)
    assert (np.random.get_state()[2], random.getstate()) == before


def test_first_draw_of_a_thread_starts_its_generator():
    compiled = on(kernel, ad.jit(numba.njit(lambda x: x * np.random.randn())))
    with ThreadPoolExecutor(1) as pool:
        assert pool.submit(compiled, 1.0).result() != compiled(1.0)


def test_draw_with_a_bad_parameter_raises():
    with pytest.raises(ValueError, match="randint"):
        on(optimised, ad.jit(numba.njit(lambda n: np.random.randint(1, n))))(1)


@numba.njit
def halved(a, depth):
    return a + a if depth == 0 else halved(a, depth - 1) // 2


def test_recursion_that_ends_on_data():
    check_value(lambda a: halved(a[0], a[2] - 5), np.int16([20000, 0, 7]))


def test_a_parallel_function_that_numba_has_compiled_can_be_traced():
    gain = 2.0

    @numba.njit(parallel=True)
    def scaled(x):
        out = np.empty(len(x))
        for k in numba.prange(len(x)):
            out[k] = gain * x[k]
        return out

    x = np.arange(3.0)
    want = scaled(x)
    assert ad.jit(scaled)(x).tolist() == want.tolist()
