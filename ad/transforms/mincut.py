"""A minimum cut, for graphs in which most nodes are close to the source."""

from __future__ import annotations

from collections import defaultdict, deque
from collections.abc import Hashable, Iterable


class Network:
    """Augmenting paths are sought backwards from each sink, so that searches stay local."""

    def __init__(self) -> None:
        #: The capacity of the edge from the source to each node.
        self.supply: dict[Hashable, float] = defaultdict(float)
        self._into: dict[Hashable, dict[Hashable, float]] = defaultdict(dict)

    def connect(self, tail: Hashable, head: Hashable, capacity: float) -> None:
        self._into[head][tail] = capacity
        self._into[tail].setdefault(head, 0)

    def sink_side(self, sinks: Iterable[Hashable]) -> set[Hashable]:
        """The smallest set around `sinks` whose incoming edges have the least capacity."""
        starved: set[Hashable] = set()
        for sink in sinks:
            while sink not in starved:
                self._augment(sink, starved)
        return starved

    def _augment(self, sink: Hashable, starved: set[Hashable]) -> None:
        """Push flow along one path to `sink`, or else add all that reaches it to `starved`."""
        towards: dict[Hashable, Hashable] = {sink: sink}
        pending = deque([sink])
        while pending and not self.supply[pending[0]]:
            head = pending.popleft()
            for tail, capacity in self._into[head].items():
                if capacity and tail not in towards and tail not in starved:
                    towards[tail] = head
                    pending.append(tail)
        if not pending:
            starved.update(towards)
            return
        path, node = [], pending[0]
        while node != sink:
            path.append((node, towards[node]))
            node = towards[node]
        flow = min([self.supply[pending[0]], *(self._into[head][tail] for tail, head in path)])
        self.supply[pending[0]] -= flow
        for tail, head in path:
            self._into[head][tail] -= flow
            self._into[tail][head] += flow
