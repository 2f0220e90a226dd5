"""The tape budget, forward mode and `ad.checkpoint`, as a user meets them."""

import gc
import re
import runpy
import weakref
from pathlib import Path

import numpy as np
import pytest
from helpers.support import assert_same, check_gradient, interpreted

import ad

THETA = np.linspace(0.2, 0.9, 8)

pytestmark = pytest.mark.usefixtures("compiled")


def relax(theta, steps):
    state = np.ones(8)
    for t in range(steps):
        state = np.sin(theta * state + 0.01 * t)
    return state.sum()


def until_settled(theta, limit):
    state, clock = np.ones(8), 0.0
    while clock < limit:
        state = np.sin(theta * state + clock)
        clock += 0.1 + 0.1 * state[0] ** 2
    return state.sum()


def rotating(theta, steps):
    old, now, misfit = np.zeros(40), np.zeros(40), []
    for t in range(steps):
        old[1:-1] = 2 * now[1:-1] - old[1:-1] + theta[t % 8] * np.diff(now, 2)
        old[20] += np.sin(0.3 * t)
        old, now = now, old
        misfit.append(now[5] ** 2)
    return np.sum(misfit)


def nested(theta, steps):
    state = np.ones(8)
    for _ in range(steps // 20):
        for k in range(steps):
            state[k % 8] = np.sin(state[(k + 1) % 8] * theta[k % 8]) + 0.5 * state[k % 8]
    return state.sum()


@pytest.mark.parametrize("f", [relax, until_settled, rotating, nested])
def test_compiled_segments_agree_with_the_full_tape(f):
    whole, bounded = interpreted(ad.grad(f)), ad.grad(f, memory="4KB")
    for steps in (101, 0, 1, 2, 59):
        assert_same(bounded(THETA, steps), whole(THETA, steps))


def test_a_function_is_compiled_again_only_when_its_tape_outgrows_the_budget():
    gradient = interpreted(ad.grad(relax, memory="4KB"))
    for steps, compilations in ((20, 1), (30, 1), (200, 2), (20, 2)):
        assert_same(gradient(THETA, steps), interpreted(ad.grad(relax))(THETA, steps))
        assert gradient.compilations == compilations


@pytest.mark.parametrize("ends_on_data", [False, True])
def test_effects_happen_once(ends_on_data, capsys):
    def noisy(theta, rng, visits, steps):
        state = np.full(8, rng.normal())
        for t in range(steps):
            state = np.sin(theta * state + rng.normal(size=8))
            visits[t] += 1
            print(t)
            if ends_on_data and state.sum() > 100:
                break
        return state.sum()

    def outcome(memory):
        rng, visits = np.random.default_rng(0), np.zeros(50)
        gradient = interpreted(ad.grad(noisy, memory=memory))(THETA, rng, visits, 50)
        assert capsys.readouterr().out.split() == [str(t) for t in range(50)]
        return gradient, visits, rng.random()

    assert_same(outcome(600), outcome("1MB"))


def test_too_small_a_budget_states_the_minimum():
    with pytest.raises(ad.TraceError, match=r"(?s)too small.*for t in range") as caught:
        interpreted(ad.grad(relax, memory=50))(THETA, 30)
    least = int(re.search(r"minimum of (\d+) bytes", str(caught.value))[1])
    gradient = interpreted(ad.grad(relax, memory=least))
    assert_same(gradient(THETA, 30), interpreted(ad.grad(relax))(THETA, 30))
    with pytest.raises(ad.TraceError, match="too small"):
        interpreted(ad.grad(relax, memory=least - 1))(THETA, 30)


def test_a_failed_allocation_leaves_the_function_usable():
    gradient = ad.grad(relax, memory=2**62)
    before = gradient(THETA, 30)
    with pytest.raises(MemoryError):
        gradient(THETA, 2**52)
    assert_same(gradient(THETA, 30), before)


def test_the_tape_is_released_with_the_function():
    gradient = ad.grad(relax)
    gradient(THETA, 30)
    workspace = weakref.ref(gradient.__call__.__globals__["workspace"])
    del gradient
    gc.collect()
    assert workspace() is None


def test_the_wave_inversion_recovers_the_field(tmp_path):
    example = runpy.run_path(Path(__file__).parents[2] / "examples" / "wave_inversion.py")
    assert example["main"](tmp_path / "field.png", side=40, shots=5, iterations=20) < 0.5
    assert (tmp_path / "field.png").stat().st_size


def test_second_derivatives_through_segments():
    def curvature(theta, memory):
        return ad.grad(lambda x: (ad.grad(relax, memory=memory)(x, 40) ** 2).sum())(theta)

    both = interpreted(ad.jit(lambda theta: (curvature(theta, 600), curvature(theta, "1MB"))))
    assert_same(*both(THETA))


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
def test_a_few_scalars_need_no_tape(dtype):
    def smooth(weights, level, xs):
        for x in xs:
            level = weights[0] * level + weights[1] * np.tanh(x * level)
        return level

    args = np.array([0.8, 0.3], dtype), 0.5, np.linspace(0, 1, 50)
    forward = interpreted(ad.grad(smooth, (0, 1), memory=0))
    assert "forward mode" in str(ad.explain(forward, *args))
    assert_same(forward(*args), interpreted(ad.grad(smooth, (0, 1, 2)))(*args)[:2])


def layer(x, theta):
    return np.tanh(np.exp(np.sin(x) * theta) - 1)


def deep(theta, block):
    x = theta * np.ones((5, 8))
    for _ in range(30):
        x = block(block(x, theta), theta)
    return x.sum()


def test_a_checkpoint_tapes_less_and_changes_nothing():
    gradient, marked = interpreted(ad.grad(deep)), ad.checkpoint(layer)
    assert_same(gradient(THETA, marked), gradient(THETA, layer))
    texts = [str(ad.explain(gradient, THETA, block)) for block in (marked, layer)]
    marked_size, plain_size = (float(re.search(r"tape of (\S+) KB", text)[1]) for text in texts)
    assert marked_size == 30 * 2 * 320 / 1024 < plain_size


def test_a_checkpoint_is_recomputed_in_the_kernel():
    def loss(theta):
        return (ad.checkpoint(layer)(theta, theta) ** 2).sum()

    check_gradient(loss, THETA, compile=True)
    assert ad.explain(ad.grad(loss), THETA).adjoint.count("= exp") == 2


def test_a_checkpoint_repeats_no_effect_and_may_hold_loops_and_writes():
    def shake(x, rng):
        x *= rng.normal()
        for k in range(20):
            x[k % 8] = np.sin(x[k % 8] + rng.normal())

    def loss(theta, rng, step):
        x = theta.copy()
        step(x, rng)
        return (x * theta).sum()

    def outcome(step):
        rng = np.random.default_rng(0)
        return interpreted(ad.grad(loss))(THETA, rng, step), rng.random()

    assert_same(outcome(ad.checkpoint(ad.checkpoint(shake))), outcome(shake))
