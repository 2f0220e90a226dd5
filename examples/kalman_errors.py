"""Fit a local-level model to the flow of the Nile, with Hessian and sandwich standard errors.

The data are the yearly flows at Aswan from 1871 to 1970, as statsmodels ships them. Its own fit of
the same model is printed for comparison.
"""

import numpy as np
from scipy.optimize import minimize
from statsmodels.datasets import nile
from statsmodels.tsa.statespace.structural import UnobservedComponents

import ad

NAMES = "observation variance", "level variance"


def log_densities(variances, flows):
    """The log-likelihood of each year, given the years before it."""
    noise, drift = variances
    level, uncertainty = 0.0, 1e6
    terms = np.empty(len(flows))
    for year, flow in enumerate(flows):
        surprise, spread = flow - level, uncertainty + noise
        terms[year] = -0.5 * (np.log(2 * np.pi * spread) + surprise**2 / spread)
        gain = uncertainty / spread
        level += gain * surprise
        uncertainty = (1 - gain) * uncertainty + drift
    return terms[1:]  # The first year only tells us where the level starts.


def loss(variances, flows):
    return -log_densities(variances, flows).sum()


def fit(flows):
    """The estimates, their standard errors from the Hessian, and the sandwich ones."""
    objective = ad.value_and_grad(lambda logs: loss(np.exp(logs), flows))
    variances = np.exp(minimize(objective, np.log([flows.var()] * 2), jac=True).x)
    bread = np.linalg.inv(ad.hessian(loss)(variances, flows))
    scores = ad.jacobian(log_densities)(variances, flows)
    sandwich = bread @ scores.T @ scores @ bread
    return variances, np.sqrt(np.diag(bread)), np.sqrt(np.diag(sandwich))


def fit_with_statsmodels(flows):
    model = UnobservedComponents(flows, "local level")
    options = {"disp": False, "method": "nm", "maxiter": 1000, "xtol": 1e-8, "ftol": 1e-12}
    plain, robust = (model.fit(cov_type=kind, **options) for kind in ("approx", "robust_approx"))
    return plain.params, plain.bse, robust.bse


def main():
    flows = nile.load_pandas().data["volume"].to_numpy(float, copy=True)
    fits = {"jitgrad": fit(flows), "statsmodels": fit_with_statsmodels(flows)}
    print(f"{'':35}{'estimate':>10}{'Hessian':>10}{'sandwich':>10}")
    for k, name in enumerate(NAMES):
        for who, columns in fits.items():
            print(f"{name:22}{who:13}" + "".join(f"{column[k]:10.1f}" for column in columns))
    return fits


if __name__ == "__main__":
    main()
