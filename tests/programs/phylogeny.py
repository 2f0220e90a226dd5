"""Likelihood of aligned DNA on a family tree of species, by Felsenstein's pruning."""

import numpy as np
from scipy.linalg import expm

TREE = ((("human", "chimp"), "gorilla"), ("mouse", "rat"))


def rate_matrix(exchange, frequencies):
    rates = np.zeros((4, 4))
    rates[np.triu_indices(4, 1)] = exchange
    rates = (rates + rates.T) * frequencies
    np.fill_diagonal(rates, -rates.sum(axis=1))
    return rates / -np.dot(frequencies, rates.diagonal())


def loss(params, sequences):
    frequencies = params["weights"] / params["weights"].sum()
    rates, lengths = rate_matrix(params["exchange"], frequencies), iter(params["lengths"])

    def partial(node):
        if isinstance(node, str):
            return np.eye(4)[["ACGT".index(base) for base in sequences[node]]]
        return np.prod([partial(child) @ expm(rates * next(lengths)).T for child in node], axis=0)

    return -np.log(partial(TREE) @ frequencies).sum()


def inputs(rng):
    params = {
        "weights": rng.uniform(1, 2, 4),
        "exchange": rng.uniform(0.5, 2, 6),
        "lengths": rng.uniform(0.05, 0.4, 8),
    }
    species = "human", "chimp", "gorilla", "mouse", "rat"
    return params, {name: "".join(rng.choice(list("ACGT"), 50)) for name in species}
