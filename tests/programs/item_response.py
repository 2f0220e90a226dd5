"""Marginal likelihood of a graded-response test with skipped questions, by quadrature."""

import numpy as np
from scipy.special import expit, logsumexp


def loss(items, answers, points=15):
    slopes, gaps = items
    nodes, weights = np.polynomial.hermite_e.hermegauss(points)
    thresholds = np.cumsum(np.logaddexp(0, gaps), axis=1) - 2
    above = expit(slopes[:, None] * (nodes[:, None, None] - thresholds))
    above = np.pad(above, [(0, 0), (0, 0), (1, 1)], constant_values=(1, 0))
    log_p = np.log(-np.diff(above, axis=-1))
    chosen = np.take_along_axis(log_p[None], answers.clip(0)[:, None, :, None], axis=-1)[..., 0]
    per_node = np.sum(chosen, axis=-1, where=(answers >= 0)[:, None])
    return -logsumexp(per_node, b=weights / weights.sum(), axis=1).sum()


def inputs(rng):
    return (rng.uniform(0.7, 1.6, 6), rng.normal(size=(6, 3))), rng.integers(-1, 4, (30, 6))
