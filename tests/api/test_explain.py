"""What `ad.explain` says."""

import numpy as np
import pytest

import ad

THETA = np.linspace(0.2, 0.9, 8)

pytestmark = pytest.mark.usefixtures("compiled")


def relax(theta, steps):
    state = np.ones(8)
    for scale in (np.sin, np.cos):
        theta = scale(theta)
    for _ in range(steps):
        state = np.tanh(theta * state)
    return state.sum()


def findings(compiled, *args):
    """What is said under each line of source."""
    found = {}
    for line in str(ad.explain(compiled, *args)).splitlines():
        if not line.startswith(" "):
            under = found[line.partition(": ")[2]] = []
        else:
            under.append(line.strip())
    return found


def test_loops_and_tapes_are_listed_by_line():
    found = findings(ad.grad(relax), THETA, 64)
    assert found["for scale in (np.sin, np.cos):"] == ["loop unrolled"]
    assert found["for _ in range(steps):"][:2] == [
        "loop kept",
        "tape of 8 KB; nothing is run twice",
    ]
    assert found["state = np.tanh(theta * state)"][0].startswith("each iteration tapes")


def test_the_schedule_is_the_one_for_these_arguments():
    gradient = ad.grad(relax, memory="64KB")
    text = str(ad.explain(gradient, THETA, 10_000))
    assert "a full tape would take 1.221 MB; its budget is 64 KB" in text
    assert "recompute factor 2.00" in text
    assert gradient.compilations == 0


def test_copies_inside_loops_are_listed():
    def keeps_the_old_array(x, steps):
        total = 0.0
        for i in range(steps):
            before = x.copy()
            x[i] = total
            total += before @ x
        return total

    assert [array for _, array in ad.explain(keeps_the_old_array, np.ones(50), 9).copies] == [
        "f64[50]"
    ]
    assert ad.explain(ad.grad(relax), THETA, 64).copies == []


def test_every_stage_is_at_hand():
    explanation = ad.explain(ad.grad(relax), THETA, 64)
    assert "reversed" in explanation.adjoint and "reversed" not in explanation.primal
    assert "tanh" in explanation.loop_ir
    assert "define" in explanation.llvm and "text" in explanation.assembly


def test_a_large_tape_that_is_cheap_to_make_is_recomputed_within_the_budget():
    def spread(rate, steps):
        heat = np.ones(4096)
        for _ in range(steps):
            heat = heat * rate + 1
        return heat.sum()

    texts = [str(ad.explain(ad.grad(spread), np.ones(4096), steps)) for steps in (100, 2000)]
    assert ["recomputed" in text for text in texts] == [False, True]
