"""Fit a GARCH(1, 1) volatility model by maximum likelihood, with SciPy and a compiled gradient."""

import numpy as np
from scipy.optimize import minimize

import ad

TRUTH = np.array([0.05, 0.08, 0.88])  # omega, alpha, beta


def simulate(days, rng):
    omega, alpha, beta = TRUTH
    returns, variance = rng.normal(size=days), omega / (1 - alpha - beta)
    for day in range(days):
        returns[day] *= np.sqrt(variance)
        variance = omega + alpha * returns[day] ** 2 + beta * variance
    return returns


def negative_log_likelihood(theta, returns):
    omega, alpha, beta = theta
    variance, total = returns.var(), 0.0
    for r in returns:
        total += np.log(2 * np.pi * variance) + r * r / variance
        variance = omega + alpha * r * r + beta * variance
    return total / 2


def main():
    returns = simulate(20_000, np.random.default_rng(0))
    objective = ad.value_and_grad(negative_log_likelihood)
    fit = minimize(objective, [0.2, 0.2, 0.5], args=(returns,), jac=True, bounds=[(1e-6, 1)] * 3)
    errors = np.sqrt(np.diag(np.linalg.inv(ad.hessian(negative_log_likelihood)(fit.x, returns))))
    print(f"{len(returns):,} simulated days, fitted in {fit.nfev} evaluations")
    for name, estimate, error, true in zip(("omega", "alpha", "beta"), fit.x, errors, TRUTH):
        print(f"{name:>5} = {estimate:.4f} +/- {error:.4f}  (true value {true})")
    return fit.x, errors


if __name__ == "__main__":
    main()
