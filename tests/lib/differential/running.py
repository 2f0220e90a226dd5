"""Many draws for one overload, and their tally."""

import collections
import contextlib
import random
import warnings
import zlib

import hypothesis
import numpy as np
from hypothesis import strategies as st
from hypothesis.internal.conjecture.providers import AVAILABLE_PROVIDERS, PrimitiveProvider
from lib.differential.comparing import AGREES, REFUSED, Mismatch, outcome
from lib.differential.drawing import Draw

from ad.driver.backends import BACKENDS

MISMATCH = "mismatch"
LEAST_COMPARED = 0.4  # As a share of the draws.


class Uniform(PrimitiveProvider):
    """Independent choices. Hypothesis's own repeat earlier examples, and vary with the constants
    in whatever modules are loaded, so that a seed would not fix them."""

    lifetime = "test_case"
    source = random.Random()

    def draw_integer(self, min_value=None, max_value=None, **hints):
        return self.source.randint(min_value, max_value)

    def draw_boolean(self, p=0.5):
        return self.source.random() < p

    draw_float = draw_string = draw_bytes = None  # A `Draw` chooses only integers.


AVAILABLE_PROVIDERS["uniform"] = Uniform


class Tally:
    def __init__(self):
        self.counts = collections.Counter()
        self.examples = {}  # For each kind of mismatch, the shortest.

    def note(self, kind, example):
        self.examples[kind] = min(self.examples.get(kind, example), example, key=len)


def _explore(entry, draws, seed, attempt, phases):
    @st.composite
    def calls(draw):
        d = Draw(entry, draw)
        return d, d.call(), d.chance(0.2), d.chance(0.25)

    @hypothesis.settings(
        backend="uniform",
        max_examples=draws,
        phases=phases,
        database=None,
        deadline=None,
        suppress_health_check=list(hypothesis.HealthCheck),
        verbosity=hypothesis.Verbosity.quiet,
    )
    @hypothesis.given(calls())
    def run(case):
        attempt(*case)

    Uniform.source.seed(zlib.crc32(f"{entry} {seed}".encode()))
    with warnings.catch_warnings(action="ignore"), np.errstate(all="ignore"):
        run()


def tally(entry, draws, seed=0, backend=None, shrink=False):
    """Draw calls. Unless told a backend, a fifth are optimised, and all are evaluated."""
    found = Tally()

    def attempt(d, call, optimise, open_sizes):
        name = backend or ("optimised" if optimise else "evaluator")
        try:
            return outcome(d, call, BACKENDS[name], open_sizes)
        except Mismatch as mismatch:
            kind, details = mismatch.args
            found.note(kind, f"{call}  # {name}{', open sizes' * open_sizes}\n{details}")
            raise

    def count(*case):
        try:
            found.counts[attempt(*case)] += 1
        except Mismatch:
            found.counts[MISMATCH] += 1

    _explore(entry, draws, seed, count, [hypothesis.Phase.generate])
    if shrink and found.examples:
        with contextlib.suppress(Mismatch):
            _explore(
                entry, draws, seed, attempt, [hypothesis.Phase.generate, hypothesis.Phase.shrink]
            )
    return found


def is_searching(counts, most_refused=0.05):
    """Whether enough draws had values to compare, and few enough were refused."""
    total = sum(counts.values())
    allowed = most_refused * total + 2  # Two more, for the chance in a handful of draws.
    return counts[REFUSED] <= allowed and counts[AGREES] >= LEAST_COMPARED * total
