"""Transforms that are called with the function and its arguments together, as `ad.jvp` is."""

from __future__ import annotations

import functools
from collections.abc import Callable
from typing import Any

from ad.driver.compiled import Compiled
from ad.driver.versions import definition_of
from ad.trace.context import active
from ad.trace.registry import dispatch


def immediately(transform: Callable[..., Any], function: Any, /, *args: Any, **kwargs: Any) -> Any:
    """`transform(function, *args, **kwargs)` under a trace: the current one, or a cached one."""
    if active.context:
        return transform(function, *args, **kwargs)
    if not callable(function):
        raise TypeError(f"expected a function, got {type(function).__name__}")
    return _compiled(transform, definition_of(function))(function, *args, **kwargs)


@functools.lru_cache(maxsize=256)
def _compiled(transform: Callable[..., Any], text: Any) -> Compiled[..., Any]:
    """The function is an argument, so guards tell closures apart. `text` only keeps them few."""
    compiled: Compiled[..., Any] = Compiled(transform, dispatch)
    compiled.family = None
    return compiled
