"""Seeded random IR that updates, views and swaps a few arrays inside loops and branches."""

from functools import partial

import numpy as np

from ad.ir import FLOAT, TRUE, Block, Step, Type, building, cond, constant, loop, parameter
from ad.ops import elementwise as e
from ad.ops import indexing as ix
from ad.ops.effects import checked_index, fit
from ad.ops.reduction import reduce_sum
from ad.ops.window import Window


def function(body, *types):
    """The block of `body`, whose parameters are given as types or as float64 shapes."""
    with building(Block()) as block:
        params = [parameter(t if isinstance(t, Type) else Type(FLOAT, t)) for t in types]
        block.results = list(body(*params))
    return block


def random_function(seed, n, dynamic=False, steps=10):
    """A function of three `n` by `n` arrays, and arguments for it."""
    rng = np.random.default_rng(seed)

    def body(*arrays):
        size = arrays[0].shape[0]
        arrays = [fit(x, (size, size)) for x in arrays]
        return _Maker(rng, size).run(arrays, [], steps, 0)

    shape = (None, None) if dynamic else (n, n)
    return function(body, shape, shape, shape), list(rng.normal(size=(3, n, n)))


class _Maker:
    def __init__(self, rng, n):
        self.rng, self.n, self.shape = rng, n, (n, n)

    def pick(self, items):
        return items[self.rng.integers(len(items))]

    def index(self, indices):
        return self.pick([*indices, *indices, 0, 1, self.n - 1])

    def window(self, indices):
        n, i, j = self.n, self.index(indices), self.index(indices)
        return self.pick(
            [
                Window.row(self.shape, i),
                Window.along([0, None], [n], [0, j]),
                Window.of([n - 1, 0], [(-1,), (1,)], [n]),
                Window.of([ix.iota([n]) // 2, j], [(0,), (0,)], [n]),
            ]
        )

    def run(self, arrays, indices, steps, depth):
        arrays = list(arrays)
        for _ in range(steps):
            choice = self.rng.integers(14 if depth < 2 else 11)
            if choice < 11:
                x = self.array(choice, *(self.pick(arrays) for _ in range(3)), indices)
                arrays[self.rng.integers(3)] = x
            elif choice == 11:
                test = reduce_sum(ix.row(self.pick(arrays), self.index(indices))) > 0
                arms = [
                    partial(self.run, arrays, indices, k, depth + 1)
                    for k in self.rng.integers(3, size=2)
                ]
                arrays = cond(test, *arms)
            else:
                arrays = self.loop(arrays, indices, depth)
        return [arrays[k] for k in self.pick([(0, 1, 2), (0, 1, 2), (1, 2, 0), (1, 0, 2)])]

    def loop(self, arrays, indices, depth):
        kind, carried = self.rng.integers(4), self.rng.integers(4)

        def body(i, *carries):
            inside = [*carries, *arrays[carried:]]
            nexts = self.run(inside, [*indices, i], self.rng.integers(1, 5), depth + 1)
            row = ix.read(self.pick([*inside, *nexts]), self.window([i]))
            return Step(nexts[:carried], [row], i < 1 if kind == 0 else TRUE)

        op = loop(self.n, arrays[:carried], body, reverse=bool(kind == 1))
        result = [*op.finals, *arrays[carried:]]
        result[2] = result[2] + ix.resize(op.stacks[0], self.n, fill=True)
        return result

    def array(self, choice, a, b, c, indices):
        n, mode = self.n, self.pick(["set", "add"])
        match choice:
            case 0:
                return e.tanh(a * b + c)
            case 1:
                return self.pick([ix.transpose(a, (1, 0)), a, ix.zeros_like(a)])
            case 2 | 3:
                part = ix.read(b, self.window(indices))
                return ix.write(a, self.window(indices), self.pick([part, e.sin(part)]), mode)
            case 4:
                point = Window.of([self.index(indices), self.index(indices)], [(), ()], [])
                return ix.write(a, point, ix.read(b, point) * 0.5, mode)
            case 5:
                return e.sin(a @ self.pick([b, ix.transpose(b, (1, 0))]) + c)
            case 6:
                axis = int(self.rng.integers(2))
                return e.sin(a - ix.spread(reduce_sum(b * c, [axis]), [axis], self.shape))
            case 7:
                low, high = (
                    Window.part(self.shape, 0, k, n - 1) for k in self.rng.integers(2, size=2)
                )
                return ix.write(a, low, ix.read(b, high) * 0.5, mode)
            case 8:
                flat, at = ix.reshape(a, [n * n]), Window.part([n * n], 0, 1, n)
                return ix.reshape(ix.write(flat, at, ix.row(b, 0), mode), self.shape)
            case 9:
                rows = checked_index(e.cast(ix.row(b, 0) > 0, np.dtype("i8")) - 1, n)
                starts = [ix.spread(rows, [1], self.shape), 0]
                return ix.read(a, Window.of(starts, [(0, 0), (0, 1)], self.shape))
        return a * constant(0.5) + ix.spread(ix.row(b, self.index(indices)), [0], self.shape)
