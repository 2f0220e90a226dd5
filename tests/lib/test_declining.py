"""A call that an overload does not handle gets the real function's value, or a clear refusal."""

import numpy as np
import pytest
from helpers.support import check, check_value, interpreted

import ad

X = np.array([[3.0, 0.0, 2.0], [0.5, 4.0, 1.0]])


@pytest.mark.parametrize(
    "f",
    [
        lambda x: np.sort(x, -1, None, None)[0] @ x[1],
        lambda x: np.sum(np.add(x, x, order="K")),
        lambda x: np.sum(x, None, None, None, np._NoValue, where=np._NoValue),
        lambda x: np.sum(x + np.zeros(3, like=None)),
    ],
)
def test_an_option_at_its_default_keeps_the_derivative(f):
    check(f, X)


def doubled(x):
    return np.add(x, x, signature="dd->d")


def test_the_real_function_takes_over():
    check_value(doubled, X)
    check(lambda w, x: np.sum(w * doubled(x)), X, X)


def test_a_missing_derivative_is_blamed_on_the_option():
    with pytest.raises(ad.TraceError, match="`add` with `signature=` has no derivative"):
        interpreted(ad.grad(lambda x: doubled(x).sum()))(X)


def test_a_refusal_names_the_option():
    def store(x):
        np.add(x, x, out=x, signature="dd->d")

    with pytest.raises(ad.TraceError, match="`add` cannot be compiled with `signature=`"):
        interpreted(ad.jit(store))(X.copy())


def test_an_option_that_does_not_exist_is_the_callers_error():
    with pytest.raises(TypeError, match="colour"):
        interpreted(ad.jit(lambda x: np.sort(x, colour=1)))(X)
