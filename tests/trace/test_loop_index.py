"""Loops whose body cannot be traced without knowing the index."""

from types import SimpleNamespace

import numpy as np
from helpers.support import check, check_value

import ad


def test_every_trip_runs_when_the_index_names_an_attribute():
    def total(x, holder):
        for k in range(40):
            x = x + getattr(holder, f"w{k}")
        return x

    check_value(total, np.ones(2), SimpleNamespace(**{f"w{k}": float(k) for k in range(40)}))


def test_stop_gradient_passes_on_a_state_that_starts_as_none():
    def total(x):
        state, result = None, 0.0
        for row in x:
            last = ad.stop_gradient(state)
            state = row if last is None else row + 0 * last
            result += np.sum(state**2)
        return result

    check(total, np.arange(80.0).reshape(40, 2) / 80)
