"""Have a convolution's kernel add the bias and rectify, while the sums are in the cache.

    y = convolve x, w                      r = convolve x, w, b  rectify
    z = y + spread(b)              ->      dz = select(r <= 0, 0, dr)
    r = select(z <= 0, 0, z)
    dz = select(z <= 0, 0, dr)

Where max pooling follows, the gradient is masked and summed while it is still small. The fused ops
have no derivatives, so this runs once differentiation is over.
"""

from __future__ import annotations

from collections.abc import Sequence

from ad.ir import Block, Op, Primitive, Value, made_by
from ad.ir.analysis import users_of
from ad.ops.convolution import convolve, convolve_transposed
from ad.ops.elementwise import add, less, less_equal, maximum, select
from ad.ops.indexing import is_intact, read, read_p, window_of
from ad.ops.pooling import max_pool, pool_place
from ad.ops.reduction import reduce_sum, reduction
from ad.ops.simplify import number
from ad.transforms.rewriter import Rewriter


def fuse_epilogues(block: Block) -> Block:
    if not any(map(_is_plain, block.walk())):
        return block
    return _Fuser(block).function(block)


def _is(op: Op | None, prim: Primitive, *args: Value | int) -> bool:
    """Whether `op` is `prim` of these values and numbers."""
    if op is None or op.prim is not prim:
        return False
    return all(x is y if isinstance(y, Value) else number(x) == y for x, y in zip(op.args, args))


def _tests_sign(op: Op | None, z: Value) -> bool:
    """Whether `op` is a test that `z` and the rectified `z` pass alike."""
    return _is(op, less_equal, z, 0) or _is(op, less, 0, z)


def _rectifies(op: Op | None, z: Value) -> bool:
    if op is not None and _is(op, select, op.args[0], 0, z):
        return _is(op.args[0].op, less_equal, z, 0)
    return _is(op, maximum, z, 0) or _is(op, maximum, 0, z)


def _is_plain(op: Op) -> bool:
    is_special = "rectify" in op.attrs or "zero_rule" in op.attrs
    return op.prim in (convolve, convolve_transposed) and not is_special


def _per_channel(x: Value) -> Value | None:
    """If `x` is a view that varies only from channel to channel, the value for each."""
    if not ((view := made_by(x, read_p)) and is_intact(x)):
        return None
    window, others = window_of(view), [axis for axis in range(x.ndim) if axis != 1]
    if window.gathers or not set(others) <= set(window.idle_axes):
        return None
    return read(view.args[0], window.without(others))


def _placing(x: Value) -> Op | None:
    op = made_by(x, pool_place)
    return op if op and is_intact(op.args[0]) else None


def _mask_before_placing(test: Value, zero: Value, x: Value) -> Value | None:
    """Only winners receive anything, so a test of the image need only look at the maxima."""
    placed = _placing(x)
    pooled = placed and made_by(placed.args[1], max_pool)
    if placed and pooled and number(zero) == 0 and is_intact(maxima := pooled.results[0]):
        if _is(test.op, less_equal, pooled.args[0], 0):
            kept = select(maxima <= 0, 0, placed.args[0])
            return pool_place(kept, *placed.args[1:], **placed.attrs)
    return None


def _sum_before_placing(x: Value, kind: str, axes: tuple[int, ...]) -> Value | None:
    """Moving values within a plane keeps their sum, if no window can miss the image."""
    placed = _placing(x)
    if placed and kind == "add" and set(range(2, x.ndim)) <= set(axes):
        if max(placed.attrs["dilation"]) == 1:
            return reduce_sum(placed.args[0], axes)
    return None


class _Fuser(Rewriter):
    def __init__(self, block: Block) -> None:
        super().__init__()
        self.users = users_of(block)
        self.rectified: set[Value] = set()

    def op(self, op: Op) -> Sequence[Value]:
        simpler = None
        if _is_plain(op) and self._wants_rectifier(op.result):
            simpler = self._fused(op, op.result)
        elif op.prim is add:
            simpler = self._biased(op, *op.args)
            simpler = self._biased(op, *op.args[::-1]) if simpler is None else simpler
        elif op.prim is reduction:
            simpler = _sum_before_placing(self[op.args[0]], **op.attrs)
        elif done := [z for z in op.args if z in self.rectified and _rectifies(op, z)]:
            simpler = self[done[0]]
        elif op.prim is select and self.users[op.args[2]] == [op]:
            simpler = _mask_before_placing(*self.all(op.args))
        return super().op(op) if simpler is None else [simpler]

    def _biased(self, addition: Op, y: Value, other: Value) -> Value | None:
        """The convolution `y` made again where `addition` is, with `other` for its bias."""
        alone = self.users[y] == [addition] and y.block is addition.result.block
        if alone and y.op and _is_plain(y.op) and all(map(is_intact, self.all(y.op.args))):
            if (bias := _per_channel(self[other])) is not None:
                return self._fused(y.op, addition.result, bias)
        return None

    def _wants_rectifier(self, z: Value) -> bool:
        others = [op for op in self.users[z] if not _tests_sign(op, z)]
        return bool(others) and all(_rectifies(op, z) for op in others)

    def _fused(self, made: Op, z: Value, *bias: Value) -> Value:
        """What stands for `z`: the convolution `made`, with its bias, rectified if all agree."""
        if rectify := self._wants_rectifier(z):
            self.rectified.add(z)
        return made.prim(*self.all(made.args), *bias, **made.attrs, rectify=rectify)
