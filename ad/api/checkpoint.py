"""`checkpoint`."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any, ParamSpec, TypeVar

from ad.driver.compiled import Compiled
from ad.ir import bind
from ad.trace.registry import dispatch
from ad.transforms.remat.checkpoint import bracket

P = ParamSpec("P")
R = TypeVar("R")


def _bracketed(function: Any, /, *args: Any, **kwargs: Any) -> Any:
    attrs = {"token": object()}
    bind(bracket, [], attrs)
    result = dispatch(function, *args, **kwargs)
    bind(bracket, [], attrs)
    return result


def checkpoint(function: Callable[P, R]) -> Compiled[P, R]:
    """`function`, but a gradient keeps only what it reads, and runs it again for the rest.

    Its random draws, prints and callbacks still happen once. Loops need no such mark: they are
    recomputed as far as the `memory` budget requires.
    """
    return Compiled(function, _bracketed)
