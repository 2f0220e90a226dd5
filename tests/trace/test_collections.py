"""Containers whose order or length depends on the data."""

import bisect
import collections
import heapq
import itertools
import operator

import numpy as np
import pytest
from helpers.support import check, interpreted

import ad


def removed_by_value(x):
    todo, t = list(range(len(x))), 0.0
    while todo:
        j = max(todo, key=lambda k: x[k])
        todo.remove(j)
        t = 0.9 * t + x[j]
    return t


def popped_by_position(x):
    a = list(x)
    while len(a) > 3:
        i = int(np.argmin(a))
        v = a.pop(i)
        a[0] += v * v
    return sum(a)


def event_queue(x):
    q = [(v, i, "arrive") for i, v in enumerate(x)]
    heapq.heapify(q)
    t = 0.0
    while q:
        when, i, kind = heapq.heappop(q)
        if kind == "arrive":
            heapq.heappush(q, (when + 1, i, "leave"))
        t = 0.9 * t + when
    return t


def kept_sorted(x):
    a = []
    for v in x:
        bisect.insort(a, v)
    return a[3] * sum(heapq.nlargest(3, x))


def sorted_records(x):
    jobs = [{"t": v, "w": v * v} for v in x]
    jobs.sort(key=operator.itemgetter("t"), reverse=True)
    return sum(k * j["w"] for k, j in enumerate(jobs))


def best_record(x):
    P = collections.namedtuple("P", "a b")
    return max((P(v, v * v) for v in x), key=operator.attrgetter("b")).a


def endless_generators_in_step(x):
    def g(a):
        while True:
            a = np.cos(a)
            yield a

    return sum(a * b * v for a, b, v in zip(g(x[0]), g(x[1]), x))


def teed(x):
    a, b = itertools.tee(x)
    next(b)
    return sum(u * v for u, v in zip(a, b))


def split_where_data_says(x):
    return sum(s.sum() ** 2 for s in np.split(x, np.flatnonzero(x > 1)))


def one_element_broadcasts(x):
    return np.sum(x[x == x.max()] * x)


def running_window(x):
    costs, recent = dict.fromkeys("ab", 0.0), collections.deque(maxlen=3)
    for v in x:
        recent.append(v)
        costs["a"] += np.mean(recent) ** 2
    return sum(costs.values())


def largest_few(x):
    heap = [0.0] * 5
    for v in x:
        heapq.heappushpop(heap, v)
    return heapq.heapreplace(heap, 9.0) * sum(heapq.nsmallest(2, heap))


def either_side_broadcasts(x):
    total = np.zeros(len(x))
    for v in x:
        top, rest = x[x == x.max()], x[x > v]
        total += top * v + np.sum(rest * top) + np.sum(top[:, None] * rest[: min(1, len(rest))])
    return total @ x


def unzipped(x):
    a, b = zip(*[(v, v * v) for v in x if v > 0])
    return np.dot(a, b)


def pooled_blocks(x):
    bl = []
    for v in x:
        bl.append([v, 1])
        while len(bl) > 1 and bl[-2][0] > bl[-1][0]:
            m, n = bl.pop()
            bl[-1][0] = (bl[-1][0] * bl[-1][1] + m * n) / (bl[-1][1] + n)
            bl[-1][1] += n
    return np.repeat([b[0] for b in bl], [b[1] for b in bl]) @ x


@pytest.mark.parametrize(
    "f",
    [
        unzipped,
        pooled_blocks,
        removed_by_value,
        popped_by_position,
        event_queue,
        kept_sorted,
        sorted_records,
        best_record,
        endless_generators_in_step,
        teed,
        split_where_data_says,
        one_element_broadcasts,
        running_window,
        largest_few,
        either_side_broadcasts,
    ],
)
def test_matches_python(f, rng):
    check(f, rng.normal(size=40))


def test_a_compiled_length_of_one_broadcasts(rng):
    check(one_element_broadcasts, rng.normal(size=40), compile=True)


def test_other_lengths_still_do_not_broadcast():
    f = interpreted(ad.jit(one_element_broadcasts))
    assert f(np.arange(3.0)) == 6
    with pytest.raises(ValueError, match="broadcast"):
        f(np.array([0.0, 2, 2]))


def test_a_call_that_has_printed_is_not_started_again(capsys):
    def f(x):
        print("once")
        return one_element_broadcasts(x)

    with pytest.raises(ad.TraceError, match="would broadcast"):
        interpreted(ad.jit(f))(np.arange(3.0))
    assert capsys.readouterr().out == "once\n"


def _numbered(members):
    return sum(k * member for k, member in enumerate(members))


def _set_of_constants(x):
    members = {7}
    for k in (15, 23, 3, 64, 31):
        members.add(k)
    members.remove(23)
    return _numbered(members) + _numbered(members | {8, 0, 16, 5}) * members.pop() * x[0]


def _set_of_data(x):
    members = {int(40 * v) for v in x}
    members.discard(int(40 * x[0]))
    members.add(99)
    return _numbered(members) * x[0]


def _set_that_a_branch_changes(x):
    members = {1}
    if x[0] > 0:
        members.add(3)
    return x[0] * ((3 in members) + len(members))


@pytest.mark.parametrize("f", [_set_of_constants, _set_of_data, _set_that_a_branch_changes])
def test_a_set_has_pythons_members_in_pythons_order(f):
    check(f, np.linspace(0.913, 0.111, 12))
