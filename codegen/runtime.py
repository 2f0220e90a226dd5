"""The emitter that statements and kernels are written with: buffers, failure, Ctrl-C, threads."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from codegen import cpython, workspace
from codegen.emit import Emitter
from codegen.loopir import TINY, Buffer
from codegen.values import I8, I32, I64, PTR, U64, Cell, Pointer, Size, Value
from codegen.workspace import CAPACITY, DATA, SLOT_WORDS, Layout

#: The words of a call's context, which all its threads share.
HOST, STATE, NEXT_POLL = range(CONTEXT_WORDS := 3)
#: How much work, in simple operations, passes between looks at the clock.
POLL_WORK = 1 << 22
_POLL_NANOSECONDS = 100_000_000


@dataclass
class _Storage:
    """Where a buffer is. A growing one mirrors its slot in cells, so checks read no memory."""

    data: Cell | Value
    capacity: Cell | None = None
    slot: Pointer | None = None


@dataclass
class Frame:
    """The part of a kernel that one thread runs: the call itself, or a task."""

    layout: Layout
    block: Value
    #: The label to jump to once an exception is set.
    failure: str
    fuel: Cell
    buffers: dict[Buffer, _Storage] = field(default_factory=dict)
    scratch: list[Buffer] = field(default_factory=list)
    scratch_in_use: int = 0


class Runtime(Emitter):
    """An `Emitter` inside a running call."""

    context: Pointer
    frame: Frame

    def run_frame(self, context: Value, cell: Size, body: Callable[[], None]) -> Value:
        """Emit `body` as the rest of the current function; the result says if it succeeded."""
        self.context = context.to(PTR)
        function, layout = self.current, Layout(self.fresh("layout"))
        # The block is taken in code that is written last, once we know whether it is needed.
        block = Value(self, self.fresh("%block"), PTR, 1, function)
        with self.on_entry():
            fuel, succeeded = self.cell(POLL_WORK), self.cell(False)
        self.frame = Frame(layout, block, self.fresh("exit"), fuel)
        self._setup: list[str] = []
        before, function.lines = function.lines, []
        body()
        succeeded.set(True)
        self.enter(self.frame.failure)
        lines, function.lines = function.lines, before
        if not layout.slots and not layout.arena_bytes:
            function.lines += self._setup + lines
            return succeeded.get()
        resting, end = self.context[STATE].to(PTR) + cell * workspace.CELL_WORDS, self.fresh("end")
        self.emit(f"{block.text} = freeze {workspace.take_block(resting, layout)}")
        with self.when(block.eq(0), unlikely=True):
            self._no_memory()
            self.jump(end)
        function.lines += self._setup + lines
        workspace.return_block(resting, block)
        self.enter(end)
        return succeeded.get()

    @contextmanager
    def _on_setup(self) -> Iterator[None]:
        lines, self.current.lines = self.current.lines, self._setup
        yield
        self.current.lines = lines

    # Failure

    def fail_if(self, test: Value) -> None:
        """Leave the kernel if `test` holds, in which case an exception must be set."""
        self.jump_if(test, self.frame.failure, likely=False)

    def _no_memory(self) -> None:
        def no_memory() -> None:
            with cpython.gil(self):
                self.call("PyErr_NoMemory", PTR)

        self.helper(no_memory, attributes="noinline cold")

    def raise_from_host(self, index: int, args: Sequence[Value]) -> None:
        """Have the host raise, and leave the kernel."""

        def report(host: Value, number: Value, *values: Value) -> None:
            with cpython.gil(self):
                result = cpython.call_host(host, number, values)
                with self.when(result.ne(0)):
                    self.run("Py_DecRef", result)
                    cpython.set_error(self, RuntimeError, "a check in a compiled kernel failed")

        self.helper(report, self.context[HOST], index, *args, attributes="noinline cold")
        self.jump(self.frame.failure)

    def burn(self, work: Size) -> None:
        """Account for `work` simple operations, and now and then let Ctrl-C end the kernel."""
        fuel = self.frame.fuel
        fuel.set(fuel.get() - work)
        with self.when(fuel.get() < 0, unlikely=True):
            fuel.set(POLL_WORK)
            self.fail_if(self.interrupted(self.context.address))

    def interrupted(self, context: Value) -> Value:
        """Run Python's signal handlers if they are due; true if one raised."""

        def poll(address: Value) -> Value:
            words, raised = address.to(I64), self.cell(False)
            now, due = cpython.clock(self), words[NEXT_POLL]
            # Taking the GIL can take milliseconds, so short calls never do.
            with self.when(now > due):
                words[NEXT_POLL] = now + _POLL_NANOSECONDS
                with self.when(due.ne(0)), cpython.gil(self):
                    raised.set(self.call("PyErr_CheckSignals", I32).ne(0))
            return raised.get()

        return self.helper(poll, context, attributes="noinline cold")

    # Buffers

    def _storage(self, buffer: Buffer) -> _Storage:
        frame, nbytes = self.frame, buffer.nbytes
        if buffer not in frame.buffers:
            with self._on_setup():
                if nbytes is None:
                    slot = frame.layout.add_slot(frame.block)
                    data, capacity = self.cell(slot.to(PTR)[DATA]), self.cell(slot[CAPACITY])
                    storage = _Storage(data, capacity, slot)
                elif nbytes <= 8 * TINY:
                    storage = _Storage(self.stack(I8, nbytes).address)
                else:
                    storage = _Storage(self.cell(frame.layout.add_buffer(frame.block, nbytes)))
            frame.buffers[buffer] = storage
        return frame.buffers[buffer]

    def address(self, buffer: Buffer) -> Value:
        data = self._storage(buffer).data
        return data.get() if isinstance(data, Cell) else data

    def reserve(self, buffer: Buffer, nbytes: Size, keep: bool = False) -> None:
        """Make a growing buffer hold `nbytes`, or raise MemoryError."""
        storage = self._storage(buffer)
        slot, capacity = storage.slot, storage.capacity
        if slot is None or capacity is None or not isinstance(storage.data, Cell):
            return
        # Compared as unsigned, a negative size is too large as well.
        with self.when(self.value(nbytes).view(U64) > capacity.get().view(U64), unlikely=True):
            with self.when(~workspace.grow(slot, nbytes, keep), unlikely=True):
                self._no_memory()
                self.jump(self.frame.failure)
            storage.data.set(slot.to(PTR)[DATA])
            capacity.set(slot[CAPACITY])

    def swap(self, first: Buffer, second: Buffer) -> None:
        a, b = self._storage(first), self._storage(second)
        if isinstance(a.data, Value) and isinstance(b.data, Value):
            nbytes = first.nbytes or 0
            spare = self.stack(I8, nbytes).address
            for target, source in ((spare, a.data), (a.data, b.data), (b.data, spare)):
                self.copy(target, source, nbytes)
        for x, y in ((a.data, b.data), (a.capacity, b.capacity)):
            if isinstance(x, Cell) and isinstance(y, Cell):
                held = x.get()
                x.set(y.get())
                y.set(held)
        if a.slot is not None and b.slot is not None:
            for k in range(SLOT_WORDS):
                a.slot[k], b.slot[k] = b.slot[k], a.slot[k]

    def scratch(self, dtype: np.dtype, size: Size) -> Pointer:
        """Aligned room for `size` elements, private to this thread, until the statement ends."""
        frame = self.frame
        if frame.scratch_in_use == len(frame.scratch):
            frame.scratch.append(Buffer(None))
        buffer = frame.scratch[frame.scratch_in_use]
        frame.scratch_in_use += 1
        self.reserve(buffer, size * dtype.itemsize)
        return self.address(buffer).to(dtype)

    # Threads

    def parallel(self, count: Size, work: Size, body: Callable[[Any], None]) -> None:
        """Emit `body(i)` for each `i` in `range(count)`, in any order and perhaps on threads.

        `work` is the total, in simple instructions. The body may read any register or memory
        from outside, but must make its own cells and `scratch`.
        """
        with self.loop(count) as index:
            body(index)
