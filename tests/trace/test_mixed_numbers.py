"""A number whose type depends on the path taken behaves as the type that it has on that path."""

import numpy as np
import pytest
from helpers.support import on

import ad
from ad.driver.backends import optimised

BYTES = np.uint8([200, 100])


def total_of(x, n):
    total = 0
    for i in range(n):
        total += x[i]
    return total


def least_below(x, n):
    best = 1000
    for i in range(10 * n):
        if BYTES[i % 2] < best:
            best = BYTES[i % 2]
    return best


def kinds_in_a_list(x, n):
    return sum(x[n] for v in [1, 2.5, 3, 4, 5.5, 6, 7, 8, 9, 10] if isinstance(v, int))


CASES = [
    lambda x, n: 1.0 if isinstance(total_of(x, n), int) else 2.0,
    lambda x, n: 1.0 if isinstance(2 * total_of(x, n) - 1, float) else 2.0,
    lambda x, n: isinstance(total_of(x, n) / 2, float),
    lambda x, n: type(1 if n else 1.5) is int,
    lambda x, n: isinstance(True if n else 3, bool),
    lambda x, n: isinstance(max(0, x[0] - n), int),
    lambda x, n: isinstance(-1 if n else np.argmax(x), int),
    lambda x, n: (x[0] if n else np.float32(x[0])).dtype == np.float32,
    lambda x, n: (200 if n else BYTES[0]) + 100,
    lambda x, n: (BYTES[0] if n else np.int64(200)) * BYTES[1],
    lambda x, n: -1 if n else BYTES[0],
    lambda x, n: max(-1, BYTES[n]) + min(1000, BYTES[n]),
    lambda x, n: ~(x[0] > 0 if n else 2),
    lambda x, n: (True if n else x[0] > 0) + (True if n else x[1] > 0),
    lambda x, n: x[1 if n >= 0 else 0.5],
    lambda x, n: (6 if n >= 0 else 0.5) >> 1,
    lambda x, n: (1e9 + float(x[0]) if n else np.float32(1e9)) - np.float64(1e9),
    lambda x, n: total_of(BYTES, 2 * n),
    least_below,
    kinds_in_a_list,
]


@pytest.mark.parametrize("f", CASES)
def test_behaves_as_on_each_path(f):
    compiled, x = on(optimised, ad.jit(f)), np.array([0.75, 2.0])
    compiled.history.MAX_SPECIALISATIONS = 0
    for n in (0, 1):
        with np.errstate(all="ignore"):
            assert float(compiled(x, n)) == pytest.approx(float(f(x, n)))


@pytest.mark.parametrize(
    "f", [lambda n: (n if n > 0 else 0.5) % 2, lambda n: -1 if n > 0 else np.uint64(n)]
)
def test_number_that_its_dtype_would_change_raises(f):
    with pytest.raises(OverflowError):
        on(optimised, ad.jit(f))(2**60 + 1)
