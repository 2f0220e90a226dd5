"""Sharing loops and branches, so that a `try` body that is traced again meets the same tests."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from typing import Any

from ad.ir import Op, Value, state
from ad.ops.effects import check, raise_p


def _tokens(op: Op, numbers: dict[Value, int]) -> Iterator[Any]:
    """What `op` does, whatever its own values are called. Which error it raises is left out."""
    yield op.prim
    if op.prim not in (check, raise_p):
        yield tuple(op.attrs.items()) if op.prim.pure else object()
    yield tuple(numbers.get(x, x) for x in op.args)
    for block in op.blocks:
        for x in block.params:
            numbers[x] = len(numbers)
        for inner in block.ops:
            yield from _tokens(inner, numbers)
        yield tuple(numbers.get(x, x) for x in block.results)
    for x in op.results:
        numbers[x] = len(numbers)


def shared(close: Callable[[], Any]) -> Any:
    """`close()` emits a loop or a cond. Give the result of an equal earlier call, if any."""
    if not state.caught:
        return close()
    block = state.stack[-1]
    mark = len(block.ops)
    result, numbers = close(), dict[Value, int]()
    key = tuple(token for op in block.ops[mark:] for token in _tokens(op, numbers))
    key += tuple(numbers.get(x, x) for x in result) if isinstance(result, list) else ()
    for outer in state.stack:
        if key in outer.seen:
            del block.ops[mark:]
            return outer.seen[key]
    block.seen[key] = result
    return result
