"""Python ints never wrap: they give Python's result, or an `OverflowError` with the line."""

import functools
import itertools
import math
import operator
import random

import numpy as np
import pytest
from helpers.support import check_gradient, check_value, interpreted, on

import ad
from ad.driver.backends import kernel, optimised

MASK = 2**64 - 1


def same_ints(f, *args, backend=optimised):
    got, want = on(backend, ad.jit(f))(*args), f(*args)
    assert (type(got), got) == (type(want), want)


def taylor(x, n=40):
    total, factorial = 1.0, 1
    for k in range(1, n):
        factorial *= k
        total += x**k / factorial
    return total


def binomial_by_recurrence(p, n):
    total, ways = 0.0, 1
    for k in range(n + 1):
        total += k * ways * p**k * (1 - p) ** (n - k)
        ways = ways * (n - k) // (k + 1)
    return total


def binomial_by_factorials(p, n):
    f = math.factorial
    return sum(k * f(n) // (f(k) * f(n - k)) * p**k * (1 - p) ** (n - k) for k in range(n + 1))


def factorial_table(x, n):
    table = [1]
    for k in range(1, n):
        table.append(table[-1] * k)
    return sum(x**k / table[k] for k in range(n)) + x * np.array(table, float)[-1] / 1e40


def golden_ratio(x, n):
    a, b = 0, 1
    for _ in range(n):
        a, b = b, a + b
    return x * (b / a)


def until_large(x, n):
    power = 1
    while power < 10**50:
        power, x = power * n, 1.01 * x
    return x


def backoff(x, n):
    return sum(x / min(2**k, 1000) for k in range(n))


AS_FLOATS = [
    (taylor, 30),
    (binomial_by_recurrence, 70),
    (binomial_by_recurrence, 300),
    (binomial_by_factorials, 80),
    (factorial_table, 35),
    (golden_ratio, 300),
    (until_large, 7),
    (backoff, 150),
    (lambda p, n: sum(k * math.comb(n, k) * p**k * (1 - p) ** (n - k) for k in range(n + 1)), 120),
    (lambda x, n: x * math.perm(n, 20) / math.prod(range(1, n)), 30),
    (lambda x, n: x * (n * n * n) + x * -(n**3 - 1) / 2, 8_000_000_000),
    (lambda x, n: x / 2**n + x / (1 << n), 70),
    (lambda x, n: x * math.log(3**n) + x * math.sqrt(abs(-(2**n))) / 1e15, 100),
    (lambda x, n: (np.full(3, x) * 10**n).sum() + np.float64(x) / 10**n, 25),
    (lambda x, n: x * sum(k**9 for k in range(n)), 500),
    (lambda x, n: x * int(n * 1e25) + x * round(n * 1e25) + x * math.floor(n * 1e25), 3),
    (lambda x, n: x * ((n * n + 1) - n * n), 2**50),
    (lambda x, n: x * (n + 1), 2**63 - 1),
    (lambda x, n: x * n, 10**30),
    (lambda x, n: x if 2**n else 0.0, 64),
]


@pytest.mark.parametrize("f, n", AS_FLOATS)
def test_int_that_feeds_floats_may_have_any_size(f, n):
    assert on(optimised, ad.jit(f))(0.4, n) == pytest.approx(f(0.4, n), rel=1e-12, abs=0)


@pytest.mark.parametrize("f, n", AS_FLOATS[:3])
def test_derivative_through_large_ints(f, n):
    check_gradient(f, 0.4, n, compile=n == 70)


def stream(step):
    def run(state, n):
        for _ in range(n):
            state = step(state)
        return state

    return run


def xorshift(s):
    s ^= (s << 13) & MASK
    s ^= s >> 7
    return (s ^ s << 17) & MASK


def splitmix(s):
    z = (s + 0x9E3779B97F4A7C15) % 2**64
    z = (z ^ (z >> 30)) * 0xBF58476D1CE4E5B9 & MASK
    return z ^ (z >> 31)


GENERATORS = [
    lambda s: (1103515245 * s + 12345) % 2**31,
    lambda s: 48271 * s % (2**31 - 1),
    lambda s: (0x5DEECE66D * s + 11) & (2**48 - 1),
    lambda s: (6364136223846793005 * s + 1442695040888963407) % 2**64,
    lambda s: (437799614237992725 * s + 1) % (2**61 - 1),
    lambda s: (s * s + 1) % (2**63 - 25),
    lambda s: (s ^ 97) * 1099511628211 & MASK,
    xorshift,
    splitmix,
]


@pytest.mark.parametrize("step", GENERATORS)
def test_generators_and_hashes_are_exact(step):
    same_ints(
        stream(step), 88172645463325252, 50, backend=kernel if step is splitmix else optimised
    )


def test_state_beyond_64_bits_outlives_the_call_and_stops_recompiling():
    def advance(holder):
        holder["state"] = xorshift(holder["state"])
        return holder["state"] / 2**64

    mine, theirs, compiled = {"state": 1}, {"state": 1}, on(kernel, ad.jit(advance))
    for _ in range(40):
        assert compiled(mine) == pytest.approx(advance(theirs))
        assert mine == theirs
    assert compiled.compilations <= 5


BINARY = "add sub mul floordiv mod and_ or_ xor lt le eq ne".split()


@pytest.mark.parametrize("name", BINARY)
def test_operators_are_exact_or_raise(name):
    """On operands of every size, made as `a * b + c`. Below 2**100 nothing may be refused."""
    op, rng = getattr(operator, name), random.Random(0)

    def f(a, b, c, d, e, g):
        return op(a * b + c, d * e + g)

    def part():
        near = rng.choice([0, 1, 2 ** rng.randrange(63), rng.getrandbits(rng.randrange(1, 63))])
        return rng.choice([-1, 1]) * (near + rng.choice([-1, 0, 0, 1]))

    compiled = on(kernel if name == "floordiv" else optimised, ad.jit(f))
    for _ in range(300):
        a, b, c, d, e, g = args = [part() for _ in range(6)]
        try:
            want = f(*args)
        except ZeroDivisionError:
            with pytest.raises(ZeroDivisionError):
                compiled(*args)
            continue
        try:
            assert compiled(*args) == want, args
        except OverflowError:
            assert max(abs(a * b), abs(d * e), abs(want)) >= 2**100, args


@pytest.mark.parametrize(
    "f, args",
    [
        (lambda n: (-n, abs(n), n // 3, ~n, n - 1), [-(2**63)]),
        (lambda n, k: (n << k, (n << k) >> 70, (n << k) >> 3, n**3), [-12345, 80]),
        (lambda a, b: divmod(a * a, b), [10**15, -7]),
        (lambda a, b, m: (pow(a, b, m), pow(a, -b, m)), [3**30, 10**12, 2**61 - 1]),
        (lambda n: (math.factorial(n), math.comb(4 * n, 2 * n), math.isqrt(n**21)), [25]),
        (lambda n: [k**20 for k in range(n)], [36]),
        (lambda n: f"{n * n}", [2**40]),
        (lambda a: (int(a[0]), a[0].item() + 1, a.tolist()), [np.array([2**63 + 5], np.uint64)]),
        (lambda n: functools.reduce(operator.mul, range(1, n)), [26]),
        (lambda n: list(itertools.accumulate(range(1, n), operator.mul)), [26]),
        (lambda n, k: (round(n, k), round(n + 100, k), round(n, -k)), [1250, -2]),
        (lambda a, b: (a + b, a & b, -a, a * b, a // a, +a), [True, False]),
    ],
)
def test_exact_results(f, args):
    same_ints(f, *args)


@pytest.mark.parametrize(
    "f",
    [
        lambda n: math.factorial(n),
        lambda n: np.arange(3) * 2**n,
        lambda n: np.zeros(3)[2**n],
        lambda n: 1.0 / n**n**2,
        lambda n: float((3**n * 3**n + 2**n) - 9**n),
        lambda n: math.factorial(n) % 1009,
    ],
)
def test_int_that_cannot_be_followed_raises_with_its_line(f):
    with pytest.raises(OverflowError) as caught:
        interpreted(ad.jit(f))(64)
    assert f"test_integers.py:{f.__code__.co_firstlineno}" in "".join(caught.value.__notes__)


def store(a, x):
    a[0] = x


@pytest.mark.parametrize(
    "f, good, bad",
    [
        (lambda a, b: a // b, (3, 2), (3, 0)),
        (lambda a, b: a % (b - 1), (3, 2), (3, 1)),
        (lambda a, b: divmod(a, b), (3, 2), (3, 0)),
        (lambda a, b: a << b, (3, 2), (3, -1)),
        (lambda a, b: a >> b, (3, 2), (3, -1)),
        (lambda x: int(x), (1.5,), (math.nan,)),
        (lambda x: round(x), (1.5,), (math.inf,)),
        (lambda a, n: a + n, (np.uint8([1]), 3), (np.uint8([1]), 300)),
        (lambda n: np.array([n, 1], np.int8), (3,), (200,)),
        (lambda n: np.array([k for k in range(n)], np.int8), (100,), (200,)),
        (store, (np.uint8([1]), 3), (np.uint8([1]), -1)),
        (store, (np.int32([1]), 3.5), (np.int32([1]), 1e10)),
        (store, (np.int64([1]), np.float64(3)), (np.int64([1]), np.float64("nan"))),
        (store, (np.int8([1]), np.int64(3)), (np.int8([1]), np.int64(300))),
    ],
)
def test_raises_as_python_does(f, good, bad):
    compiled = on(optimised, ad.jit(f))
    assert np.array_equal(compiled(*good), f(*good))
    with pytest.raises((ArithmeticError, ValueError)) as plain:
        f(*bad)
    with pytest.raises(plain.type):
        compiled(*bad)


@pytest.mark.parametrize(
    "risky, x",
    [
        (lambda n: 7 // n, 0),
        (lambda x: int(x), math.nan),
        (lambda x: x**400, 10.0),
        (lambda x: x**-1.0, 0.0),
    ],
)
def test_handler_catches_the_error(risky, x):
    def f(x):
        try:
            return 1.0 * risky(x)
        except (ArithmeticError, ValueError):
            return -1.0

    check_value(f, x)
    check_value(f, type(x)(2))


@pytest.mark.parametrize(
    "f, x",
    [
        (lambda a: (a[0] + a[1], a[0] * 2, a + 100), np.uint8([200, 100])),
        (lambda a: a[0] // a[1], np.array([3, 0])),
        (lambda a: a[0] % 2**40 * 10**9 < 0, np.array([10**10])),
        (lambda a: (a > 1, a == -1, a < np.int64(-1), a >= 2**63 + 5), np.uint64([5, 2**63 + 5])),
        (
            lambda a: (a < a.astype("u8"), a == a.astype("u8"), a < 10**30),
            np.array([-1, 2**62 + 1]),
        ),
    ],
)
def test_numpy_integers_follow_numpy(f, x):
    check_value(f, x)


def test_round_to_digits_is_pythons():
    compiled, rng = on(kernel, ad.jit(lambda x, n: round(x, n))), random.Random(0)
    for _ in range(3000):
        digits = rng.randrange(-3, 19)
        tie = float(f"{rng.randrange(-(10**4), 10**4)}5e{-digits - 1}")
        x = rng.choice([tie, tie, math.nextafter(tie, 0), rng.gauss(0, 10), 0.125, 1e300])
        assert compiled(x, digits) == round(x, digits), (x, digits)


def flat_indices(u, nx, ny, lag):
    total, count, at, state = 0.0, 0, 0, 1
    for i in range(nx):
        for j in range(ny):
            total += u[(i * ny + j) * lag + (j + 1) % ny] / (1 + i * i)
            count += 1 if total > 0 else -1
            state = (1103515245 * state + 12345) % (2**31 - 1)
    while at + 1 < len(u):
        total, at = total + u[2 * (at // 2) + 1], at + 2
    return total * count / state


def test_index_arithmetic_and_counters_need_no_check():
    args = np.ones(100), 5, 6, 2
    check_value(flat_indices, *args)
    traced = interpreted(ad.jit(flat_indices)).compile(args, {}).traced
    failures = {op.attrs["failure"].key for op in traced.block.walk() if op.prim.name == "check"}
    assert failures == {"IndexError"}


def test_larger_argument_gets_a_version_of_its_own():
    compiled = interpreted(ad.jit(lambda n: n * n + 1))
    for n in (3, 10**9, -5, 2**40, 2**50, 7):
        assert compiled(n) == n * n + 1
    assert compiled.compilations == 2
