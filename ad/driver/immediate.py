"""Transforms that are called with the function and its arguments together, as `ad.jvp` is."""

from __future__ import annotations

import functools
from collections.abc import Callable
from typing import Any

from ad.driver.compiled import Compiled
from ad.trace.context import active
from ad.trace.python.source import remember
from ad.trace.registry import dispatch


def immediately(transform: Callable[..., Any], function: Any, /, *args: Any, **kwargs: Any) -> Any:
    """`transform(function, *args, **kwargs)` under a trace: the current one, or a cached one."""
    if active.context:
        return transform(function, *args, **kwargs)
    if not callable(function):
        raise TypeError(f"expected a function, got {type(function).__name__}")
    return _compiled(transform, _text_of(function))(function, *args, **kwargs)


def _text_of(function: Any) -> Any:
    """What all the closures, partials and bound methods made from one definition have in common."""
    for name in ("function", "func", "__func__", "py_func"):
        if callable(inner := getattr(function, name, None)):
            return _text_of(inner)
    remember(function)
    return getattr(function, "__code__", type(function))


@functools.lru_cache(maxsize=256)
def _compiled(transform: Callable[..., Any], text: Any) -> Compiled[..., Any]:
    """The function is an argument, so guards tell closures apart. `text` only keeps them few."""
    return Compiled(transform, dispatch)
