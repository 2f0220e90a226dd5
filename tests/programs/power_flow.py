"""Line losses of an electricity grid, solved by Gauss-Seidel sweeps on complex voltages."""

from dataclasses import dataclass

import numpy as np


@dataclass
class Line:
    start: int
    end: int
    resistance: float
    reactance: float

    @property
    def admittance(self):
        return 1 / complex(self.resistance, self.reactance)


def loss(reactive, active, lines):
    n = len(active)
    grid = np.zeros((n, n), dtype=complex)
    for line in lines:
        ends = [line.start, line.end]
        grid[np.ix_(ends, ends)] += line.admittance * np.array([[1, -1], [-1, 1]])
    power, voltage = active + 1j * reactive, np.ones(n, complex)
    while True:
        before = voltage.copy()
        for bus in range(1, n):
            others = grid[bus] @ voltage - grid[bus, bus] * voltage[bus]
            voltage[bus] = (np.conj(power[bus] / voltage[bus]) - others) / grid[bus, bus]
        if np.abs(voltage - before).max() < 1e-13:
            break
    return (voltage * (grid @ voltage).conj()).real.sum() + np.sum((abs(voltage) - 1) ** 2)


def inputs(rng):
    pairs = [(0, k) for k in range(1, 7)] + [(k, k + 1) for k in range(1, 6)]
    lines = [Line(a, b, rng.uniform(0.01, 0.03), rng.uniform(0.05, 0.1)) for a, b in pairs]
    return rng.normal(0, 0.1, 7), rng.uniform(-0.5, 0.1, 7), lines
