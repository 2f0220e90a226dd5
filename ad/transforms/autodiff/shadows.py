"""Telling a zero that masks from a zero that a smooth derivative happens to take.

`mul0` lets any zero win over an infinity. That is right for `where(k > 0, sqrt(k), 0)`, and wrong
for `cos(sqrt(k))`, whose derivative at 0 is -1/2. So before a program is differentiated, each value
between the root and the cosine is given a shadow: the same computation, with every smooth
derivative replaced by 1 and the masks left as they are.

    same, shadow = fork(k)
    y = join(cos(sqrt(same)), where(k == 0, shadow, 0))

The value of `y` is unchanged, and the shadows are dead code. But their derivative, in either mode,
is not zero exactly where an infinite derivative is in play and unmasked. If the true derivative
comes out finite there, it was an indeterminate form, and `join` makes it NaN.
"""

from __future__ import annotations

import functools
from collections.abc import Sequence

from ad.ir import Block, Op, Value, bind, building, functions_in, keeping_line
from ad.ops import elementwise as e
from ad.ops.effects import stop_gradient
from ad.ops.indexing import broadcast_scalar, spread, zeros_like
from ad.ops.linalg.matmul import matmul
from ad.ops.linalg.spectral import Spectral
from ad.ops.reduction import reduce_sum
from ad.ops.singular import fork, forked, join, joined, kink
from ad.transforms.autodiff.activity import tangents_of
from ad.transforms.autodiff.forward import Forward, adopt
from ad.transforms.autodiff.singularities import (
    PICKS,
    PRODUCTS,
    Kind,
    Singularities,
    moves_elements,
)
from ad.transforms.inlining import Inliner
from ad.transforms.rewriter import Rewriter


def add_shadows(
    block: Block, inputs: Sequence[Value], outputs: Sequence[Value], order: int
) -> None:
    """Prepare `block`, in place, to be differentiated `order` times. Its values stay usable."""
    if functions_in(block):
        # Shadows need to see every op, so calls are inlined if that would show a singularity.
        with keeping_line(), building(Block()) as trial:
            (copy := Inliner()).run(block.ops)
        if not Singularities(trial, copy.all(inputs), copy.all(outputs), order).sources:
            return
        _rebuild(block, Inliner(), inputs)
    plan = Singularities(block, inputs, outputs, order)
    if plan.sources:
        _rebuild(block, _Shadows(plan), inputs)


def _rebuild(block: Block, copy: Rewriter, inputs: Sequence[Value]) -> None:
    """Replace the ops of `block` by their `copy`, which leaves the markers `inputs` as they are."""
    old, kept = Block(), set(inputs)
    old.ops, block.ops, block.seen = block.ops, [], {}
    with keeping_line(), building(block):
        for op in old.ops:
            if kept.isdisjoint(op.results):
                copy.run([op])
            else:
                op.args = copy.all(op.args)
                block.ops.append(op)
        old.ops = [op for op in old.ops if kept.isdisjoint(op.results)]
        adopt(old, copy)


def _is_singular(op: Op) -> Value:
    x = op.args[-1 if op.prim is e.divide else 0]
    if op.prim in (e.arcsin, e.arccos, e.arccosh):
        return e.equal(e.absolute(x), 1)
    if op.prim is e.power:
        return e.equal(x, 0) & (op.args[1] < 1) & e.not_equal(op.args[1], 0)
    if op.prim in (e.arctan2, e.hypot):
        return e.equal(x, 0) & e.equal(op.args[1], 0)
    return e.equal(x, -1 if op.prim is e.log1p else 0)


def _total(terms: Sequence[Value | None]) -> Value | None:
    present = [term for term in terms if term is not None]
    return functools.reduce(e.add, present) if present else None


class _Shadows(Forward):
    """A shadow goes through loops and branches as a tangent does."""

    def __init__(self, plan: Singularities) -> None:
        super().__init__([plan.shadowed], [{}])
        self.plan, self.shadows = plan, self.tangents[0]

    def primitive(self, op: Op) -> Sequence[Value]:
        args = self.all(op.args)
        if op in self.plan.sources and isinstance(op.prim, Spectral):
            return self._decomposition(op, op.prim, args)
        own = self._from_source(op, args) if op in self.plan.sources else None
        results = bind(op.prim, args, op.attrs)
        if not op.results or op.result not in self.plan.shadowed:
            return results
        passed = self._passed(op, Op(op.prim, args, op.attrs, results, op.line))
        if (shadow := _total([own, passed])) is None:
            return results
        shadow = self.shadows[op.result] = broadcast_scalar(shadow, results[0].shape)
        return [joined(results[0], shadow)] if op.result in self.plan.ends else results

    def _from_source(self, op: Op, args: list[Value]) -> Value:
        """The shadow that starts at `op`. Those of `args` that are forked are replaced."""
        positions = {e.divide: [1], e.arctan2: [0, 1], e.hypot: [0, 1]}.get(op.prim, [0])
        is_singular, terms = _is_singular(Op(op.prim, args, op.attrs)), []
        for k in positions:
            if self.plan.sources[op] is Kind.KINK:
                terms.append(kink(args[k], n=0))
            else:
                args[k], shadow = forked(args[k])
                terms.append(shadow)
        return e.select(is_singular, _total(terms), 0)

    def _decomposition(self, op: Op, prim: Spectral, args: list[Value]) -> Sequence[Value]:
        """Where eigenvalues or singular values repeat, they have a kink and their vectors jump."""
        a, shadow = forked(args[0])
        results = bind(op.prim, [a, *args[1:]], op.attrs)
        is_repeated, axes = prim.is_repeated(results), (a.ndim - 2, a.ndim - 1)

        def where_repeated(x: Value) -> Value:
            whole = spread(reduce_sum(x, axes), axes[:1], is_repeated.shape)
            return e.select(is_repeated, whole, 0)

        for old, new, axis in zip(op.results, results, prim.vector_axes):
            if axis is None and self.plan.order > 1:
                self.shadows[old] = where_repeated(kink(a, n=0))
            elif axis is not None and new.shape[-3 - axis] == is_repeated.shape[-1]:
                self.shadows[old] = spread(where_repeated(shadow), [a.ndim + axis], new.shape)
        return results

    def _passed(self, old: Op, op: Op) -> Value | None:
        """The shadow that `op`, the copy of `old`, gets from those of its arguments."""
        shadows = [self.shadows.get(x) for x in old.args]
        if all(shadow is None for shadow in shadows):
            return None
        if op.prim in (fork, join):
            return shadows[0]
        if moves_elements(op) or op.prim in (*PICKS, e.convert):
            return tangents_of(op, shadows)[0]
        if op.prim not in PRODUCTS:
            return _total([s for s, rule in zip(shadows, op.prim.rules) if rule])  # type: ignore[attr-defined]
        terms = []
        for k, shadow in enumerate(shadows):
            if shadow is not None:
                other = stop_gradient(op.args[1 - k])
                weight = zeros_like(other) + 1 if old.result in self.plan.curved else other
                terms.append(_weighted(op, k, shadow, e.not_equal(weight, 0)))
        return _total(terms)


def _weighted(op: Op, position: int, shadow: Value, counts: Value) -> Value:
    """The product `op` of a shadow, at `position`, and of weights that are 1 where `counts`."""
    if op.prim is not matmul:
        return e.select(counts, shadow, 0)
    weights = e.cast(counts, shadow.dtype)
    return weights @ shadow if position else shadow @ weights
