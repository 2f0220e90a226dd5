"""Recover a velocity field from waves recorded around it: python wave_inversion.py [PICTURE].

The solver is plain NumPy with buffers updated in place. Its gradient is given 2 MB, a quarter of
what keeping every step of one shot would take, and the compiler arranges the recomputation.
"""

import sys

import numpy as np
from matplotlib.figure import Figure
from scipy.optimize import minimize

import ad

BACKGROUND = 0.5  # Cells per step. The scheme is stable up to 1 / sqrt(2).


def true_velocity(side):
    z, x = np.mgrid[:side, :side] / side
    fast = np.exp(-((z - 0.4) ** 2 + (x - 0.38) ** 2) / 0.008)
    slow = np.exp(-((z - 0.62) ** 2 / 0.004 + (x - 0.6) ** 2 / 0.02))
    return BACKGROUND * (1 + 0.1 * fast - 0.1 * slow)


def ring(side, count):
    """The rows and columns of points on a circle around the target."""
    angles = 2 * np.pi * np.arange(count) / count
    return np.rint(side * (0.5 + 0.4 * np.array([np.sin(angles), np.cos(angles)]))).astype(int)


def record(velocity, source, receivers, wavelet):
    """The pressure at the receivers, at each step, after a shot at `source`."""
    old, now = np.zeros_like(velocity), np.zeros_like(velocity)
    traces = np.empty((len(wavelet), receivers.shape[1]))
    for t, pulse in enumerate(wavelet):
        mid = now[1:-1, 1:-1]
        laplacian = now[2:, 1:-1] + now[:-2, 1:-1] + now[1:-1, 2:] + now[1:-1, :-2] - 4 * mid
        old[1:-1, 1:-1] = 2 * mid - old[1:-1, 1:-1] + velocity[1:-1, 1:-1] ** 2 * laplacian
        old[source[0], source[1]] += pulse
        old, now = now, old
        traces[t] = now[receivers[0], receivers[1]]
    return traces


def misfit(velocity, sources, receivers, wavelet, observed):
    total = 0.0
    for source, traces in zip(sources, observed):
        total += np.sum((record(velocity, source, receivers, wavelet) - traces) ** 2)
    return total


def draw(truth, estimate, picture):
    figure = Figure(figsize=(8, 3.6), layout="constrained")
    panels = figure.subplots(1, 2)
    for axes, field, title in zip(panels, (truth, estimate), ("Truth", "Estimate")):
        image = axes.imshow(field, cmap="RdBu_r", vmin=truth.min(), vmax=truth.max())
        axes.set(title=title, xticks=[], yticks=[])
    figure.colorbar(image, ax=panels, label="velocity (cells per step)")
    figure.savefig(picture, dpi=110)


def main(picture="wave_inversion.png", side=64, shots=8, iterations=40):
    truth, sources, receivers = true_velocity(side), ring(side, shots).T.copy(), ring(side, 48)
    phase = (np.pi * (np.arange(4 * side) - 24) / 20) ** 2
    wavelet = (1 - 2 * phase) * np.exp(-phase)
    observed = np.array([record(truth, source, receivers, wavelet) for source in sources])
    gradient = ad.value_and_grad(misfit, memory="2MB")

    def objective(flat):
        value, slope = gradient(flat.reshape(side, side), sources, receivers, wavelet, observed)
        return value, slope.ravel()

    start, bounds = np.full(side * side, BACKGROUND), [(0.4, 0.6)] * side**2
    fit = minimize(objective, start, jac=True, bounds=bounds, options={"maxiter": iterations})
    estimate = fit.x.reshape(side, side)
    error = np.linalg.norm(estimate - truth) / np.linalg.norm(BACKGROUND - truth)
    print(f"misfit {objective(start)[0]:.3g} -> {fit.fun:.3g} in {fit.nfev} gradients")
    print(f"{error:.1%} of the velocity error remains; saved {picture}")
    draw(truth, estimate, picture)
    return error


if __name__ == "__main__":
    main(*sys.argv[1:2])
