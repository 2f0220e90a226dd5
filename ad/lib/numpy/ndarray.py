"""The attributes of arrays and scalars, their dtypes, and the way back to Python numbers."""

from __future__ import annotations

from typing import Any

import numpy as np

from ad.lib.convert import to_array, to_axes, to_value
from ad.lib.numpy.indexing import Flat
from ad.ops.window import elements
from ad.trace.registry import dispatch, implements, intrinsic
from ad.trace.values.complex import Complex, assembled
from ad.trace.values.tracers import (
    Array,
    Tracer,
    is_number,
    number_dtype,
    python_type,
    wrap,
    wrap_size,
)


def _sizes(x: Any) -> Any:
    return x.sizes if isinstance(x, Tracer) else to_value(x).shape


@implements("numpy.shape", "ndarray@shape")
@intrinsic
def shape(a: Any) -> tuple[Any, ...]:
    return tuple(map(wrap_size, _sizes(a)))


@implements("numpy.ndim", "ndarray@ndim")
@intrinsic
def ndim(a: Any) -> int:
    return len(_sizes(a))


@implements("numpy.size", "ndarray@size")
@intrinsic
def size(a: Any, axis: Any = None) -> Any:
    sizes = _sizes(a)
    return wrap_size(elements(sizes[k] for k in to_axes(axis, len(sizes))))


@implements("ndarray@itemsize")
def itemsize(a: Any) -> int:
    return a.dtype.itemsize


@implements("ndarray@nbytes")
def nbytes(a: Any) -> int:
    return a.size * a.itemsize


@implements("ndarray@device")
def device(a: Any) -> str:
    return "cpu"


@implements("ndarray@flat")
@intrinsic
def flat(a: Any) -> Any:
    whole = to_array(a).reshaped((elements(a.sizes),))
    return Flat(whole.box, whole.path, whole)


@intrinsic
def _python_number(x: Any) -> Any:
    return dispatch({"b": bool, "f": float}.get(number_dtype(x).kind, int), x)


@implements("ndarray.item")
def item(a: Any, *index: Any) -> Any:
    if len(index) > 1 or (index and isinstance(index[0], tuple)):
        return _python_number(a[index if len(index) > 1 else index[0]])
    if not index and a.size != 1:
        raise ValueError("can only convert an array of size 1 to a Python scalar")
    return _python_number(np.ravel(a)[index[0] if index else 0])


@implements("ndarray.tolist")
def tolist(a: Any) -> Any:
    return [tolist(row) for row in a] if np.ndim(a) else _python_number(a)


def _constructor(name: str) -> None:
    @implements(f"numpy.{name}")
    @intrinsic
    def construct(x: Any = False if name == "bool_" else 0, /) -> Any:
        return wrap(to_value(x, getattr(np, name)))


for _name in "bool_ float32 float64 int8 int16 int32 int64 uint8 uint16 uint32 uint64".split():
    _constructor(_name)


@intrinsic
def specimen(x: Any) -> Any:
    """A plain value that NumPy's questions about types cannot tell from `x`."""
    x = dispatch(np.asarray, x) if isinstance(x, list) else x
    if isinstance(x, Complex):
        return assembled(specimen(x.real), 0.0)
    if isinstance(x, Array):
        return np.zeros((1,) * len(x.sizes), x.dtype)
    return python_type(x)(0) if is_number(x) else x


def _question(name: str) -> None:
    @implements(f"numpy.{name}")
    @intrinsic
    def ask(*args: Any, **options: Any) -> Any:
        return getattr(np, name)(
            *map(specimen, args), **{k: specimen(x) for k, x in options.items()}
        )


for _name in "isscalar result_type finfo iinfo can_cast common_type iterable".split():
    _question(_name)
