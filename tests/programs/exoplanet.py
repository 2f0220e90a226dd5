"""Radial-velocity misfit of planets on eccentric orbits, with an offset for each instrument."""

import numpy as np


def eccentric_anomaly(mean, e, tol=1e-13):
    anomaly = np.where(e < 0.8, mean, np.pi)
    for _ in range(50):
        step = (anomaly - e * np.sin(anomaly) - mean) / (1 - e * np.cos(anomaly))
        anomaly -= step
        if np.all(np.abs(step) < tol):
            return anomaly
    raise ArithmeticError("Kepler's equation did not converge")


def loss(planets, times, velocities, errors, instrument):
    model = np.zeros_like(times)
    for period, amplitude, h, k, phase in planets:
        e, omega = np.hypot(h, k), np.arctan2(k, h)
        anomaly = eccentric_anomaly(np.mod(2 * np.pi * times / period + phase, 2 * np.pi), e)
        true = 2 * np.arctan(np.sqrt((1 + e) / (1 - e)) * np.tan(anomaly / 2))
        model += amplitude * (np.cos(true + omega) + e * np.cos(omega))
    residual, weights = velocities - model, errors**-2
    offsets = np.bincount(instrument, residual * weights) / np.bincount(instrument, weights)
    return np.sum(weights * (residual - offsets[instrument]) ** 2)


def inputs(rng):
    planets = np.array([[11.3, 4.0, 0.1, 0.2, 0.5], [47.0, 9.0, -0.3, 0.1, 2.0]])
    times = np.sort(rng.uniform(0, 90, 60))
    return planets, times, rng.normal(0, 6, 60), rng.uniform(1, 2, 60), np.arange(60) % 3
