"""Small programs with regions, as functions of a vector of 40 and a scalar."""

from ad.ir import FLOAT, FOREVER, Step, as_value, cond, constant, loop
from ad.ops.effects import checked_index
from ad.ops.elementwise import cast, exp, sin, tanh
from ad.ops.indexing import append, read, reshape, row, spread, write, zeros
from ad.ops.reduction import reduce_sum, reduction
from ad.ops.window import Window


def head(x, size, start=0):
    return read(x, Window.part(x.shape, 0, start, size))


def put(x, index, value, mode="set"):
    return write(x, Window.row(x.shape, index), value, mode)


def recurrence(x, a):
    op = loop(7, [a], lambda i, s: Step([tanh(s * a + row(x, i))], [s * s]))
    return [*op.finals, *op.stacks]


def no_trips(x, a):
    op = loop(0, [x], lambda i, s: Step([sin(s) * a], [s]))
    return [*op.finals, *op.stacks]


def counting_down(x, a):
    op = loop(5, [a], lambda i, s: Step([sin(s) * row(x, i)], [s]), reverse=True)
    return [*op.finals, *op.stacks]


def early_exit(x, a):
    def body(i, s):
        s = s + exp(row(x, checked_index(i, 40)) * a)
        return Step([s], [sin(s)], s < 9)

    op = loop(FOREVER, [a * a], body)
    return [*op.finals, reduce_sum(op.stacks[0])]


def in_place(x, a):
    def body(i, y):
        return Step([put(y, i + 1, sin(row(y, i)) * row(y, i + 1) + a)])

    return loop(9, [x], body).finals


def rotating(x, a):
    return loop(5, [x, x * a], lambda i, u, v: Step([v, sin(v) * a - u])).finals


def replaced_carry(x, a):
    return loop(3, [a, a], lambda i, s, t: Step([s * t, row(x, 0)])).finals


def branches(x, a):
    return cond(a > 0, lambda: [exp(x * a), a], lambda: [x, constant(1.0)])


def branch_in_loop(x, a):
    def body(i, y, s):
        v = row(y, i)
        return Step(
            cond(v > 0, lambda: [put(y, i + 1, exp(sin(v * s))), s], lambda: [y, sin(s * v)])
        )

    return loop(8, [x, a], body).finals


def loop_in_branch(x, a):
    def body(i, s):
        def inner():
            return loop(i % 3, [s], lambda j, t: Step([sin(t * row(x, j))])).finals

        return Step(cond(row(x, i) > 0, inner, lambda: [reduce_sum(exp(head(x, i) * s)) * 0.1]))

    return loop(7, [a], body).finals


def triangular(x, a):
    def outer(i, y):
        inner = loop(i, [a], lambda j, s: Step([tanh(s + row(y, j) * row(y, i))]))
        return Step([put(y, i, inner.finals[0])])

    return loop(5, [x], outer).finals


def three_deep(x, a):
    def level(depth, i, y):
        if not depth:
            return sin(y * a)
        return loop(i % 2 + 1, [y], lambda j, z: Step([level(depth - 1, i + j, z)])).finals[0]

    return level(3, as_value(1), head(x, 3))


def shrinking(x, a):
    def body(i, y):
        n = as_value(y.shape[0]) - 1
        return Step([sin(head(y, n) * head(y, n, 1)) + a])

    return reduce_sum(loop(4, [x], body, [[0]]).finals[0])


def growing(x, a):
    def body(i, items):
        return Step([append(items, spread(sin(row(items, i) * a), [0], [1]))])

    return head(loop(5, [head(x, 1)], body, [[0]]).finals[0], 6)


def varying_matrix(x, a):
    def body(i, s):
        part = head(x, i + 1)
        shape = part.shape * 2
        table = exp(spread(part, [0], shape) * spread(part, [1], shape) * s * 0.1)
        return Step([sin(reduction(table, kind="maximum", axes=(0, 1)) + reduce_sum(table))])

    return loop(4, [a], body).finals


def histogram(x, a):
    def body(i, bins):
        return Step([put(bins, i % 3, row(x, i) * a * cast(i, FLOAT), "add")])

    return loop(8, [zeros([3], FLOAT)], body).finals


def rare_sweep(x, a):
    def body(i, y, s):
        y = put(y, i, sin(row(y, i + 1) + s))
        sweep = cond(i % 4 < 1, lambda: [y * exp(y * s * 0.1), s], lambda: [y, s * a])
        return Step(sweep)

    return loop(9, [reshape(spread(x, [0], [8, 40]), [320]), a], body).finals


def pair_sum(x, a):
    def outer(i, total):
        def inner(j, total):
            gap = row(x, i) - row(x, j)
            return Step(cond(gap > 0, lambda: [total - sin(gap * a)], lambda: [total]))

        return Step([loop(i, [total], inner).finals[0] + exp(row(x, i))])

    return sin(loop(6, [a * a], outer).finals[0])


def sum_of_recurrences(x, a):
    def outer(i, total):
        chain = loop(i + 3, [a], lambda j, s: Step([sin(s * row(x, j))])).finals[0]
        inner_sum = loop(4, [chain], lambda j, s: Step([s + sin(row(x, j) * chain)])).finals[0]
        return Step([total + inner_sum * inner_sum])

    return loop(4, [a], outer).finals


def sum_in_recurrence(x, a):
    def outer(i, s):
        return Step(
            [tanh(loop(5, [a], lambda j, t: Step([t + sin(s * cast(j, FLOAT))])).finals[0])]
        )

    return loop(4, [row(x, 0)], outer).finals


def almost_sums(x, a):
    def reset(i, s):
        return cond(row(x, i) > 0, lambda: [s + a], lambda: [a * a])[0]

    steps = reset, lambda i, s: s + s + row(x, i), lambda i, s: row(x, i) - s, lambda i, s: a * a
    return [loop(6, [a], lambda i, s, f=f: Step([f(i, s)])).finals[0] for f in steps]


PROGRAMS = [
    recurrence, no_trips, counting_down, early_exit, in_place, rotating, replaced_carry, branches,
    branch_in_loop, loop_in_branch, triangular, three_deep, shrinking, growing, varying_matrix,
    histogram, rare_sweep,
    pair_sum, sum_of_recurrences, sum_in_recurrence, almost_sums,
]  # fmt: skip
