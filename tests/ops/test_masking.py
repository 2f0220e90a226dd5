"""What a program masks adds nothing to its derivatives, through products and solves too."""

import numpy as np
import pytest
import scipy.linalg
import scipy.signal
import scipy.sparse
import scipy.stats
from helpers.support import on

import ad
from ad.driver.backends import kernel, optimised
from ad.nn import functional
from ad.ops.linalg.common import INLINED

pytestmark = pytest.mark.filterwarnings("ignore::RuntimeWarning")


def recurrence(w, x):
    state, states = np.zeros(len(w)), []
    for row in x:
        state = np.tanh(w @ state + row @ w)
        states.append(state)
    return np.array(states)


def stacked(w, x):
    """A regular matrix for each row of `x`."""
    return w * x[:, None] / len(w) + 3 * np.eye(len(w))


def triangular(w, x):
    n = len(w)
    matrix = w * x[-n:, :1] / n + 3 * np.eye(n)
    solved = scipy.linalg.solve_triangular(matrix, w[0], lower=True, check_finite=False)
    return np.concatenate([x[:-n, 0], solved])


def images(x):
    return x[:, None, None, :] * np.ones((2, 3, 1))


#: Each maps a square matrix and rows of data to as many rows, none of which sees a later one.
MAPS = {
    "matrix times vector": lambda w, x: x @ w[0],
    "two layers": lambda w, x: np.tanh(x @ w) @ w.T,
    "transposed": lambda w, x: np.dot(w, x.T).T,
    "batched": lambda w, x: stacked(w, x) @ stacked(w.T, x),
    "einsum": lambda w, x: np.einsum("ni,ij,nk,kj->nj", x, w, x, w),
    "outer": lambda w, x: np.outer(x @ w[0], w[1]),
    "complex": lambda w, x: np.abs(x @ (w + 1j * w.T)),
    "fourier": lambda w, x: np.fft.rfft(x @ w).real,
    "loop over rows": lambda w, x: np.array([np.tanh(row @ w) @ w for row in x]),
    "recurrence": recurrence,
    "convolve": lambda w, x: np.convolve(x[:, 0], w[0])[: len(x)],
    "filter": lambda w, x: scipy.signal.lfilter(w[0], [1, w[1, 0] / 9], x[:, 0]),
    "conv2d": lambda w, x: functional.conv2d(
        images(x @ w), w[:2, :2] * np.ones((2, 1, 1, 1)), stride=(1, 2), padding=1, groups=2
    ),
    "conv_transpose2d": lambda w, x: functional.conv_transpose2d(
        images(x), w[:2, :2] * np.ones((2, 3, 1, 1))
    ),
    "solve for rows": lambda w, x: np.linalg.solve(w + 9 * np.eye(len(w)), x.T).T,
    "solve with a stack": lambda w, x: np.linalg.solve(stacked(w, x), w[0]),
    "triangular": triangular,
    "inverse": lambda w, x: np.linalg.inv(stacked(w, x)),
    "slogdet": lambda w, x: np.linalg.slogdet(stacked(w, x))[1],
    "det": lambda w, x: np.linalg.det(stacked(w, x) / 3),
    "lstsq": lambda w, x: (np.linalg.pinv(w) @ x.T).T,
    "sparse": lambda w, x: (scipy.sparse.csr_array(w) @ x.T).T,
    "normal density": lambda w, x: scipy.stats.multivariate_normal.logpdf(
        x, w[0], w @ w.T + np.eye(len(w))
    ),
}


def derivatives(rows_of, order):
    def loss(w, x):
        return np.sum(np.sin(rows_of(w, x)[:-2]))

    def everything(w, x):
        found = [ad.grad(loss)(w, x), ad.jvp(lambda w: loss(w, x), (w,), (np.triu(w),))[1]]
        if order > 1:
            found.append(ad.hvp(loss)(w, np.triu(w), x))
            found.append(ad.grad(lambda w: ad.grad(loss)(w, x)[0, 0])(w))
        return found

    return ad.jit(everything)


def check_masked(function, n, rows=12, dtype=float):
    rng = np.random.default_rng(0)
    w = (rng.normal(size=(n, n)) / n**0.5).astype(dtype)
    x = rng.normal(size=(rows, n)).astype(dtype)
    expected = function(w, x)
    x[-2, 0], x[-1] = np.nan, np.inf
    tolerance = 1e-9 if dtype is float else 1e-3
    for got, want in zip(function(w, x), expected, strict=True):
        assert np.isfinite(want).all()
        np.testing.assert_allclose(got, want, rtol=tolerance, atol=tolerance)
    x[-3] = np.nan
    assert np.isnan(function(w, x)[0]).any()


@pytest.mark.parametrize("name", MAPS)
def test_masked_rows_add_nothing_to_second_order(name):
    check_masked(
        on(optimised, derivatives(MAPS[name], 2)), {"det": 5, "triangular": 3}.get(name, 2)
    )


@pytest.mark.parametrize(
    ("name", "n", "rows", "dtype"),
    [
        ("matrix times vector", 40, 3000, "f4"),
        ("two layers", 37, 700, float),
        ("transposed", 9, 9000, "f4"),
        ("batched", 3, 12, float),
        ("recurrence", 3, 40, float),
        ("recurrence", 21, 40, float),
        ("conv2d", 7, 12, float),
        ("conv_transpose2d", 7, 12, float),
        ("solve with a stack", 3, 12, float),
        ("solve with a stack", INLINED + 1, 5, float),
        ("triangular", 7, 12, float),
    ],
)
def test_kernels_redo_what_a_masked_nan_spoils(name, n, rows, dtype):
    check_masked(on(kernel, derivatives(MAPS[name], 1)), n, rows, dtype)


@pytest.mark.parametrize("n", [2, 20])
def test_a_zero_row_of_a_matrix_masks_an_infinite_derivative(n):
    a = np.tril(np.ones((n, n)), -1)
    gradient = ad.grad(lambda x: np.sum(np.sqrt(a @ x)))(np.ones(n))
    np.testing.assert_allclose(gradient, 0.5 / np.sqrt(np.arange(1, n)) @ a[1:])


def test_the_programs_own_product_follows_numpy():
    a, b = np.zeros((20, 20)), np.full((20, 20), np.nan)
    assert np.isnan(ad.value_and_grad(lambda a: np.sum(a @ b))(a)[0])
