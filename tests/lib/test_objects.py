"""SciPy's and NumPy's callable objects, made outside the function."""

import numpy as np
import pytest
import scipy.stats
from helpers.support import assert_same, check, interpreted
from scipy import interpolate

import ad

X = np.random.default_rng(0).uniform(0.1, 2.9, 12)
KNOTS = np.linspace(0, 3, 7) ** 2
VALUES = np.sin(KNOTS)


@pytest.mark.parametrize(
    "curve",
    [
        interpolate.CubicSpline(KNOTS, np.c_[VALUES, KNOTS]),
        interpolate.CubicSpline([0, 1, 2], [1, 3, 1], bc_type="periodic"),
        interpolate.Akima1DInterpolator(KNOTS, VALUES),
        interpolate.make_interp_spline(KNOTS, VALUES),
        interpolate.interp1d(KNOTS, VALUES),
        interpolate.interp1d(KNOTS, VALUES, "cubic", fill_value="extrapolate"),
        interpolate.RegularGridInterpolator((KNOTS, KNOTS), np.outer(KNOTS, VALUES)),
        np.polynomial.Chebyshev.fit(KNOTS, VALUES, 3),
        np.poly1d([1.0, 2.0, 3.0]),
        scipy.stats.t(4, scale=2.0).cdf,
        scipy.stats.gamma(2.0).logpdf,
    ],
    ids=lambda curve: type(curve).__name__,
)
def test_a_curve(curve):
    check(lambda x: np.sum(curve(x) ** 2), X)


def test_a_changed_curve_is_seen():
    curve = interpolate.CubicSpline(KNOTS, VALUES)
    compiled = interpreted(ad.jit(lambda x: curve(x) + curve.derivative()(x)))
    before = compiled(X)
    curve.c *= 2
    assert_same(compiled(X), 2 * before)


def test_frozen_distributions():
    counts, joint = (
        scipy.stats.poisson(3),
        scipy.stats.multivariate_normal([0, 1], [[2, 1], [1, 2]]),
    )
    check(lambda x: np.sum(x * counts.pmf(x > 1)) + joint.pdf(x[:2]), X)
