"""Ops that give values a derivative of their own, whatever computed them.

Each is the identity on its first arguments, and stays in the IR until all differentiation is done.
What its rule needs of the forward pass is among its arguments, so that the next derivative sees it.
"""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple, TypeVar

import numpy as np

from ad.errors import TraceError
from ad.ir import Op, Primitive, Type, Value, bind, unpack
from ad.ops.effects import is_ordered, pure_host
from ad.ops.elementwise import cos, sin
from ad.ops.indexing import Samples, zeros_like
from ad.transforms.autodiff.subroutine import Subroutine, transposed

T = TypeVar("T")


class Ruled(Primitive):
    """The identity on the first `count` arguments."""

    def infer(self, *args: Value, count: int, **attrs: Any) -> list[Type]:
        return [Type(x.dtype, x.shape) for x in args[:count]]

    def evaluate(self, *args: Any, count: int, **attrs: Any) -> tuple[Any, ...]:
        return args[:count]

    def decompose(self, *args: Value, count: int, **attrs: Any) -> list[Value]:
        return list(args[:count])


def filled(terms: Sequence[Value | None], like: Sequence[Value]) -> list[Value]:
    return [zeros_like(x) if term is None else term for term, x in zip(terms, like)]


class Rule(NamedTuple):
    """A user's linear map. The op's arguments are the results, then `inputs` inputs, then `hidden`
    values that the function read in other ways, then what `body` captured.
    """

    name: str
    body: Subroutine
    inputs: int
    hidden: int

    @property
    def __name__(self) -> str:
        return self.name

    def parts(self, items: Sequence[T], count: int) -> list[list[T]]:
        """The inputs, hidden values and captures among `items`, one for each argument."""
        return unpack(items, count, self.inputs, self.hidden)[1:]

    @property
    def calls_python(self) -> bool:
        return any(is_ordered(op) or op.prim is pure_host for op in self.body.block.walk())


class _Custom(Ruled):
    def attach(
        self,
        name: str,
        body: Subroutine,
        results: Sequence[Value],
        inputs: Sequence[Value],
        hidden: Sequence[Value] = (),
    ) -> list[Value]:
        if not results:
            return []
        attrs = {"count": len(results), "rule": Rule(name, body, len(inputs), len(hidden))}
        return bind(self, [*results, *inputs, *hidden, *body.captured], attrs)

    def varies_with(self, op: Op) -> Sequence[Value]:
        inputs, hidden, _ = op.attrs["rule"].parts(op.args, len(op.results))
        return [*inputs, *hidden]

    def _unpack(
        self, op: Op, active: Sequence[bool]
    ) -> tuple[Rule, Sequence[Value], Sequence[Value]]:
        """The rule, its inputs and what it captured."""
        rule, count = op.attrs["rule"], len(op.results)
        if any(rule.parts(active, count)[1]):
            raise TraceError(
                f"`{rule.name}` has a custom rule, but uses a differentiated value that the rule "
                "does not cover: one that it closes over, or one in `nondiff_argnums`.",
                "Pass that value as an ordinary argument, or wrap it in `ad.stop_gradient`.",
                op.line,
            )
        inputs, _, captured = rule.parts(op.args, count)
        return rule, inputs, captured

    def _tangents(self, op: Op, tangents: list[Any]) -> tuple[Rule, list[Value], Sequence[Value]]:
        rule, inputs, captured = self._unpack(op, [d is not None for d in tangents])
        return rule, filled(tangents[len(op.results) :], inputs), captured

    def samples(self, rng: np.random.Generator) -> Samples:
        def sine(x: Value) -> Value:
            cosine = cos(x)
            return self.attach("sine", Subroutine.of([x], lambda d: [d * cosine]), [sin(x)], [x])[0]

        yield sine, [rng.normal(size=3)]


class _CustomJvp(_Custom):
    def jvp(self, op: Op, tangents: list[Any]) -> list[Value]:
        rule, moves, captured = self._tangents(op, tangents)
        return rule.body.emit(moves, captured)


class _CustomVjp(_Custom):
    def jvp(self, op: Op, tangents: list[Any]) -> list[Value]:
        rule, moves, captured = self._tangents(op, tangents)
        return transposed(lambda g: rule.body.emit(g, captured), op.results)(moves)

    def has_vjp(self, op: Op, active: list[bool]) -> bool:
        return True

    def vjp(self, op: Op, cotangents: list[Any], active: list[bool]) -> list[Any]:
        rule, _, captured = self._unpack(op, active)
        terms = rule.body.emit(filled(cotangents, op.results), captured)
        return [*[None] * len(op.results), *terms]


forward_rule, backward_rule = _CustomJvp("custom_jvp"), _CustomVjp("custom_vjp")


def one_way_rules(ops: Iterator[Op]) -> set[Primitive]:
    """The kinds of rule among `ops` that call Python, and so cannot be turned round."""
    return {op.prim for op in ops if isinstance(op.prim, _Custom) and op.attrs["rule"].calls_python}
