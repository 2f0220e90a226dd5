"""Keeping the exceptions of signal handlers, such as Ctrl-C and timeouts, through a compilation.

A handler runs in whatever Python code the main thread is in, and some code swallows exceptions.
"""

from __future__ import annotations

import signal
import threading
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from functools import partial
from typing import Any

_SIGNALS = sorted(signal.valid_signals())


class _Unwinding(BaseException):
    """Stands for a handler's exception, and passes through every `except Exception`."""


@contextmanager
def _intercepted(wrapper: Callable[..., Any]) -> Iterator[None]:
    """In the block, a signal that has a Python handler calls `wrapper(handler, number, frame)`."""

    def restore(number: int, ours: Any, handler: Any) -> None:
        if signal.getsignal(number) is ours:
            signal.signal(number, handler)

    with ExitStack() as stack:
        for number in _SIGNALS if threading.current_thread() is threading.main_thread() else ():
            if callable(handler := signal.getsignal(number)):
                stack.callback(restore, number, ours := partial(wrapper, handler), handler)
                signal.signal(number, ours)
        yield


@contextmanager
def deferred() -> Iterator[None]:
    """Run handlers only after the block. LLVM's callbacks and finalisers cannot raise."""
    with ExitStack() as pending, _intercepted(lambda *call: pending.callback(*call)):
        yield


@contextmanager
def preserved() -> Iterator[None]:
    """End the block with a handler's exception, even if it catches errors to try another way."""
    raised: list[BaseException] = []

    def run(handler: Callable[..., Any], *details: Any) -> None:
        try:
            handler(*details)
        except BaseException as error:
            raised.append(error)
            raise _Unwinding from None

    try:
        with _intercepted(run):
            yield
    except BaseException:
        if not raised:
            raise
    if raised:
        raise raised.pop(0)
