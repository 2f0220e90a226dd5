"""A call's context: what its threads share, and how they tell each other to stop.

An exception belongs to the thread that raised it, so one raised in a task is parked in the context
until the threads have joined. Each task has a *rank*, its first index. The lowest rank's exception
wins, as it would in a serial loop, and a signal handler's outranks them all.
"""

from __future__ import annotations

from codegen.llvm import cpython
from codegen.llvm.registers import I32, I64, PTR, Pointer, Size, Value

#: The words of the context. `PARKED` is the first of three.
HOST, STATE, NEXT_POLL, FAILED_RANK, PARKED = range(5)
_WORDS = PARKED + 3
NO_FAILURE = _NEVER = (1 << 63) - 1
INTERRUPT_RANK = -1
_POLL_NANOSECONDS = 100_000_000


def new_context(state: Value, host: Value) -> Pointer:
    e = host.e
    context = e.shared_stack(8 * _WORDS).to(PTR)
    e.fill(context.address, 8 * _WORDS)
    context[STATE], context[HOST] = state, host
    context.to(I64)[FAILED_RANK] = NO_FAILURE
    return context


def failed_rank(context: Pointer) -> Value:
    return context.address.e.atomic_load(context.to(I64) + FAILED_RANK)


def park(context: Pointer, rank: Size) -> None:
    """Move this thread's exception into the context, or drop it if outranked. Needs the GIL."""
    e = context.address.e

    def park_exception(address: Value, rank: Value) -> None:
        shared = address.to(PTR)
        with e.when(rank < failed_rank(shared)):
            e.atomic("xchg", shared.to(I64) + FAILED_RANK, rank)
            beaten = [shared[PARKED + k] for k in range(3)]
            e.run("PyErr_Fetch", *((shared + (PARKED + k)).address for k in range(3)))
            e.run("PyErr_Restore", *beaten)
        e.run("PyErr_Clear")

    e.helper(park_exception, context.address, rank, attributes="noinline cold")


def unpark(context: Pointer) -> None:
    """Make the parked exception this thread's. Needs the GIL."""
    context.address.e.run("PyErr_Restore", *(context[PARKED + k] for k in range(3)))


def poll(context: Pointer) -> None:
    """On the calling thread, run Python's signal handlers if they are due."""
    e = context.address.e

    def check_signals(address: Value) -> None:
        words = address.to(I64)
        now, due = cpython.clock(e), words[NEXT_POLL]
        # Taking the GIL can take milliseconds, so short calls never do.
        with e.when(now > due):
            words[NEXT_POLL] = now + _POLL_NANOSECONDS
            with e.when(due.ne(0)), cpython.gil(e):
                with e.when(e.call("PyErr_CheckSignals", I32).ne(0)):
                    park(address.to(PTR), INTERRUPT_RANK)

    e.helper(check_signals, context.address, attributes="noinline cold")


def stop_polling(context: Pointer) -> None:
    """Leave signals until the call returns."""
    context.to(I64)[NEXT_POLL] = _NEVER


def should_stop(context: Pointer, worker: Size, rank: Size) -> Value:
    """Poll if this is the calling thread, and tell whether an earlier rank has failed."""
    e = context.address.e

    def is_outranked(address: Value, worker: Value, rank: Value) -> Value:
        with e.when(worker.eq(0)):
            poll(address.to(PTR))
        return failed_rank(address.to(PTR)) < rank

    return e.helper(is_outranked, context.address, worker, rank, attributes="noinline cold")
