"""Hamiltonian Monte Carlo for a logistic regression, wholly inside `@numba.njit`.

The sampler calls the compiled gradient as it would any Numba function, one chain on each thread.
"""

import time

import numba
import numpy as np

import ad

TRUTH = np.array([1.0, -2.0, 0.5, 0.0])


@ad.value_and_grad
def potential(weights, features, labels):
    """Minus the log-posterior, under a normal prior of standard deviation 10."""
    logits = features @ weights
    return np.sum(np.logaddexp(0, logits) - labels * logits) + np.sum(weights**2) / 200


@numba.njit
def run_chain(draws, features, labels, step, leaps, seed):
    np.random.seed(seed)
    position = np.zeros(draws.shape[1])
    energy, slope = potential(position, features, labels)
    accepted = 0
    for draw in draws:
        momentum = np.random.standard_normal(len(position))
        before = energy + momentum @ momentum / 2
        trial, trial_energy, trial_slope = position, energy, slope
        for _ in range(np.random.randint(1, 2 * leaps)):
            momentum = momentum - step / 2 * trial_slope
            trial = trial + step * momentum
            trial_energy, trial_slope = potential(trial, features, labels)
            momentum = momentum - step / 2 * trial_slope
        if np.log(np.random.random()) < before - trial_energy - momentum @ momentum / 2:
            position, energy, slope = trial, trial_energy, trial_slope
            accepted += 1
        for k in range(len(draw)):
            draw[k] = position[k]
    return accepted / len(draws)


@numba.njit(parallel=True)
def run_chains(draws, rates, features, labels):
    for chain in numba.prange(len(draws)):
        rates[chain] = run_chain(draws[chain], features, labels, 0.05, 8, chain)


def simulate(rows, rng):
    features = rng.normal(size=(rows, len(TRUTH)))
    return features, (rng.logistic(size=rows) < features @ TRUTH).astype(float)


def main(chains=4, length=2500, warm_up=500):
    features, labels = simulate(500, np.random.default_rng(0))
    draws, rates = np.empty((chains, length, len(TRUTH))), np.empty(chains)
    run_chains(np.empty((1, 1, len(TRUTH))), rates, features, labels)  # This call compiles.
    start = time.perf_counter()
    run_chains(draws, rates, features, labels)
    took = time.perf_counter() - start
    kept = draws[:, warm_up:].reshape(-1, len(TRUTH))
    print(f"{chains * length:,} draws in {took:.2f} s, {rates.mean():.0%} accepted")
    for mean, spread, true in zip(kept.mean(axis=0), kept.std(axis=0), TRUTH):
        print(f"{mean:6.2f} +/- {spread:.2f}  (true value {true})")
    return kept, features, labels


if __name__ == "__main__":
    main()
