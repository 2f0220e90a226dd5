"""Nothing is frozen, effects happen once, and versions are reused."""

import dataclasses
import sys
import types

import numpy as np
import pytest
from helpers.support import assert_same, check, check_value, interpreted

import ad

SCALE = 2.0
CALLS = 0


def helper(x):
    return x + 1


def test_globals_cells_attributes_and_helpers_are_read_on_each_call(monkeypatch):
    class Settings:
        power = 2.0

    table, mode, settings = np.ones(2), "plain", Settings()

    def f(x):
        return helper(x) ** settings.power * SCALE * table * (1 if mode == "plain" else -1)

    fast, x, module = ad.jit(f), np.array([1.0, 2.0]), sys.modules[__name__]
    changes = [
        lambda: None,
        lambda: monkeypatch.setattr(module, "SCALE", 3.0),
        lambda: table.fill(5),
        lambda: setattr(Settings, "power", 3.0),
        lambda: setattr(settings, "power", 0.5),
        lambda: monkeypatch.setattr(module, "helper", lambda x: x + 2),
    ]
    for change in changes:
        change()
        assert_same(fast(x), f(x))
    mode, table = "negated", np.arange(2)
    assert_same(fast(x), f(x))


def test_writes_to_outside_state_happen_once_per_call(monkeypatch):
    monkeypatch.setattr(sys.modules[__name__], "CALLS", 0)
    state, log, totals, last = types.SimpleNamespace(h=None), [], {"sum": 0.0}, 0.0

    def f(x):
        global CALLS
        nonlocal last
        CALLS += 1
        state.h = x * 2 if state.h is None else state.h + x
        log.append(float(x[0]))
        totals["sum"] += x[1]
        last = x[0]
        return state.h[0] ** 2

    gradient = ad.grad(f)
    for k in range(30):
        gradient(np.array([k, 1.0]))
    assert (CALLS, log, totals, last) == (30, list(range(30)), {"sum": 30}, 29)
    assert_same(state.h, np.array([435.0, 31.0]))
    assert gradient.compilations <= 6


def test_series_of_many_lengths_compile_three_times(rng):
    def f(a, x, y):
        h = 0.0
        for u, v in zip(x, y):
            h = a * h + u * v
        return h + np.sum(x * y)

    fast = ad.value_and_grad(f)
    for n in rng.integers(2, 500, 200):
        x, y = rng.normal(size=(2, n))
        assert fast(0.5, x, y)[0] == pytest.approx(f(0.5, x, y))
    assert fast.compilations == 3
    assert fast(0.5, x, y[:1])[0] == pytest.approx(f(0.5, x, y[:1]))


def test_new_numbers_do_not_recompile():
    def f(x, step, rate):
        for _ in range(step):
            x = x * (1 - rate**step)
        return x[step % 3] + (step if step > 4 else 0)

    fast, x = ad.jit(f), np.arange(3.0)
    for step in range(10):
        assert fast(x, step, 0.1 * step) == pytest.approx(f(x, step, 0.1 * step))
    assert fast.compilations == 1


def test_ints_that_python_needs_select_the_version():
    fast, x = ad.jit(lambda x, axis: x.sum(axis)), np.eye(2, 3)
    for axis in (0, 1, -1, 0):
        assert_same(fast(x, axis), x.sum(axis))
    assert fast.compilations == 3


def test_strided_read_only_and_byte_swapped_arrays_just_work():
    def f(out, x):
        out += x

    fast, base, x = ad.jit(f), np.zeros((2, 3)), np.arange(3.0)
    for given in (x, np.broadcast_to(x, 3), x.astype(">f8"), x.tolist(), np.repeat(x, 2)[::2]):
        fast(base[0, ::-1], given)
    assert_same(base, np.array([[10.0, 5, 0], [0, 0, 0]]))
    with pytest.raises(ValueError, match="read-only"):
        fast(np.broadcast_to(x, 3), x)


def test_objects_that_become_one_are_noticed():
    def f(a, b):
        a.v += 1.0
        return b.v

    fast, one = ad.jit(f), types.SimpleNamespace(v=1.0)
    assert fast(types.SimpleNamespace(v=1.0), one) == 1.0
    assert fast(one, one) == 2.0
    assert fast(types.SimpleNamespace(v=1.0), one) == 2.0


def test_an_argument_that_is_returned_is_the_same_object():
    x = np.ones(2)
    assert ad.jit(lambda x: x)(x) is x


@dataclasses.dataclass
class Model:
    weights: dict
    bias: float
    repeats: int
    name: str = "model"


def test_a_gradient_has_the_structure_of_its_argument():
    def f(m):
        return sum(m.weights["w"][0][0] * m.weights["k"] for _ in range(m.repeats)) + m.bias**2

    got = ad.grad(f)(Model({"w": [np.float32([2, 3])], "k": 5}, 1.5, 3))
    assert_same(got, Model({"w": [np.float32([15, 0])], "k": 6.0}, 3.0, 0.0))


def test_long_lists_of_numbers_are_one_input():
    gradient = ad.grad(lambda xs: sum(v * v for v in xs))
    assert gradient(list(range(1000))) == [2.0 * k for k in range(1000)]
    assert len(gradient.versions[0].traced.inputs) == 1


def test_a_captured_array_is_constant_even_when_it_is_the_argument():
    x = np.array([3.0])
    assert_same(ad.grad(lambda y: (x * y)[0])(x), x)


def test_a_function_without_source_runs_on_tracers():
    namespace = {"np": np, "k": 2.0, "log": []}
    exec("def f(x):\n    log.append(x[0])\n    return np.sum(np.sin(x) * k)", namespace)
    gradient, x = ad.grad(namespace["f"]), np.arange(3.0)
    assert_same(gradient(x), 2 * np.cos(x))
    namespace["k"] = 3.0
    assert_same(gradient(x), 3 * np.cos(x))
    assert namespace["log"] == [0.0, 0.0]


def test_edited_source_is_not_trusted(tmp_path):
    file, namespace = tmp_path / "edited.py", {}
    file.write_text("def f(x):\n    return x * 2\n")
    exec(compile(file.read_text(), str(file), "exec"), namespace)
    file.write_text("def f(x):\n    return x * 3\n")
    assert ad.jit(namespace["f"])(1.0) == 2.0


def test_lambdas_on_one_line_are_told_apart():
    fs = [lambda x: x if x > 0 else 0.0, lambda x: (lambda y: -y if y > 0 else y)(x)]
    assert [ad.jit(f)(2.0) for f in fs] == [2.0, -2.0]


def test_print_happens_at_run_time_in_order(capsys):
    def f(x):
        for k in range(len(x)):
            if x[k] > 0:
                print(f"x[{k}] = {x[k]:.1f}", x[:1], sep=" | ")
        return x[0]

    gradient = ad.grad(f)
    gradient(np.array([1.0, -1.0] + [0.0] * 40))
    gradient(np.array([-1.0, 2.0] + [0.0] * 40))
    assert capsys.readouterr().out == "x[0] = 1.0 | [1.]\nx[1] = 2.0 | [-1.]\n"


@dataclasses.dataclass
class Trial:
    samples: np.ndarray
    labels: list
    kind: str
    link: tuple


def trials(rng, count):
    sizes, kinds = rng.integers(1, 9, count), rng.choice(["go", "stop"], count).tolist()
    return [
        Trial(rng.normal(size=(n, 2)), rng.integers(0, 3, n + 1).tolist(), kind, (int(n), 0.5))
        for n, kind in zip(sizes, kinds)
    ]


def test_a_long_list_of_ragged_records_stays_one_loop(rng):
    def f(w, data):
        total = 0.0
        for trial in data:
            sign = 1 if trial.kind == "go" else -1
            total += sign * np.sum(trial.samples @ w[:2]) ** 2 * trial.link[1]
            total += sum(w[k] for k in trial.labels) / trial.link[0]
        return total

    fast, w = ad.value_and_grad(f), rng.normal(size=3)
    for count in (300, 300, 500):
        data = trials(rng, count)
        assert fast(w, data)[0] == pytest.approx(f(w, data))
    assert fast.compilations == 2 and len(list(fast.versions[0].traced.block.walk())) < 300


def test_items_of_a_long_list_can_be_changed_and_differentiated(rng):
    def shrink(data):
        for trial in data:
            trial.samples *= 0.5
            trial.kind = "done"

    check_value(shrink, trials(rng, 20))
    check(lambda rows: sum(np.sum(r * r) for r in rows), [t.samples for t in trials(rng, 20)])


def test_a_length_that_is_capped_by_a_constant_is_still_open():
    def f(x):
        n = len(x[:6])
        return np.arange(n) @ np.eye(n) @ np.tri(n) @ x[:6]

    fast = interpreted(ad.jit(f))
    for n in (8, 9, 10, 4):
        assert fast(np.arange(n + 0.0)) == f(np.arange(n + 0.0))
