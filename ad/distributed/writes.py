"""What a function writes to its arguments on a worker: buffers go back, and the rest is refused."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import numpy as np

from ad.api.arguments.parameters import BUFFER, SCRATCH, name_of, role_at, role_of
from ad.distributed.packing import NUMERIC
from ad.errors import TraceError
from ad.trace.values.trees import Node, in_module, refill, walk

#: By a leaf's position among the nodes of the arguments: its value, and whether it is a new object.
Writes = dict[int, tuple[Any, bool]]


def _is_buffer(node: Node, new: Any) -> bool:
    if not (in_module(node.place) and isinstance(new, np.ndarray)):
        return False
    return role_of(*node.place) in (BUFFER, SCRATCH) or role_at(node.value, node.place) == BUFFER


def _are_equal(a: Any, b: Any) -> bool:
    if isinstance(a, NUMERIC):
        return type(a) is type(b) and np.asarray(a).tobytes() == np.asarray(b).tobytes()
    return a is b


class Watch:
    """Finds what has been written to `arguments`, a pair `(params, rest)`, since it was made."""

    def __init__(self, arguments: tuple[Any, Any]) -> None:
        self.arguments, self.nodes = arguments, list(walk(arguments))
        self.contents = [x.value.copy() if _is_array(x) else x.value for x in self.nodes]

    def writes(self, line: Any) -> Writes:
        found = {}
        for k, (old, new) in enumerate(zip(self.nodes, walk(self.arguments))):
            if old.keys != new.keys:
                raise _refusal(old, line)
            is_new = _is_array(old) and old.value is not new.value
            if old.keys is None and (is_new or not _are_equal(self.contents[k], new.value)):
                if not _is_buffer(old, new.value):
                    raise _refusal(old, line)
                found[k] = new.value, old.value is not new.value
        return found


def _is_array(node: Node) -> bool:
    return isinstance(node.value, np.ndarray)


def _refusal(node: Node, line: Any) -> TraceError:
    which, dot, inner = name_of(node).partition(".")
    return TraceError(
        f"The function changes `{('params', 'rest')[int(which)]}{dot}{inner}`, "
        "but each shard has its own copy of that.",
        "Leave it unchanged, or make it an array with `register_buffer` to get the shards' mean.",
        line,
    )


def _mean(values: Sequence[np.ndarray]) -> np.ndarray:
    first = values[0]
    if all(np.array_equal(first, x) for x in values):
        return first
    if any(np.shape(x) != np.shape(first) for x in values):
        raise ValueError("a buffer has different shapes on different shards, and so has no mean")
    mean = np.mean(values, axis=0, dtype=np.float64)
    return np.asarray(mean if first.dtype.kind == "f" else np.rint(mean), first.dtype)


def apply_mean(arguments: Any, by_shard: Sequence[Writes]) -> None:
    """Give each buffer that any shard wrote its mean over all of them."""
    if not any(by_shard):
        return
    nodes, replaced = list(walk(arguments)), {}
    positions = sorted(set().union(*by_shard))
    ends = {k: [x.get(k, (nodes[k].value, False)) for x in by_shard] for k in positions}
    for k, mean in [(k, _mean([value for value, _ in ends[k]])) for k in positions]:
        if any(is_new for _, is_new in ends[k]):
            replaced[nodes[k]] = np.array(mean)
        else:
            nodes[k].value[...] = mean
    for module, key in {(id(x.place[0]), x.place[1]): x.place for x in replaced}.values():
        own = (x for x in nodes if x.keys is None and x.place and x.place[0] is module)
        new = iter([replaced.get(x, x.value) for x in own if x.place[1] == key])
        setattr(module, key, refill(getattr(module, key), new))
