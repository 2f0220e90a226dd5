"""Seeded random loops with states, sums, stored rows and scattered additions of several shapes."""

import numpy as np

from ad.ir import FLOAT, INT, Step, cond, loop
from ad.ops import elementwise as e
from ad.ops import indexing as ix
from ad.ops.effects import checked_index
from ad.ops.reduction import reduce_sum, reduction
from ad.ops.window import Window

TRIPS = 9


def random_loop(seed):
    """A function of IR values, and arguments for it."""
    rng = np.random.default_rng(seed)
    batch, width = rng.choice([1, 2, 4, 5]), rng.choice([2, 4, 5])
    shapes = [(TRIPS + 1, batch, width), (width, width), (batch, width)]
    return lambda *args: _Body(seed, *args).results(), [rng.normal(size=s) for s in shapes]


class _Body:
    def __init__(self, seed, xs, w, start):
        self.rng, self.xs, self.w, self.start = np.random.default_rng(seed), xs, w, start
        self.shape = start.shape

    def pick(self, items):
        return items[self.rng.integers(len(items))]

    def results(self):
        roles = [
            self.pick(["state", "state", "sum", "outer", "scalar", "row", "scatter"])
            for _ in "abcd"
        ]
        inits = {"outer": self.w, "scalar": reduce_sum(self.w), "row": self.xs, "scatter": self.w}

        def body(i, *carries):
            pool = [ix.row(self.xs, self.pick([i, i + 1, TRIPS - i, i // 2]))]
            for role, x in zip(roles, carries):
                if role == "state" or (role == "row" and self.rng.random() < 0.4):
                    pool.append(x if role == "state" else ix.row(x, i))
            for _ in range(self.rng.integers(1, 7)):
                pool.append(self.value(self.pick(pool), self.pick(pool), i))
            nexts = [
                self.update(*pair, self.pick(pool), self.pick(pool), i)
                for pair in zip(roles, carries)
            ]
            return Step(nexts, [self.pick(pool)][: self.rng.integers(2)])

        starts = [inits.get(role, self.start) for role in roles]
        op = loop(TRIPS, starts, body, reverse=bool(self.rng.integers(2)))
        return [*op.finals, *op.stacks]

    def rows(self, x):
        """For each row of `x`, an index into `w`."""
        first = ix.read(x, Window.along([0, None], self.shape[:1]))
        index = checked_index(e.cast(first > 0, INT) - 1, self.shape[1])
        return Window.of([ix.spread(index, [1], self.shape), 0], [(0, 0), (0, 1)], self.shape)

    def value(self, a, b, i):
        match self.rng.integers(12):
            case 0 | 1:
                return a @ self.pick([self.w, ix.transpose(self.w, (1, 0))]) * 0.3
            case 2:
                axis, kind = int(self.rng.random() < 0.8), self.pick(["add", "maximum"])
                return b - 0.2 * ix.spread(
                    reduction(a, kind=kind, axes=(axis,)), [axis], self.shape
                )
            case 3:
                return ix.read(self.w, self.rows(a)) * b
            case 4:
                both = ix.concatenate([a, e.sin(b)], 1)
                return ix.read(both, Window.part(both.shape, 1, 1, self.shape[1]))
            case 5:
                test = ix.row(ix.row(self.pick([a, self.w]), 0), 0) > 0
                return cond(test, lambda: [e.cos(a)], lambda: [a * b])[0]
            case 6:
                return loop(3, [a], lambda j, x: Step([e.sin(x + ix.row(self.xs, j) * b)])).finals[
                    0
                ]
            case 7:
                return ix.reshape(e.cos(ix.reshape(a, [1, *self.shape])), self.shape) * e.cast(
                    i, FLOAT
                )
        return self.pick([e.tanh(a + b), e.sin(a) * b, a - self.start])

    def update(self, role, x, a, b, i):
        match role:
            case "state":
                return e.tanh(a)
            case "sum":
                return self.pick([x + a, x - a + b])
            case "outer":
                return x + ix.transpose(a, (1, 0)) @ b
            case "scalar":
                return x + reduce_sum(a * b)
            case "row":
                return ix.write(x, Window.row(x.shape, i), a, self.pick(["set", "add"]))
        return ix.write(x, self.rows(a), b, "add")
