"""Local retries: a new hint takes the trace back only to before the first place that it affects."""

from __future__ import annotations

from ad.ir import state
from ad.trace.context import current
from ad.trace.journal import clock, poke


class Checkpoint:
    """The trace as it is before a statement. Guards and hoisted ops are harmless, and stay."""

    def __init__(self) -> None:
        context, self._block = current(), state.stack[-1]
        journal, ops = context.journal, self._block.ops
        self.time, self._calls, self._writes = next(clock), context.calls, len(journal.log)
        self._last_op = ops[-1] if ops else None  # A derivative may put ops before it.
        saved = journal.regions[-1].saved if journal.regions else {}
        self._tables = [(x, len(x)) for x in (saved, self._block.seen, context.first_met)]

    def restore(self) -> None:
        context, ops = current(), self._block.ops
        context.calls = self._calls
        while len(context.journal.log) > self._writes:
            poke(*context.journal.log.pop())
        while ops and ops[-1] is not self._last_op:
            ops.pop()
        for table, size in self._tables:
            while len(table) > size:
                table.popitem()
