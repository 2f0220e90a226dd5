"""The work of tracing follows the program's text. It is counted here, and timed in `bench/`."""

import collections

import numpy as np
import pytest
from fuzz.oracle import load
from helpers.support import check, check_value, interpreted

import ad
from ad.trace.python.statements import Walker


@pytest.fixture
def visits(monkeypatch):
    """How often each line of the user's program is traced."""
    counts, run = collections.Counter(), Walker._statement

    def counted(self, body, k):
        counts[getattr(body[k], "lineno", 0)] += not self.frame.is_trusted
        return run(self, body, k)

    monkeypatch.setattr(Walker, "_statement", counted)
    return counts


def program(*lines):
    return load("import numpy as np\ndef f(x):\n" + "".join(f" {line}\n" for line in lines))


def depth_of(block):
    return max((1 + depth_of(inner) for op in block.ops for inner in op.blocks), default=0)


def test_a_nest_is_not_traced_twice_for_each_level(visits):
    loops = [" " * d + f"for i{d} in range(len(x)):" for d in range(7)]
    f = program("s = 0", *loops, " " * 7 + "if i0 >= i6: s += x[i0] * x[i3]", "return s")
    compiled = interpreted(ad.jit(f))
    compiled.history.MAX_SPECIALISATIONS = 0
    x = np.array([0.5, 2.0])
    assert compiled(x) == f(x) and max(visits.values()) <= 2 * 9


def test_types_that_an_inner_loop_widens_late_reach_the_outer_one(rng):
    def f(x):
        a, b, c, total = 0, 0, None, 0
        for u in x:
            for v in x:
                a, b = b, u * v
                c = np.array([a, b])
            total += c[0] * a
        return total

    check(f, rng.normal(size=40))


def test_an_inner_loop_may_compute_what_python_must_know(rng):
    def f(x):
        total = 0.0
        for v in x:
            axis = 0
            for k in range(41):
                axis = k % 2 - axis % 2 + axis
            total += np.outer(x[:2], x[:3]).sum(axis % 2)[0] * v
        return total

    check(f, rng.normal(size=40))


def test_each_loop_that_must_unroll_is_retried_alone(visits):
    lines = ["unlike, s = ('a', 2, 3.0) * 14, x[0]"]
    for _ in range(6):
        lines += ["for k in range(40):", " s = s + x[1] * isinstance(unlike[k], str)"]
    f = program(*lines, "return s")
    check_value(f, np.ones(2))
    assert visits[3] == 1


def test_a_retry_undoes_the_writes_since_its_loop(rng):
    def f(x):
        seen, h = [], 0.0
        x[0] += 1
        for v in x:
            h = np.tanh(h + v * x[:2])
        x[1] *= 2
        seen.append(x[1])
        return h.sum() * len(seen) + seen[0]

    check(f, rng.normal(size=40))


@pytest.mark.parametrize("stop", [0, 7, 39, 50])
def test_many_exits_do_not_nest(stop):
    lines = ["y = x[0]"]
    for k in range(40):
        lines += [f"z{k} = y * x[1] + 0.1", f"y = z{k}", f"if x[2] < {k + 0.5}: return y * {k + 1}"]
    f, x = program(*lines, "return -y * z3"), np.array([1.0, 0.9, stop])
    check(f, x)
    assert depth_of(interpreted(ad.jit(f)).compile((x,), {}).traced.block) <= 2


def test_many_exits_from_an_iteration(rng):
    steps = [
        f" if v > {2 - k / 10}: {'continue' if k else 'break'}\n  s += v * {k}" for k in range(20)
    ]
    check(program("s = 0.0", "for v in x:", *steps, "return s"), rng.normal(size=40))


@pytest.mark.parametrize("kind", ["elif", "match"])
@pytest.mark.parametrize("choice", [0, 13, 31, 32, 60])
def test_a_long_choice_is_made_by_bisection(kind, choice):
    if kind == "elif":
        arms = [f"{'el' * bool(k)}if n == {k}: y = x * {k + 1}" for k in range(32)]
        arms += ["elif False: y = 'never'", "elif n == 32: return x[0]", "else: y = -x"]
    else:
        arms = ["match n:", *(f" case {k}: y = x * {k + 1}" for k in range(32)), " case _: y = -x"]
    f, x = program("n, y = int(x[0]), None", *arms, "return y @ x"), np.array([choice + 0.5, 2])
    check(f, x)
    assert depth_of(interpreted(ad.jit(f)).compile((x,), {}).traced.block) <= 6
