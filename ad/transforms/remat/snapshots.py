"""A stack of a loop's states, held in growable arrays."""

from __future__ import annotations

from collections import Counter
from collections.abc import Collection, Iterator, Sequence

from ad.ir import INT, Loop, Value, as_size, as_value, dim, walk
from ad.ir.analysis import flow_graph, reachable
from ad.ir.builder import open_axes
from ad.ops.effects import check
from ad.ops.indexing import conform, empty, read, reshape, resize, row, write
from ad.ops.window import Window, elements
from ad.transforms.tape.footprint import Bytes, bytes_of


class Snapshots:
    """The layout of the stack. Of a carry that is not `needed`, only the sizes are stored.

    There is a column for the position, for each needed carry and for each size that varies. A carry
    whose size varies is flattened, and a further column says where each of its entries ends.
    """

    def __init__(self, carries: Sequence[Value], needed: Collection[Value]) -> None:
        self.carries, self.needed = carries, needed

    def size(self, values: Sequence[Value]) -> Bytes:
        """The size of a snapshot of `values`, one for each carry."""
        total: Bytes = Counter({(): INT.itemsize})
        for carry, value in zip(self.carries, values):
            if carry in self.needed:
                total += bytes_of(value if open_axes(carry) else carry)
                total[()] += INT.itemsize * (len(open_axes(carry)) + bool(open_axes(carry)))
        return total

    def first(self, values: Sequence[Value]) -> list[Value]:
        """The columns of a stack that holds the state at position 0."""
        columns = [empty([0], INT)]
        for carry in self.carries:
            columns += [empty([0], INT)] * len(open_axes(carry))
            if carry in self.needed and open_axes(carry):
                columns += [empty([0], INT), empty([0], carry.dtype)]
            elif carry in self.needed:
                columns.append(empty([0, *carry.shape], carry.dtype))
        return self.push(columns, as_value(0), as_value(0), values)

    def push(
        self, columns: Sequence[Value], held: Value, position: Value, values: Sequence[Value]
    ) -> list[Value]:
        """The first `held` snapshots, then `values`."""
        old = iter(columns)

        def put(column: Value, item: Value) -> Value:
            column = resize(column, held + 1, fill=False)
            return write(column, Window.row(column.shape, held), conform(item, column.shape[1:]))

        new = [put(next(old), position)]
        for carry, value in zip(self.carries, values):
            new += [put(next(old), as_value(value.shape[axis])) for axis in open_axes(carry)]
            if carry in self.needed and open_axes(carry):
                ends, size = next(old), elements(value.shape)
                start = held if as_size(held) == 0 else row(ends, held - 1)
                flat = resize(next(old), start + size, fill=False)
                window = Window.part(flat.shape, 0, start, size)
                new += [put(ends, start + size), write(flat, window, reshape(value, [size]))]
            elif carry in self.needed:
                new.append(put(next(old), value))
        return new

    def top(self, columns: Sequence[Value], held: Value) -> tuple[Value, list[Value]]:
        """The position and the values of the last of `held` snapshots."""
        rest = iter(columns[1:])
        return row(columns[0], held - 1), [self._value(c, rest, held - 1) for c in self.carries]

    def _value(self, carry: Value, columns: Iterator[Value], at: Value) -> Value:
        axes = open_axes(carry)
        shape = [row(next(columns), at) if k in axes else n for k, n in enumerate(carry.shape)]
        if carry not in self.needed:
            return empty(shape, carry.dtype)
        if not axes:
            return conform(row(next(columns), at), shape)
        end, flat, size = row(next(columns), at), next(columns), elements(shape)
        return reshape(read(flat, Window.part(flat.shape, 0, end - size, size)), shape)


def requirements(op: Loop, wanted: set[Value], active: set[Value]) -> tuple[set, set]:
    """What recomputing `op` has to carry, and the part of that whose contents matter."""
    sources, _ = flow_graph([op], lambda *_: True)
    roots = [value for value in sources if value in wanted]
    for inner in op.body.walk():
        roots += inner.controls() if inner.blocks or inner.prim is check else ()
    edges = {value: [*origins, *_sizes(value)] for value, origins in sources.items()}
    live = reachable(roots + [value for value in sources if value in active], edges)
    for inner in walk([op]):
        if inner.prim is dim and (inner.args[0].op is None or inner.args[0].op.blocks):
            edges[inner.result] = []
    return live, reachable(roots + [n for value in live for n in _sizes(value)], edges)


def _sizes(value: Value) -> list[Value]:
    return [n for n in value.shape if isinstance(n, Value)]
