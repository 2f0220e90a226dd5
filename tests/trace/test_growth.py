"""The work of tracing follows the program's text. It is counted here, and timed in `bench/`."""

import collections

import numpy as np
import pytest
from fuzz.oracle import load
from helpers.support import check, check_value, interpreted

import ad
from ad.trace import context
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


def reactions(kind):
    rng = np.random.default_rng(0)
    sides = (rng.choice(30, rng.integers(1, 4), replace=False) for _ in range(60))
    return [
        {"takes": kind({f"S{i}": 1 + int(i) % 2 for i in side}), "rate": rng.random()}
        for side in sides
    ]


INDEX = {f"S{i}": i for i in range(30)}


def orders(reaction, c):
    return reaction["rate"] * sum(c[INDEX[name]] ** n for name, n in reaction["takes"].items())


def lookups(reaction, c):
    takes = reaction["takes"]
    return c[0] * takes.get("S3", 0) + (c[1] * takes["S4"] if "S4" in takes else len(takes))


def members(reaction, c):
    takes = reaction["takes"]
    assert isinstance(takes, (tuple, list))
    return c[INDEX[takes[0]]] * sum(c[INDEX[name]] for name in takes)


@pytest.mark.parametrize(
    "kind, term", [(dict, orders), (dict, lookups), (tuple, members), (list, members)]
)
def test_records_of_unequal_size_stay_a_loop(kind, term, rng):
    data = reactions(kind)

    def f(c):
        return sum(term(reaction, c) for reaction in data)

    check(f, c := rng.random(30))
    assert not any(
        "unrolled" in x for x in interpreted(ad.jit(f)).compile((c,), {}).traced.notes.values()
    )


@pytest.mark.parametrize(
    "kind, use",
    [
        (tuple, lambda takes: takes == ("S29",)),
        (tuple, lambda takes: len(takes + ("S1",)) + len(takes[1:])),
        (dict, lambda takes: len(takes.keys() & {"S1", "S2"})),
        (dict, lambda takes: takes.setdefault("S1", 5)),
    ],
)
def test_any_other_use_of_such_a_record_is_right_too(kind, use):
    check_value(lambda data: [use(reaction["takes"]) for reaction in data], reactions(kind)[:12])


def test_lists_that_grow_inside_records_stay_a_loop(rng):
    def search(scores):
        beams = [(0, [0])]
        for step in scores:
            longer = [(s + step[path[-1], w], path + [w]) for s, path in beams for w in range(3)]
            beams = sorted(longer, key=lambda beam: -beam[0])[:2]
        return np.array(beams[0][1])

    check_value(search, scores := rng.normal(size=(40, 3, 3)))
    block = interpreted(ad.jit(search)).compile((scores,), {}).traced.block
    assert sum(1 for _ in block.walk()) < 1000


def test_a_trace_that_grows_past_the_limit_names_the_line(monkeypatch):
    monkeypatch.setattr(context, "MAX_STEPS", 3000)
    loops = [" " * d + "for _ in ('a', 'b', 'c', 'd'):" for d in range(10)]
    f = program("y = x", *loops, " " * 10 + "y = np.sin(y) * x", "return y")
    with pytest.raises(ad.TraceError, match="over 3,000 steps") as caught:
        interpreted(ad.jit(f))(1.0)
    assert "np.sin(y)" in str(caught.value.line)
