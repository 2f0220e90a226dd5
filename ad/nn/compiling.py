"""The few things that layers ask of the compiler. Each has a meaning outside a trace too."""

from __future__ import annotations

import functools
from collections.abc import Hashable
from typing import Any

from ad.api.grad import jit
from ad.driver.versions import definition_of
from ad.trace.context import active
from ad.trace.registry import intrinsic
from ad.trace.values.specialise import static

__all__ = [
    "constant",
    "definition_of",
    "intrinsic",
    "is_constant",
    "is_tracing",
    "kept_compiled",
    "known_zero",
]


@intrinsic
def is_tracing() -> bool:
    return active.context is not None


@intrinsic
def constant(setting: Any) -> Any:
    """The value of `setting`, for which the code is then compiled."""
    return static(setting, "This option") if active.context else setting


@intrinsic
def is_constant(size: Any, value: int | None = None) -> bool:
    """Whether the integer `size` is known when compiling, and is `value` if that is given."""
    return type(size) is int and value in (None, size)


@intrinsic
def known_zero(rate: Any) -> Any:
    """`rate`, but the int 0 if it is known to be zero."""
    return 0 if isinstance(rate, (int, float)) and rate == 0 else rate


@functools.lru_cache(maxsize=256)
def kept_compiled(function: Any, key: Hashable, most_sizes: int | None = None) -> Any:
    """`jit(function)`, shared by the callers with one `key`, whose sizes should be alike.

    An axis gets code of its own for `most_sizes` lengths, and then code for any length.
    """
    compiled = jit(function)
    compiled.family = None  # Each key has its own sizes, so it shares no versions.
    if most_sizes is not None:
        compiled.history.MAX_SPECIALISATIONS = most_sizes
    return compiled
