"""Which ops of a block are free views, and which may take over their operand's memory."""

from __future__ import annotations

from collections import Counter, defaultdict
from collections.abc import Iterable

from ad.ir import Block, Cond, Loop, Op, Value
from ad.ir.builder import dim
from ad.ops.effects import barrier, check
from ad.ops.elementwise import Elementwise
from ad.ops.indexing import conform_p, iota_p, read_p, reshape_p, resize, window_of, write_p
from ad.ops.linalg.matmul import matmul
from ad.ops.lowering_hints import packed, padded, task
from ad.ops.reduction import reduction
from codegen.loopir import OPERATIONS

_KINDS = {
    dim: "dim",
    check: "check",
    barrier: "rename",
    iota_p: "virtual",
    write_p: "write",
    reduction: "reduce",
    resize: "resize",
    packed: "copy",
    task: "copy",
    padded: "pad",
}
#: Kinds of op that compute each element of their result on its own.
MAPS = frozenset({"elementwise", "check", "read", "pad", "copy"})


def kind_of(op: Op) -> str:
    """How an op is lowered.

    A `virtual` array, a fill or a counter, has no memory. A `view` is part of an array, and a
    `rename` all of it under another shape; to `flatten` is to reshape by copying.
    """
    prim = op.prim
    if isinstance(op, Loop | Cond):
        return prim.name
    if isinstance(prim, Elementwise) and prim.name in OPERATIONS:
        return "elementwise"
    if prim is read_p:
        if not op.args[0].shape:
            return "virtual"
        return "view" if op.result.shape and not window_of(op).gathers else "read"
    if prim is reshape_p:
        return "rename" if _is_contiguous(op.args[0]) else "flatten"
    if prim is conform_p:
        # As a map, it lets the producer fuse with the consumers.
        source = op.args[0]
        fuses = source.op and source.block is op.result.block and source.op.prim is not conform_p
        mapped = fuses and kind_of(source.op) in MAPS  # type: ignore[arg-type]
        return "copy" if mapped or is_virtual(source) else "rename"
    return _KINDS.get(prim) or ("kernel" if prim.kernel else "host")


def is_virtual(x: Value) -> bool:
    op = x.op
    return op is not None and (op.prim is iota_p or (op.prim is read_p and not op.args[0].shape))


def _is_contiguous(x: Value) -> bool:
    while x.op and x.op.prim in (read_p, conform_p, barrier) and not is_virtual(x):
        source = x.op.args[0]
        if x.op.prim is read_p:
            window = window_of(x.op)
            if window.gathers:
                return True
            walked = [r for r, n in enumerate(window.shape) if n != 1]
            axes = [a for a, n in enumerate(source.shape) if n != 1]
            if len(walked) > len(axes):
                return False
            for r, axis in zip(walked[::-1], axes[::-1]):
                if any(row[r] != (a == axis) for a, row in enumerate(window.steps)):
                    return False
                if r != walked[0] and window.shape[r] != source.shape[axis]:
                    return False
        x = source
    return not is_virtual(x)


def targets(op: Op) -> list[Value]:
    """The operands whose memory `op` would like to take."""
    if isinstance(op, Loop):
        return [x for x in op.inits if x.shape]
    if isinstance(op, Cond):
        return list(dict.fromkeys(x for arm in op.blocks for x in _outer_targets(arm)))
    if op.prim is matmul:
        return op.args[2:]
    return op.args[:1] if op.prim is write_p or op.prim is resize else []


def _outer_targets(arm: Block) -> Iterable[Value]:
    for x in [x for op in arm.ops for x in targets(op)] + arm.results:
        while x.block is arm and x.op and kind_of(x.op) == "rename":
            x = x.op.args[0]
        if x.shape and x.block is not arm:
            yield x


class Ownership:
    """Decides, for one block, what is updated in place.

    An op takes an array that the block owns and does not use again. Views of that array which are
    still needed then are `copied` where they are made: they are the smaller thing to copy.
    """

    def __init__(self, block: Block, owned: Iterable[Value]) -> None:
        self.kinds = {op: kind_of(op) for op in block.ops}
        self.inputs = {op: op.args + _captures(op) for op in block.ops}
        #: For each value that is all of an owned array, the first such value.
        self.whole = {x: x for x in owned}
        self.copied: set[Value] = set()
        #: For each op, and None for the block's end, its targets and whether it may take each.
        self.claims: dict[Op | None, list[tuple[Value, bool]]] = {}
        self._uses: Counter[Value] = Counter()
        self._views: dict[Value, list[Value]] = defaultdict(list)
        self._last_use: dict[Value, int] = {}
        steps: list[tuple[Op | None, list[Value]]] = [
            (op, self.inputs[op]) for op in block.ops if self.kinds[op] != "dim"
        ]
        steps.append((None, block.results))
        self._survey(steps)
        for position, (op, inputs) in enumerate(steps):
            if op is None or self.kinds[op] != "rename":
                wanted = targets(op) if op else [x for x in inputs if x.shape]
                self.claims[op] = [(x, self._take(x, position)) for x in wanted]
                self._uses.update(self.whole[x] for x in wanted if x in self.whole)
                self._uses.subtract(self.whole[x] for x in inputs if x in self.whole)

    def _survey(self, steps: list[tuple[Op | None, list[Value]]]) -> None:
        first_view: dict[Value, Value] = {}
        for position, (op, inputs) in enumerate(steps):
            kind = self.kinds[op] if op else "end"
            for x in inputs:
                if x in first_view:
                    self._last_use[first_view[x]] = position
                elif x in self.whole and kind != "rename":
                    self._uses[self.whole[x]] += 1
            if op is None or kind == "virtual":
                continue
            if kind not in ("view", "rename"):
                self.whole.update((x, x) for x in op.results if x.shape)
            elif (source := op.args[0]) in first_view:
                first_view[op.result] = first_view[source]
            elif source in self.whole and kind == "rename":
                self.whole[op.result] = self.whole[source]
            elif source in self.whole:
                first_view[op.result] = op.result
                self._views[self.whole[source]].append(op.result)

    def _take(self, x: Value, position: int) -> bool:
        if x not in self.whole:
            return False
        root = self.whole[x]
        self._uses[root] -= 1
        if self._uses[root]:
            return False
        self.copied.update(v for v in self._views[root] if self._last_use.get(v, -1) >= position)
        return True


def _captures(op: Op) -> list[Value]:
    return list(dict.fromkeys(x for block in op.blocks for x in block.captures()))
