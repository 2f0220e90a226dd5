"""Which values carry a derivative, and the derivative rule of a single op."""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from typing import Any

from ad.errors import TraceError
from ad.ir import Op, Value
from ad.ir.analysis import flow_graph, reachable


class Activity:
    """The flow of derivatives through some ops, towards `outputs`."""

    def __init__(self, ops: Iterable[Op], outputs: Iterable[Value]) -> None:
        sources, self._users = flow_graph(
            ops, lambda op, value: value.is_float and op.prim.passes_derivative(op)
        )
        for value in sources:
            if value.op and (only := value.op.prim.varies_with(value.op)) is not None:
                for origin in set(sources[value]).difference(only):
                    self._users[origin] = [v for v in self._users[origin] if v is not value]
                sources[value] = only
        self._useful = reachable([value for value in outputs if value.is_float], sources)

    def of(self, inputs: Iterable[Value]) -> set[Value]:
        """The values that vary with `inputs` and that some output varies with."""
        return reachable([value for value in inputs if value.is_float], self._users) & self._useful


def tangents_of(op: Op, tangents: Sequence[Value | None]) -> list[Any]:
    """The tangent of each result of `op`, by its rule. None stands for zero."""
    try:
        results = op.prim.jvp(op, list(tangents))
    except NotImplementedError:
        raise TraceError(
            f"`{op.prim.name}` has no derivative rule.",
            "Give it one with `ad.custom_jvp`, or wrap its arguments in `ad.stop_gradient`.",
            op.line,
        ) from None
    if isinstance(results, list | tuple):
        return list(results)
    return [results] + [None] * (len(op.results) - 1)
