"""Negative-binomial likelihood of an age-structured SEIR model with a lockdown and late reports."""

import numpy as np
from scipy import stats


def loss(params, contacts, population, cases, lockdown):
    beta, dispersion = np.exp(params["log_beta"]), np.exp(params["log_k"])
    state = {"S": population.astype(float), "E": np.full(3, 20.0), "I": np.zeros(3)}
    onsets = []
    for day in range(len(cases)):
        mixing = contacts * (params["relief"] if day in range(*lockdown) else 1.0)
        force = beta * mixing.dot(state["I"] / population)
        infected = state["S"] * -np.expm1(-force)
        ill = state["E"] / 3
        flows = {"S": -infected, "E": infected - ill, "I": ill - state["I"] / 5}
        for name, change in flows.items():
            state[name] += change
        onsets.append(ill)
    delay = np.diff(stats.gamma.cdf(np.arange(8), a=2.0, scale=params["delay"]))
    expected = np.apply_along_axis(lambda c: np.convolve(c, delay)[: len(c)], 0, np.array(onsets))
    p = dispersion / (dispersion + expected + 1e-3)
    return -stats.nbinom.logpmf(cases, dispersion, p).sum()


def inputs(rng):
    params = {"log_beta": -3.0, "log_k": 1.5, "relief": 0.4, "delay": 1.3}
    cases = rng.poisson(12, (45, 3))
    return params, rng.uniform(1, 4, (3, 3)), np.array([9000, 25000, 7000]), cases, (15, 30)
