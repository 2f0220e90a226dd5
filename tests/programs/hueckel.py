"""Self-consistent Hueckel energy of a conjugated molecule, as a function of its geometry."""

import numpy as np


def loss(coordinates, bonds, electrons, repulsion=0.4):
    n = len(coordinates)
    core, springs = np.zeros((n, n)), 0
    for a, b in bonds:
        length = np.linalg.norm(coordinates[a] - coordinates[b])
        core[a, b] = core[b, a] = -2.4 * np.exp(-(length - 1.4) / 0.3)
        springs += 20 * (length - 1.5) ** 2
    charge = np.ones(n)
    for _ in range(12):
        levels, orbitals = np.linalg.eigh(core + repulsion * np.diag(charge - 1))
        occupied = orbitals[:, : electrons // 2]
        charge = 0.5 * charge + np.einsum("ik,ik->i", occupied, occupied)
    return 2 * levels[: electrons // 2].sum() + springs


def inputs(rng):
    chain = np.c_[1.25 * np.arange(21), 0.7 * (np.arange(21) % 2)]
    bonds = [(k, k + 1) for k in range(20)] + [(0, 2)]
    return chain + rng.normal(0, 0.03, chain.shape), bonds, 20
