import runpy
from pathlib import Path

import numpy as np
from scipy.optimize import minimize

import ad

EXAMPLES = Path(__file__).parents[2] / "examples"


def test_kalman_standard_errors_match_statsmodels():
    fits = runpy.run_path(EXAMPLES / "kalman_errors.py")["main"]()
    np.testing.assert_allclose(fits["jitgrad"], fits["statsmodels"], rtol=1e-3)


def test_hmc_draws_are_near_the_laplace_approximation():
    example = runpy.run_path(EXAMPLES / "hmc_njit.py")
    draws, *data = example["main"](length=1500)
    potential = example["potential"]
    mode = minimize(potential, np.zeros(4), args=tuple(data), jac=True).x
    spread = np.sqrt(np.diag(np.linalg.inv(ad.hessian(potential.function)(mode, *data))))
    assert np.all(np.abs(draws.mean(axis=0) - mode) < 0.3 * spread)
    np.testing.assert_allclose(draws.std(axis=0), spread, rtol=0.1)
