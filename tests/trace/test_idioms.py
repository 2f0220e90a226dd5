"""Everyday idioms of containers, the standard library and neighbouring packages."""

import bisect
import collections
import contextlib
import enum
import functools
import heapq
import itertools
import logging
import math
import statistics
import time
import warnings

import numba
import numpy as np
import pytest
import scipy.sparse
from helpers.support import check
from tqdm import tqdm

PROGRAMS = []
program = PROGRAMS.append


@program
def transposing_with_zip(x):
    pairs = [(v, v * v) for v in np.tile(x, 20)]
    a, b = map(np.array, zip(*pairs))
    return a @ b


@program
def long_tuple(x):
    t = tuple(v * 2 for v in np.tile(x, 20))
    return sum(t)


@program
def insert_at_front(x):
    out = []
    for v in x:
        out.insert(0, v * len(out))
    return out[3]


@program
def dict_of_lists(x):
    h = {"a": [], "b": []}
    for v in x:
        h["a"].append(v)
        h["b"].append(x[:2] * v)
    return np.sum(np.array(h["a"])[:, None] * np.vstack(h["b"]))


@program
def dict_traced_key(x):
    table = {0: 1.0, 1: 2.5, 2: -1.0}
    idx = (np.abs(x) * 2).astype(int) % 3
    return sum(table[k] * v for k, v in zip(idx, x))


@program
def dict_traced_key_write(x):
    tot = {k: 0.0 for k in range(3)}
    for k, v in zip((np.abs(x) * 2).astype(int) % 3, x):
        tot[k] += v * v
    return tot[0] * tot[1]


@program
def dict_get_traced(x):
    table = {0: 1.0, 1: 2.5}
    return sum(table.get(int(abs(v) * 2), 0.3) * v for v in x)


@program
def memo_in_a_dict(x):
    memo = {}

    def f(i):
        if i < 2:
            return x[i]
        if i not in memo:
            memo[i] = 0.5 * f(i - 1) + 0.3 * f(i - 2) * x[i]
        return memo[i]

    return f(30)


@program
def memo_by_decorator(x):
    @functools.cache
    def f(i):
        return x[i] if i < 2 else 0.5 * f(i - 1) + 0.3 * f(i - 2) * x[i]

    return f(35)


@program
def dict_by_time(x):
    hs = {-1: np.zeros(3)}
    for t in range(len(x)):
        hs[t] = np.tanh(hs[t - 1] + x[t])
    return hs[len(x) - 1].sum()


class Kind(enum.Enum):
    A = 1
    B = 2


@program
def enums(x):
    k = Kind.A
    t = 0.0
    for v in x:
        if k is Kind.A:
            t += v * k.value
        k = Kind.B if v > 0 else Kind.A
    return t


@program
def bisection(x):
    grid = [-1.0, -0.5, 0.0, 0.5, 1.0]
    return sum(x[bisect.bisect_left(grid, v)] * v for v in x)


@program
def heap(x):
    h = []
    for v in x:
        heapq.heappush(h, v)
        if len(h) > 5:
            heapq.heappop(h)
    return sum(h)


@program
def list_index_max(x):
    items = list(x)
    return items[items.index(max(items)) - 1] * items.count(items[0])


@program
def argmin_key(x):
    k = min(range(len(x)), key=lambda i: x[i] ** 2)
    return x[k - 1] * x[k]


@program
def sorted_idx(x):
    t = 0.0
    for r, i in enumerate(sorted(range(len(x)), key=lambda i: -x[i])):
        t += x[i] / (r + 1)
    return t


@program
def set_member(x):
    s = {1, 5, 7}
    return sum(v for i, v in enumerate(x) if i not in s)


log = logging.getLogger("a")


@program
def logs(x):
    log.debug("start %s", x[0])
    if x[0] > 100:
        warnings.warn("big", stacklevel=1)
    return x[0] ** 2


@program
def timing(x):
    start = time.perf_counter()
    return x.sum() * (time.perf_counter() >= start)


@program
def progress_bar(x):
    return sum(x[i] for i in tqdm(range(40), disable=True))


@contextlib.contextmanager
def scaled(box):
    box[0] *= 2
    try:
        yield box
    finally:
        box[0] /= 2


@program
def generator_as_context(x):
    b = [x[0]]
    with scaled(b) as c:
        y = c[0] ** 2
    return y + b[0]


@program
def statistics_module(x):
    return statistics.mean(x) + statistics.fmean(x)


@program
def try_nested_if(x):
    try:
        if x[0] > 0:
            if x[1] < 0:
                raise ValueError("a")
        return x[2]
    except ValueError:
        return x[3]


@program
def caught_division_by_zero(x):
    try:
        return 1 / float(x[0] - x[0])
    except ZeroDivisionError:
        return x[1]


@program
def zip_two_gens(x):
    return sum(a * b for a, b in zip((v for v in x), (v * v for v in x)))


@program
def slice_of_endless_generator(x):
    def g():
        s = 0.0
        while True:
            s = 0.5 * s + x[0]
            yield s

    return sum(itertools.islice(g(), 100))


@program
def swap_rows(x):
    A = x[:36].reshape(6, 6).copy()
    for k in range(6):
        piv = k + np.argmax(np.abs(A[k:, k]))
        if piv != k:
            A[[k, piv]] = A[[piv, k]]
        for i in range(k + 1, 6):
            A[i, k:] -= A[i, k] / A[k, k] * A[k, k:]
    return np.log(np.abs(np.diag(A))).sum()


@program
def swap_in_a_branch(x):
    a, b = x[:5].copy(), x[5:10].copy()
    for v in x:
        if v > 0:
            a, b = b, a
        a += 0.1 * b * v
    return a @ b


@program
def swap_in_a_helper(x):
    def run(u, w):
        for _ in range(41):
            w[1:-1] = 0.5 * (u[2:] + u[:-2])
            u, w = w, u

    a = x.copy()
    b = x.copy()
    run(a, b)
    return a[5] * b[6]


@program
def accept_reject(x):
    cur = x[:3].copy()
    best = cur
    for v in x:
        prop = cur.copy()
        prop[0] += v
        if prop @ prop < cur @ cur + 0.5:
            cur = prop
        if cur[0] > best[0]:
            best = cur
    return best @ cur


@program
def asarray_inplace(x):
    y = x * 2
    for v in x:
        y = np.asarray(y)
        y *= 0.9
        if v > 0:
            y = y + v
    return y.sum()


class Part:
    def __init__(self, p):
        self.p = p
        self.v = np.zeros(2)


@program
def list_of_stateful_objects(x):
    ps = [Part(x[2 * i : 2 * i + 2].copy()) for i in range(20)]
    for _ in range(50):
        for a, b in zip(ps, ps[1:]):
            a.v += 0.01 * (b.p - a.p)
        for a in ps:
            a.p += a.v * 0.1
    return sum(a.p @ a.p for a in ps)


@program
def inner_class(x):
    class A:
        def __init__(self, v):
            self.v = v

    return A(x[0]).v ** 2


@program
def named_tuple_made_inside(x):
    S = collections.namedtuple("S", "a b")
    s = S(x[0], x[1])
    for v in x:
        s = S(s.b, s.a * 0.5 + v)
    return s.a


@program
def counter(x):
    c = collections.Counter([1, 1, 2])
    return x[0] * c[1]


@program
def integer_powers(x):
    return sum((-1) ** k * x[k] * 2**-k / math.factorial(k % 10) for k in range(40))


@program
def ring_buffer(x):
    buf = [0.0] * 5
    t = 0.0
    for v in x:
        buf = buf[1:] + [v]
        t += buf[0] * buf[-1]
    return t


@program
def pop_from_front(x):
    q = [x[0]] * 3
    t = 0.0
    for v in x:
        q.append(v)
        t += q.pop(0) * v
    return t


@program
def delete_from_front(x):
    q = []
    t = 0.0
    for v in x:
        q.append(v)
        if len(q) > 4:
            del q[0]
        t += np.mean(q) * v
    return t


@program
def deque_grow(x):
    q = collections.deque(maxlen=4)
    t = 0.0
    for v in x:
        q.append(v)
        t += sum(q) / len(q) * v
    return t


@program
def deque_left(x):
    q = collections.deque([0.0] * 3)
    t = 0.0
    for v in x:
        q.appendleft(v)
        t += q.pop() * v
        q.rotate(1)
    return t


@program
def ragged_grow(x):
    out = []
    for t in range(200):
        out.append(x[x > 0.01 * t])
    return np.concatenate(out).sum()


@program
def ragged_extend(x):
    out = []
    for t in range(200):
        out.extend(x[x > 0.01 * t])
    return np.sum(out)


@program
def adjacency(x):
    nb = [[] for _ in range(10)]
    for i in range(10):
        for j in range(10):
            if i != j and abs(x[i] - x[j]) < 0.5:
                nb[i].append(j)
    return sum(x[i] * x[j] for i in range(10) for j in nb[i])


@numba.vectorize
def vsq(a):
    return a * a if a > 0 else 0.0


@program
def numba_vectorize(x):
    return vsq(x).sum()


@program
def numba_list(x):
    items = numba.typed.List()
    for v in x:
        items.append(v)
    return x[0] * items[3]


@program
def structured(x):
    return (x[:3] * REC["w"]).sum()


REC = np.array([(1, 2.0), (2, 3.0), (3, 4.0)], dtype=[("i", int), ("w", float)])


@program
def loop_over_a_string(x):
    w = {"A": x[0], "C": x[1]}
    return sum(w[c] * k for k, c in enumerate("ACCA" * 300))


@program
def while_list(x):
    ts = [0.0]
    while ts[-1] < 3:
        ts.append(ts[-1] + 0.1 + x[len(ts) % 40] ** 2)
    return np.diff(ts).std()


S = scipy.sparse.random(40, 40, 0.2, random_state=0, format="csr")


@program
def sparse(x):
    return x @ (S @ x)


@program
def caught_domain_error(x):
    total = 0.0
    for v in x:
        try:
            total += math.log(v) + math.exp(600 * v) * 0
        except ValueError:
            total += v
        except OverflowError:
            total -= v * v
    return total


@pytest.mark.parametrize("f", PROGRAMS, ids=lambda f: f.__name__)
def test_idiom_matches_python(f, rng):
    check(f, rng.normal(size=40))
