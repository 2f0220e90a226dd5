"""Where float64 enters a float32 computation, which halves its speed from there on."""

from __future__ import annotations

from ad.errors import Backward, Line
from ad.ir import FLOAT, Block, Op, Value
from ad.ir.analysis import flow_graph, reachable, users_of
from ad.ops.elementwise import convert


def _widens(op: Op) -> bool:
    if op.prim is not convert or isinstance(op.line, Backward):
        return False
    return op.args[0].dtype == "f4" and op.result.dtype == FLOAT and bool(op.result.shape)


def _is_wide_array(op: Op, value: Value) -> bool:
    return value.dtype == FLOAT and bool(value.shape)


def widening_lines(block: Block) -> list[Line | None]:
    """The lines at which a float32 array meets float64 that did not itself come from float32."""
    _, feeds = flow_graph(block.ops, _is_wide_array)
    users, widened, lines = users_of(block), set[Value](), []
    for op in filter(_widens, block.walk()):
        spread = reachable([op.result], feeds)
        # An array that is widened only to be summed accurately does not slow what follows.
        is_used = any(
            user is None or user.prim is convert or user.prim.kernel
            for value in spread
            for user in users[value]
        )
        if is_used and widened.isdisjoint(spread):
            lines.append(op.line)
        widened |= spread
    return list(dict.fromkeys(lines))
