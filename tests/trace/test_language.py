"""Python constructs: each program must match plain Python in value, effects and derivative."""

import collections
import copy
import dataclasses
import functools
import itertools
import math
import operator
from typing import NamedTuple

import numba
import numpy as np
import pytest
from helpers.support import check, check_value

PROGRAMS = []
program = PROGRAMS.append


@program
def break_and_continue(x):
    total = 0
    for i, v in enumerate(x):
        if v < 0:
            continue
        if v > 1.2:
            break
        total += (i + 1) * np.sqrt(v)
    return total + i


@program
def return_from_nested_loops(x):
    for i in range(len(x)):
        for j in range(i):
            if x[i] * x[j] > 0.8:
                return x[i] * x[j] ** 2
    return x[0]


@program
def while_with_else(x):
    k = 0
    while k < len(x):
        if x[k] > 50:
            break
        k += 1
    else:
        return x[1] ** 2
    return x[k]


@program
def for_with_else(x):
    for v in x:
        if v > 1:
            break
    else:
        raise ValueError("nothing is large")
    return v * v


@program
def endless_loop_with_return(x):
    p = 1.0
    while True:
        p = p * (1.5 + x[0] ** 2)
        if p > 100:
            return p


@program
def short_circuits(x):
    k = 0
    while k < len(x) and x[k] < 50:
        k += 1
    return (0 < x[0] < 1 or x[1]) * x[k - 1] + (x[2] and x[3])


@program
def previous_starts_as_none(x):
    previous, total = None, 0.0
    for v in x:
        if previous is not None:
            total += (v - previous) ** 2
        previous = v
    return total


@program
def best_so_far(x):
    best = None
    for k in range(len(x) - 1):
        if best is None or x[k] > best[0]:
            best = x[k], x[k : k + 2]
    return best[0] * best[1][1]


@program
def scalar_accumulator_becomes_array(x):
    total = 0
    for v in x:
        total = total + v * x
    return total[3]


@program
def accumulator_with_unknown_count(x):
    total = 0
    for k in range(int(3 + x[0] ** 2)):
        total = total + k * x
    return total[3]


@program
def name_reused_with_another_type(x):
    w, total = "unused", 0.0
    for v in x:
        w = x * v
        total += w[2]
    return total + w[1]


@program
def comprehensions(x):
    kept = [v * w for v in x[:12] if v > 0 for w in x[:10]]
    table = {name: x[k] for k, name in enumerate("abc")}
    return sum(kept) + sum(v**2 for v in x) + table["b"] + len(kept) + len({1, 2})


def windows(x, size):
    for start in range(0, len(x) - size, size):
        if x[start] > 2.5:
            return
        yield x[start : start + size]


def both_ways(x):
    yield from x
    yield from reversed(x)


@program
def generators(x):
    total = 0.0
    for k, part in enumerate(windows(x, 3)):
        total += k * part[0] * part[-1]
        if total > 5:
            break
    return total + sum(a * b for a, b in zip(both_ways(x), x)) + next(v for v in x if v > 1)


@program
def iterators_are_used_up(x):
    items = iter(x)
    first, total = next(items), 0.0
    for v in items:
        total += v * first
    return total + next(items, 7.0)


@program
def iterator_tools(x):
    sums = list(itertools.accumulate(x, lambda a, b: 0.5 * a + b))
    pairs = sum(a * b for a, b in itertools.combinations(x[:12], 2))
    grid = sum(x[i] * x[j] for i, j in itertools.product(range(9), range(2, 14)))
    rest = sum(itertools.chain(itertools.islice(x, 1, 20, 3), map(abs, x), filter(None, x)))
    folded = functools.reduce(operator.mul, x[:10]) + sum(b - a for a, b in itertools.pairwise(x))
    cycled = sum(v * w for v, w in zip(x, itertools.cycle([1.0, -2.0, 3.0])))
    return sums[-1] + pairs + grid + rest + folded + cycled


@program
def builtins(x):
    q, r = divmod(7 * x[0], 0.9)
    extremes = max(x) * min(x[0], x[1], 0.3) + max(x, key=abs) + min((), default=2)
    flags = any(v > 1 for v in x) + all(v > 1 for v in x)
    return q + r + extremes + flags + round(3 * x[2]) * float(x[3]) + pow(x[4], 2) + int(x[5])


@program
def sorting(x):
    table = {"b": x[0], "a": x[1]}
    ordered = sorted(x, reverse=True)
    return ordered[1] * sorted([x[3], x[4], x[5]])[0] + sorted(table.items())[0][1]


@program
def list_grows_and_is_read(x):
    ys = [x[0], x[1]]
    for v in x[2:]:
        ys.append(0.5 * ys[-1] - 0.2 * ys[-2] + v)
        if v > 0:
            ys[-1] *= ys[-3]
    return sum(y * y for y in ys[5:])


@program
def list_of_records(x):
    log = []
    for t, v in enumerate(x):
        log.append((t, v * v, {"pair": x[t - 1 : t + 1 : 1][:0], "v": v}))
    return sum(t * a + extra["v"] for t, a, extra in log)


@program
def table_as_nested_lists(x):
    n = 12
    table = [[0.0] * (n + 1) for _ in range(n + 1)]
    for i in range(1, n + 1):
        for j in range(1, n + 1):
            table[i][j] = max(table[i - 1][j], table[i][j - 1])
            table[i][j] += x[i] * x[j + 12]
    return table[n][n]


@program
def rows_of_a_table_are_lists(x):
    previous, table = [0.0] * 14, []
    for i in range(12):
        row = [x[i]]
        for j in range(1, 14):
            row.append(0.3 * row[-1] + previous[j] * x[j])
        table.append(row)
        previous = row
    return table[-1][-1] + table[3][4]


@program
def preallocated_list(x):
    states = [None] * len(x)
    h = x[:3]
    for t in range(len(x)):
        h = np.tanh(h + x[t])
        states[t] = h
    return states[-1][0] + states[7][1]


@program
def list_of_arrays_changed_in_place(x):
    parts = [x[:2] * k for k in (1.0, 2.0, 3.0)]
    for t in range(len(x)):
        parts[t % 3] += x[t]
        parts[(t + 1) % 3][0] *= 0.9
    return parts[0][0] * parts[2][1]


@program
def stack_and_queue(x):
    stack, recent, total = [], collections.deque([0.0] * 3, maxlen=3), 0.0
    for v in x:
        while stack and stack[-1] < v:
            total += stack.pop() * v
        stack.append(v)
        recent.append(v)
        total += recent[0] * sum(recent)
    return total


@program
def ragged_list_unrolls(x):
    parts = []
    for k in range(1, 20):
        parts.append(x[:k] * 2)
    return sum(part[-1] * len(part) for part in parts)


@program
def index_into_python_objects(x):
    functions = [np.sin, np.cos, np.tanh] * 12
    return sum(functions[k](x[k]) for k in range(36))


@program
def state_machine(x):
    mode, total = "idle", 0.0
    for v in x:
        if mode == "idle" and v > 0.5:
            mode = "rising"
        elif mode in ("rising", "high"):
            mode = "high" if v > 0 else "idle"
        response = np.sin if mode.startswith("r") else np.tanh
        total += {"idle": 0.1, "rising": 1.0, "high": 2.0}[mode] * response(v)
    return total


@program
def dict_state(x):
    state = collections.defaultdict(float, level=x[0])
    for v in x:
        state["level"] = 0.9 * state["level"] + v
        if v > 1:
            state["peak"] += v
    return state["level"] * state.get("peak", 0.0)


class Filter:
    gain = 0.5

    def __init__(self, start):
        self.state = start
        self.__calls = 0

    @property
    def energy(self):
        return self.state**2 + self.__calls

    @staticmethod
    def squash(v):
        return math.tanh(v)

    @classmethod
    def resting(cls):
        return cls(0.0)

    def __call__(self, v):
        self.__calls += 1
        self.state = self.gain * self.state + self.squash(v)
        return self.state


class Doubled(Filter):
    def __init__(self, start):
        super().__init__(2 * start)

    def __call__(self, v):
        return 2 * super().__call__(v)


@program
def classes(x):
    a, b = Filter.resting(), Doubled(x[0])
    return sum(b(a(v)) for v in x) + a.energy + b.energy


@dataclasses.dataclass(frozen=True)
class Vector:
    a: float
    b: float = 1.0

    def __add__(self, other):
        return Vector(self.a + other.a, self.b + other.b)

    def __rmul__(self, k):
        return dataclasses.replace(self, a=k * self.a)

    def __iter__(self):
        yield self.a
        yield self.b


@dataclasses.dataclass(slots=True)
class Counter:
    total: float
    seen: list = dataclasses.field(default_factory=list)

    def __post_init__(self):
        if self.total < 0:
            self.total = -self.total


class Point(NamedTuple):
    u: float
    v: float

    def product(self):
        return self.u * self.v


@program
def records(x):
    vector, counter, point = Vector(x[0]), Counter(x[1]), Point(x[2], x[3])
    for v in x:
        vector = 0.5 * vector + Vector(v, v * v)
        counter.total += v
        counter.seen.append(v)
        point = point._replace(u=point.v * 0.5 + v)
    a, b = vector
    return a * b + counter.total * counter.seen[4] + point.product() + copy.deepcopy(point).u


def power(v, n):
    return 1.0 if n == 0 else v * power(v, n - 1)


def mix(a, /, b=2.0, *rest, scale=1.0, **extra):
    return scale * (a + b + sum(rest) + sum(extra.values()))


@program
def functions_and_closures(x):
    count = 0.0

    def bump(v, by=x[1]):
        nonlocal count
        count += v * by

    for v in x:
        bump(v)
    first, *middle, last = x[:5]
    bound = functools.partial(mix, first, scale=last)
    return (
        count + power(x[0], 5) + bound(*middle, **{"z": x[6]}) + (lambda v: v * (w := v) * w)(last)
    )


@numba.njit
def jitted(x, out):
    for i in numba.prange(len(x)):
        out[i] = x[i] * out[i - 1] + 1


@program
def numba_callee(x):
    out = x * 1.0
    jitted(x, out)
    return out[-1]


def checked_log(v):
    if v <= 0:
        raise ValueError(f"{v} is not positive")
    return np.log(v)


@program
def exceptions(x):
    total = 0.0
    for v in x:
        try:
            total += 1.0
            total += checked_log(v)
        except ValueError:
            total += v
        else:
            total *= 0.9
        finally:
            total += 0.1
    try:
        return {}["absent"]
    except KeyError:
        with np.errstate(all="ignore"):
            return total


@program
def matching(x):
    total = 0.0
    for k, v in enumerate(x):
        match k % 4, Point(v, 1.0):
            case (0 | 1, Point(u, _)) if u > 0:
                total += u * u
            case (2, _):
                total -= v
            case _:
                total *= 0.9
    return total


@program
def buffers_swap(x):
    old, now, new = x * 1.0, x * 2.0, x * 0.0
    for _ in range(20):
        new[1:-1] = 0.4 * (now[2:] + now[:-2]) - 0.1 * old[1:-1]
        old, now, new = now, new, old
    return now[5] * old[6]


@program
def argument_is_written_then_rebound(x):
    for _ in range(40):
        x[0] = 0.5 * x[1]
        x = np.tanh(x)
    return x[0] + x[2]


@program
def views_write_through(x):
    y = x * x
    inner = y[2:-2]
    for k in range(len(inner)):
        inner[k] += y[k]
    y[1:] = y[:-1]
    y[y > 3] = 0.5
    y[[0, 1, 0]] = x[:3]
    return inner[::-2][3] * y[0]


@program
def array_shrinks(x):
    while len(x) > 1:
        x = 0.5 * (x[1:] + np.tanh(x[:-1]))
    return x[0]


@program
def branch_chooses_array(x):
    total = 0.0
    for v in x:
        chosen = x if v > 0 else 2 * x[1:]
        total += chosen[3] * len(chosen)
    return total


@pytest.mark.parametrize("compile", [False, True], ids=["evaluated", "compiled"])
@pytest.mark.parametrize("f", PROGRAMS, ids=lambda f: f.__name__)
def test_program_matches_python(f, compile, rng):
    check(f, rng.normal(size=40), compile=compile)


def test_results_keep_their_python_types():
    def f(a, n, x):
        return [a / 2, n // 2, n / 2, a > 0, True + (n > 1), 2**n, x[0] * a, None, "text", {"k": x}]

    check_value(f, 1.5, 7, np.ones(2, np.float32))
