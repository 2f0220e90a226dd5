"""What kind of thing a Python object is, as far as the tracer cares."""

from __future__ import annotations

import enum
import functools
from types import SimpleNamespace
from typing import Any

from ad.ir import Value
from ad.trace.journal import MISSING, SEQUENCES, Packed, Poison
from ad.trace.registry import is_foreign
from ad.trace.values.tracers import (
    Array,
    MaybeAbsent,
    Tracer,
    is_number,
    python_type,
)

_IMMUTABLE_TYPE = 1 << 8  # A flag of CPython.


class Opaque:
    """Base of the tracer's own objects, which can be passed around but not merged."""


class Exportable:
    """Base of our objects that know what becomes of them when they outlive the call."""

    def exported(self) -> tuple[Any, ...]:
        """A function, and the traced arguments from which it makes the plain counterpart."""
        raise NotImplementedError


def is_record(x: Any) -> bool:
    """Whether `x` is a plain Python object, whose state is just its attributes."""
    return x is not MISSING and _is_record_class(type(x))  # type: ignore[arg-type]


@functools.lru_cache(maxsize=1024)
def _is_record_class(cls: Any) -> bool:
    if (
        issubclass(cls, SimpleNamespace)
        or f"{cls.__module__}.{cls.__name__}" == "argparse.Namespace"
    ):
        return True
    if issubclass(cls, (Opaque, Tracer, Packed, Value, Poison, MaybeAbsent, type, enum.Enum)):
        return False
    if cls.__flags__ & _IMMUTABLE_TYPE:  # Written in C, so its state is out of sight.
        return False
    plain = all(
        not is_foreign(c) or c.__module__ in ("abc", "typing", "collections.abc")
        for c in cls.__mro__[:-1]
    )
    return plain and cls is not object and not hasattr(cls, "__del__")


def is_holder(x: Any) -> bool:
    return isinstance(x, (dict, *SEQUENCES)) or is_record(x)


def uninitialised(kind: Any) -> Any:
    return (kind if issubclass(kind, (dict, list, SimpleNamespace)) else object).__new__(kind)


def empty_like(x: Any) -> Any:
    """A new, empty container or object of the same kind."""
    if is_record(x) or not is_foreign(type(x)):
        return uninitialised(type(x))
    made = x.copy()
    made.clear()
    return made


def describe(x: Any) -> str:
    if isinstance(x, (Array, Value)):
        sizes = x.sizes if isinstance(x, Array) else x.shape
        shape = ", ".join(str(n) if isinstance(n, int) else "?" for n in sizes)
        return f"a {x.dtype} array of shape ({shape})"
    return (
        repr(x)
        if isinstance(x, str)
        else "a number"
        if is_number(x)
        else f"a {python_type(x).__name__}"
    )
