"""Arrays that hold integers on some paths and floats on others."""

import numpy as np
import pytest
from helpers.support import check_value, interpreted

import ad


def blurred(image, n):
    for _ in range(n):
        image = (image + np.roll(image, 1)) / 2
    return image


def truncated_once(x, n):
    state = np.array([1, 0])
    for _ in range(n):
        state[1] = x[0]
        state = state * x
    return state


def test_a_loops_first_iteration_sees_the_arrays_own_dtype():
    check_value(blurred, np.uint8([200, 100, 250]), 3)
    check_value(truncated_once, np.array([1.5, 0.7]), 3)


def test_a_store_that_would_truncate_on_some_branches_is_refused():
    def f(x, writes):
        a = np.arange(2) if x[0] > 0 else x * 2
        if writes:
            a[0] = x[1]
        return a @ x

    check_value(f, x := np.array([1.0, 0.5]), False)
    with pytest.raises(ad.TraceError, match="array of integers"):
        interpreted(ad.jit(f))(x, True)


@pytest.mark.parametrize("x", [[-1.0, 2.5, 0.5], [2.5, -1.0, 0.5]])
def test_vectorize_truncates_if_its_first_result_is_an_int(x):
    check_value(lambda x: np.vectorize(lambda v: v if v > 0 else 0)(x) * 1.0, np.array(x))


def test_a_peeled_loop_may_have_no_iteration():
    def f(x):
        a = np.array([2, 1])
        for v in x[x > 9]:
            a = np.sin(a * v)
        return a.sum() * x[0]

    assert ad.grad(f)(np.ones(2)).tolist() == [3, 0]
