"""Recursion that ends on data, or goes on too long to inline."""

import dataclasses
import math
import sys

import numpy as np
import pytest
from helpers.support import assert_same, check, check_value, interpreted

import ad

X = np.array([0.7, 1.3, 2.1])
DATA = np.random.default_rng(0).normal(size=37)
SQUARE = DATA[:9].reshape(3, 3)


def factorial(n):
    return 1 if n <= 1 else n * factorial(n - 1)


def gcd(a, b):
    return a if b == 0 else gcd(b, a % b)


def ackermann(m, n):
    if m == 0:
        return n + 1
    return ackermann(m - 1, 1) if n == 0 else ackermann(m - 1, ackermann(m, n - 1))


def is_even(n):
    return True if n == 0 else is_odd(n - 1)


def is_odd(n):
    return False if n == 0 else is_even(n - 1)


def female(n):
    return 1 if n == 0 else n - male(female(n - 1))


def male(n):
    return 0 if n == 0 else n - female(male(n - 1))


def extended_gcd(a, b):
    if b == 0:
        return a, 1, 0
    g, x, y = extended_gcd(b, a % b)
    return g, y, x - a // b * y


def digits(n):
    return [n] if n < 10 else digits(n // 10) + [n % 10]


def search(values, target, offset=0):
    if len(values) == 0:
        return None
    mid = len(values) // 2
    if values[mid] == target:
        return offset + mid
    if values[mid] > target:
        return search(values[:mid], target, offset)
    return search(values[mid + 1 :], target, offset + mid + 1)


def hanoi(n):
    moves = []

    def move(k, source, target, spare):
        if k > 0:
            move(k - 1, source, spare, target)
            moves.append((source, target))
            move(k - 1, spare, target, source)

    move(n, "a", "c", "b")
    return moves


def queens(n):
    columns, count = np.zeros(n, int), 0

    def place(row):
        nonlocal count
        if row == n:
            count += 1
            return
        for c in range(n):
            if all(columns[r] != c and abs(columns[r] - c) != row - r for r in range(row)):
                columns[row] = c
                place(row + 1)

    place(0)
    return count


def flood(grid, i, j):
    if not (0 <= i < grid.shape[0] and 0 <= j < grid.shape[1]) or grid[i, j] != 0:
        return 0
    grid[i, j] = 2
    return 1 + sum(flood(grid, i + a, j + b) for a, b in ((0, 1), (1, 0), (0, -1), (-1, 0)))


def find_root(parent, k):
    if parent[k] != k:
        parent[k] = find_root(parent, parent[k])
    return parent[k]


def subset_with_sum(values, k, left):
    if left == 0:
        return True
    for j in range(k, len(values)):
        if values[j] <= left and subset_with_sum(values, j + 1, left - values[j]):
            return True
    return False


def memoised(n, table=None):
    if table is None:
        table = np.full(n + 1, -1)
    if table[n] < 0:
        table[n] = n if n < 2 else memoised(n - 1, table) + memoised(n - 2, table)
    return table[n]


def depth_first(links):
    seen, order = set(), []

    def visit(u):
        seen.add(u)
        for v in np.nonzero(links[u])[0]:
            if v not in seen:
                visit(v)
        order.append(u)

    visit(np.int64(0))
    return order


def countdown(x):
    """The array that it fills comes from a branch, and so has aliases that are out of scope."""
    out = np.zeros(3) + x if x > 2 else np.ones(3) * x

    def fill(y):
        if y > 0:
            fill(y - 1)
            out[int(y)] += y
            fill(y - 2)

    fill(x)
    return out


def ping_pong(a, b, x):
    if x > 0:
        a[0] += b[1]
        ping_pong(b, a, x - 1)


def nested_rank(n):
    return np.ones(2) if n == 0 else np.stack([nested_rank(n - 1)] * 2)


@pytest.mark.parametrize(
    "f, args",
    [
        (factorial, (12,)),
        (gcd, (1071, 462)),
        (ackermann, (2, 2)),
        (is_even, (41,)),
        (female, (7,)),
        (extended_gcd, (240, 46)),
        (digits, (90210,)),
        (search, (np.arange(0, 90, 3), 57)),
        (search, (np.arange(0, 90, 3), 58)),
        (hanoi, (4,)),
        (queens, (4,)),
        (flood, (np.eye(4, 5, dtype=int), 0, 3)),
        (find_root, (np.array([0, 0, 1, 2, 3, 2]), 4)),
        (subset_with_sum, (np.array([8, 6, 7, 5, 3]), 0, 15)),
        (memoised, (30,)),
        (depth_first, (np.eye(4, k=1) + np.eye(4, k=-2),)),
        (countdown, (2.5,)),
        (ping_pong, (X.copy(), 2 * X, 3.5)),
        (nested_rank, (3,)),
    ],
    ids=lambda x: getattr(x, "__name__", ""),
)
def test_values_and_writes(f, args):
    check_value(f, *args)


def power(x, n):
    if n == 0:
        return 1.0
    half = power(x, n // 2)
    return half * half * x if n % 2 else half * half


def matrix_power(a, n):
    return np.eye(len(a)) if n == 0 else a @ matrix_power(a, n - 1)


def area(f, a, b, tolerance):
    mid = (a + b) / 2
    whole, halves = (b - a) * f(mid), (b - a) / 2 * (f((a + mid) / 2) + f((mid + b) / 2))
    if abs(whole - halves) < tolerance:
        return halves
    return area(f, a, mid, tolerance / 2) + area(f, mid, b, tolerance / 2)


def pairwise(v):
    if len(v) == 1:
        return v[0]
    return np.hypot(pairwise(v[: len(v) // 2]), pairwise(v[len(v) // 2 :]))


def quicksort(a):
    if len(a) > 1:
        k = 0
        for j in range(len(a) - 1):
            if a[j] < a[-1]:
                a[k], a[j] = a[j], a[k]
                k += 1
        a[k], a[-1] = a[-1], a[k]
        quicksort(a[:k])
        quicksort(a[k + 1 :])
    return a


def masked_sort(a):
    if len(a) <= 1:
        return a
    rest = a[1:]
    return np.concatenate([masked_sort(rest[rest < a[0]]), a[:1], masked_sort(rest[rest >= a[0]])])


def merge_sort(a):
    """It sorts copies in place, so that what the callee writes must come back."""
    if len(a) > 1:
        left, right = a[: len(a) // 2].copy(), a[len(a) // 2 :].copy()
        merge_sort(left)
        merge_sort(right)
        i = j = 0
        for k in range(len(a)):
            if j == len(right) or (i < len(left) and left[i] < right[j]):
                a[k] = left[i]
                i += 1
            else:
                a[k] = right[j]
                j += 1
    return a


def fft(x):
    if len(x) == 1:
        return x + 0j
    even, odd = fft(x[::2]), fft(x[1::2])
    odd = odd * np.exp(-2j * np.pi * np.arange(len(odd)) / len(x))
    return np.concatenate([even + odd, even - odd])


def determinant(m):
    if len(m) == 1:
        return m[0, 0]
    minors = (determinant(np.delete(m[1:], c, axis=1)) for c in range(len(m)))
    return sum((-1) ** c * m[0, c] * minor for c, minor in enumerate(minors))


def casteljau(points, t):
    if len(points) == 1:
        return points[0]
    return casteljau((1 - t) * points[:-1] + t * points[1:], t)


def shrink(v):
    if np.linalg.norm(v) < 0.1:
        return np.zeros(3)
    total = shrink(np.sin(v) / 2)
    total += v * v
    return total


CHILDREN = [[k for k in range(1, 40) if int(k * 0.4) == node] for node in range(40)]


def flow(node, x):
    return np.tanh(x[node % 3] + 0.3 * sum([flow(child, x) for child in CHILDREN[node]]))


@dataclasses.dataclass
class Lattice:
    up: float
    visits: int = 0

    def price(self, spot, steps):
        self.visits += 1
        if steps == 0 or spot > 2.5:
            return max(spot - 1, 0.0)
        moves = [self.price(spot * factor, steps - 1) for factor in (self.up, 1 / self.up)]
        return (moves[0] + moves[1]) / 2


def priced(x):
    lattice = Lattice(x[1])
    return lattice.price(x[0], int(2 * x[2])) * lattice.visits


@dataclasses.dataclass
class Ray:
    position: np.ndarray
    energy: float


def bounce(ray):
    if ray.energy < 0.1:
        return 0.0
    return ray.energy * ray.position[0] + bounce(Ray(np.cos(ray.position), ray.energy * 0.6))


def descend(path):
    return sum(path) if path[-1] < 0.2 else descend(path + [path[-1] * 0.7])


def chain(k, x):
    return x if k == 0 else np.sin(chain(k - 1, x)) + 0.1 * x


def weighted(a):
    return a @ np.arange(len(a))


@pytest.mark.parametrize(
    "f, x",
    [
        pytest.param(lambda x: power(x[1], int(10 * x[2] + 0.5)), X, id="power"),
        pytest.param(lambda x: matrix_power(np.outer(x, x), int(x[2])).sum(), X, id="matrix"),
        pytest.param(lambda x: area(lambda s: np.exp(x[0] * s), 0, x[1], 1e-3), X, id="area"),
        pytest.param(
            lambda x: area(lambda s: area(lambda t: np.sin(s * t), 0, x[0], 0.01), 0, x[1], 0.01),
            X,
            id="volume",
        ),
        pytest.param(lambda x: pairwise(x[x > -1]), DATA, id="pairwise"),
        pytest.param(lambda x: weighted(quicksort(x.copy())), DATA, id="quicksort"),
        pytest.param(lambda x: weighted(masked_sort(x)), DATA, id="masked_sort"),
        pytest.param(lambda x: weighted(merge_sort(x[x > 0])), DATA, id="merge_sort"),
        pytest.param(lambda x: weighted(abs(fft(x[x < 9]))), DATA[:8], id="fft"),
        pytest.param(lambda x: determinant(x[x[0] < 9][:, x[0] < 9]), SQUARE, id="minors"),
        pytest.param(lambda x: casteljau(x[x > 0], x[0]), DATA, id="casteljau"),
        pytest.param(lambda x: shrink(x).sum(), X, id="shrink"),
        pytest.param(lambda x: flow(0, x), X, id="tree"),
        pytest.param(priced, X, id="method"),
        pytest.param(lambda x: bounce(Ray(x, x[1])), X, id="record"),
        pytest.param(lambda x: descend([x[2]]), X, id="list"),
        pytest.param(lambda x: chain(300, x).sum(), X, id="known_but_deep"),
    ],
)
def test_gradients(f, x):
    check(f, x)


@pytest.mark.parametrize("f", [quicksort, merge_sort])
def test_kernels_sort_the_callers_array_without_copying_it_at_each_call(f):
    check_value(lambda a, n: f(a[: int(n)]).sum(), DATA, 30.0, compile=True)
    assert not ad.explain(quicksort, DATA).copies


def halving(x):
    return np.sin(x) if x < 1 else x * halving(x / 2)


def test_every_transform():
    def plain(x):
        return x * x / 2 * np.sin(x / 4)

    for transform in (ad.grad, lambda f: ad.grad(ad.grad(ad.grad(f))), ad.hessian):
        assert_same(interpreted(transform(halving))(3.0), interpreted(transform(plain))(3.0))
    x = np.array([0.5, 3.0, 40.0])
    assert_same(interpreted(ad.vmap(halving))(x), np.array([halving(v) for v in x]))
    jacobian = interpreted(ad.jacobian(ad.vmap(halving)))(x)
    assert_same(jacobian, np.diag([interpreted(ad.grad(halving))(v) for v in x]))


def test_the_tape_keeps_to_a_budget():
    def f(x):
        return area(lambda s: np.sin(x[0] * s), 0.0, x[1], 1e-5)

    bounded = interpreted(ad.grad(f, memory=4000))
    assert_same(bounded(X), interpreted(ad.grad(f))(X))
    assert "segments" in str(ad.explain(bounded, X))


def test_effects_happen_once_and_in_order(capsys):
    def noisy(x, rng):
        if x < 1:
            return x
        print("in", x)
        y = noisy(x / 2, rng) * rng.random()
        print("out", x)
        return y

    want, printed = noisy(9.0, np.random.default_rng(0)), capsys.readouterr().out
    value, _ = interpreted(ad.value_and_grad(noisy))(9.0, np.random.default_rng(0))
    assert (value, capsys.readouterr().out) == (pytest.approx(want), printed)


def test_the_limit_is_pythons_and_the_function_stays_usable():
    def depth(x):
        return x if x <= 0 else 1 + depth(x - 1)

    compiled, limit = ad.value_and_grad(depth), sys.getrecursionlimit()
    with pytest.raises(RecursionError):
        compiled(math.inf)
    assert compiled(limit - 1.0) == (limit - 1, 1)
    try:
        sys.setrecursionlimit(10**6)
        assert compiled(5e5) == (5e5, 1)
    finally:
        sys.setrecursionlimit(limit)
    assert compiled.compilations == 1


def test_a_base_case_may_raise():
    def strict(x):
        if x < 0:
            raise ValueError("negative")
        return strict(x - 1)

    with pytest.raises(ValueError, match="negative"):
        interpreted(ad.jit(strict))(3.0)


def test_a_function_that_never_returns_raises():
    def forever(x):
        return forever(x + 1)

    with pytest.raises(RecursionError):
        interpreted(ad.jit(forever))(1.0)


def test_a_handler_in_a_caller_is_not_skipped_silently():
    def risky(x):
        if x < 0:
            raise ValueError
        try:
            return risky(x - 1)
        except ValueError:
            return x

    with pytest.raises(ad.TraceError, match="cannot catch"):
        interpreted(ad.jit(risky))(2.5)


def test_trees_of_objects_are_inlined():
    def tree(k):
        return float(k) if k > 20 else {"at": k % 3, "low": float(k), "high": tree(k + 1)}

    def predict(node, x):
        if not isinstance(node, dict):
            return node * x[0]
        return predict(node["low"], x) if x[node["at"]] > 2 else predict(node["high"], x)

    root = tree(0)
    check(lambda x: predict(root, x), X)


def test_copies_that_alias_are_refused():
    def twice(a, b, x):
        a[0] += 1
        return b[0] if x < 0 else twice(c := a.copy(), c, x - 1)

    with pytest.raises(ad.TraceError, match="share memory"):
        interpreted(ad.jit(twice))(np.zeros(2), np.zeros(2), 2.5)
