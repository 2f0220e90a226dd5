"""Fuel use and delay of noisy drivers on a ring road, under the intelligent-driver model."""

from collections import deque
from types import SimpleNamespace

import numpy as np


def acceleration(driver, speed, gap, closing):
    wanted = 2 + np.maximum(0, speed * driver.headway + speed * closing / (2 * driver.push**0.5))
    return driver.push * (1 - (speed / driver.limit) ** 4 - (wanted / gap) ** 2)


def loss(settings, start, road, seed, seconds=12.0, dt=0.2):
    driver, rng = SimpleNamespace(**settings), np.random.default_rng(seed)
    position, speed = start.copy(), np.full(start.shape, 5.0)
    intentions = deque([np.zeros(len(start))] * 3, maxlen=3)
    t, fuel, speeds = 0.0, 0.0, np.empty((0, len(start)))
    while t < seconds:
        gap = (np.roll(position, -1) - position) % road - 4
        assert gap.min() > 0, f"collision at {t:.1f} s"
        intentions.append(acceleration(driver, speed, gap, speed - np.roll(speed, -1)))
        push = intentions[0] + rng.normal(0, driver.noise, size=len(speed))
        speed = (speed + dt * push).clip(min=0)
        position += dt * speed
        fuel += dt * np.select([push > 0, push > -0.2], [push * speed, 0.1], default=0).sum()
        speeds = np.vstack([speeds, speed])
        t += dt
    return 0.01 * fuel - np.median(speeds[-10:]) + speeds.std(axis=1, ddof=1).max()


def inputs(rng):
    settings = {"headway": 1.2, "push": 1.1, "limit": 14.0, "noise": 0.1}
    return settings, 25.0 * np.arange(10) + rng.uniform(0, 5, 10), 250.0, 7
