"""The attributes of arrays and scalars."""

from __future__ import annotations

from typing import Any

from ad.lib.convert import to_value
from ad.ops.window import elements
from ad.trace.registry import implements, native
from ad.trace.values import Tracer, wrap_size


def _sizes(x: Any) -> Any:
    return x.sizes if isinstance(x, Tracer) else to_value(x).shape


@implements("numpy.shape", "ndarray@shape")
@native
def shape(a: Any) -> tuple[Any, ...]:
    return tuple(map(wrap_size, _sizes(a)))


@implements("numpy.ndim", "ndarray@ndim")
@native
def ndim(a: Any) -> int:
    return len(_sizes(a))


@implements("numpy.size", "ndarray@size")
@native
def size(a: Any, axis: Any = None) -> Any:
    return wrap_size(elements(_sizes(a)) if axis is None else _sizes(a)[axis])
