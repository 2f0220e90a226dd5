"""A short, seeded share of the random programs. `campaign.py` runs many."""

import collections
import contextlib

import pytest
from fuzz import grammar, oracle
from hypothesis import HealthCheck, Phase, given, note, settings

from ad import TraceError


@pytest.mark.parametrize(
    "backends, count", [(oracle.EVALUATORS, 150), (oracle.ALL_BACKENDS, 12)], ids=["ir", "kernel"]
)
def test_random_programs_agree_with_python(backends, count, monkeypatch):
    monkeypatch.setenv("AD_VERIFY", "1")
    monkeypatch.setenv("AD_CANARIES", "1")
    tally = collections.Counter()

    @settings(
        max_examples=count,
        derandomize=True,
        database=None,
        deadline=None,
        phases=[Phase.generate, Phase.shrink],
        suppress_health_check=list(HealthCheck),
    )
    @given(grammar.programs)
    def run(program):
        note(program.source)
        tally["tried"] += 1
        with contextlib.suppress(TraceError, oracle.Unstable):
            oracle.check(program, backends)
            tally["agreed"] += 1

    run()
    assert tally["agreed"] >= 0.7 * tally["tried"]
