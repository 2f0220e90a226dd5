"""Callables that have no overload and whose source we do not walk."""

from __future__ import annotations

import collections
import dataclasses
import functools
import types
from typing import Any

import numpy as np

from ad.errors import TraceError
from ad.lib.declining import call_overload
from ad.lib.hosted import hosted_call
from ad.lib.numpy.grids import vectorize
from ad.lib.python.builtins import on_host
from ad.lib.python.containers import call_method
from ad.lib.python.stdlib import call_cached
from ad.ops.indexing import known
from ad.trace.context import current_journal
from ad.trace.control.iteration import Managed
from ad.trace.python.attributes import set_plainly
from ad.trace.python.calls import is_mathematical, is_plain
from ad.trace.registry import dispatch, home_of, intrinsic, lookup
from ad.trace.values import lists
from ad.trace.values.specialise import as_extent
from ad.trace.values.tracers import Array, Tracer, adopt, force, wrap_size
from ad.trace.values.trees import leaves

#: These only hold their arguments, so they may be given tracers.
_HOLDERS = (
    slice, functools.partial, types.SimpleNamespace, dataclasses.fields,
    dataclasses.is_dataclass, collections.namedtuple, dataclasses.dataclass, dataclasses.field,
    property, staticmethod, classmethod, callable, issubclass, id,
)  # fmt: skip
_PURE_MODULES = {
    "_operator",
    "itertools",
    "re",
    "string",
    "fractions",
    "typing",
}
_PURE_BUILTINS = {
    "ascii",
    "bin",
    "bytes",
    "chr",
    "frozenset",
    "hash",
    "hex",
    "oct",
    "ord",
    "object",
}
_IMMUTABLE = int, float, bytes, range, slice, np.generic, np.dtype


def _concrete(x: Any) -> Any:
    """`x` with constant arrays as read-only NumPy arrays."""
    x = force(x)
    if isinstance(x, Array) and (data := known(x.value, limit=1 << 20)) is not None:
        return np.broadcast_to(data, np.shape(data))
    if isinstance(x, Tracer) and not x.sizes and x.dtype.kind in "iu" and x.weak:
        return wrap_size(as_extent(x))  # It may well be a size, as in `np.hanning(n)`.
    if type(x) in (tuple, list) and not lists.is_packed(x):
        return type(x)(map(_concrete, x))
    return x


def _can_be_sent(x: Any) -> bool:
    return isinstance(x, (Tracer, str, type, type(None), *_IMMUTABLE))


@intrinsic
def call_foreign(function: Any, args: Any, kwargs: dict[str, Any]) -> Any:
    owner, name = getattr(function, "__self__", None), getattr(function, "__name__", repr(function))
    if hasattr(function, "__objclass__") and owner is None and args:  # As in `list.append(x, 1)`.
        owner, args = force(args[0]), args[1:]
        if isinstance(owner, Tracer) and function.__objclass__ is np.ndarray:
            return owner.__getattr__(name)(*args, **kwargs)
        function = function.__get__(owner)
    if getattr(function, "__objclass__", None) is object and name in ("__init__", "__setattr__"):
        return set_plainly(owner, *args) if args else None
    if isinstance(owner, (list, dict, set, frozenset, tuple, str, collections.deque)):
        return call_method(owner, name, *args, **kwargs)
    if method := lookup(real := getattr(type(owner), name, None)):
        return call_overload(real, method, (owner, *args), kwargs)
    if method := lookup(real := type(function).__call__):
        return call_overload(real, method, (function, *args), kwargs)
    if isinstance(function, np.vectorize):
        settings = function.otypes, None, function.excluded, False, function.signature
        return dispatch(vectorize(function.pyfunc, *settings), *args, **kwargs)
    if home_of(function).startswith("numpy.testing") and name.startswith("assert"):
        return on_host(function, *args, **kwargs)
    if hasattr(function, "cache_info"):
        return dispatch(call_cached, function, *args, **kwargs)
    if home_of(function) == "contextlib" and hasattr(function, "__wrapped__"):
        return Managed(dispatch(function.__wrapped__, *args, **kwargs))
    if type(function).__name__ == "DUFunc":  # What `numba.vectorize` makes.
        return dispatch(vectorize(function.__wrapped__), *args, **kwargs)
    is_error = isinstance(function, type) and issubclass(function, BaseException)
    if (
        is_error
        or any(function is holder for holder in _HOLDERS)
        or name in ("_replace", "_asdict", "_make")
    ):
        return (
            current_journal().new(function(*args, **kwargs))
            if name != "_asdict"
            else adopt(function())
        )
    pure = (
        is_mathematical(function)
        or isinstance(owner, _IMMUTABLE)
        or home_of(function) in _PURE_MODULES
    )
    if pure or (home_of(function) == "builtins" and name in _PURE_BUILTINS):
        data, options = _concrete(tuple(args)), {key: _concrete(x) for key, x in kwargs.items()}
        if is_plain(data) and is_plain(options):
            with np.errstate(all="ignore"):
                return adopt(function(*data, **options))
        if is_mathematical(function) and all(map(_can_be_sent, leaves((data, options)))):
            if (found := hosted_call(function, *data, **options)) is not None:
                return found
    raise TraceError(
        f"`{'.'.join(filter(None, [home_of(function).lstrip('_'), name]))}` cannot be traced.",
        "Call it through `ad.callback`, or move it outside the compiled function.",
    )


def call_on_host(function: Any, description: str, args: Any, kwargs: dict[str, Any]) -> Any:
    """A call that its overload has declined, as a host op. None if it cannot be one."""
    owner = getattr(function, "__objclass__", None)
    if not (owner in (np.ndarray, np.ufunc) or is_mathematical(function)):
        return None
    data, options = _concrete(tuple(args)), {key: _concrete(x) for key, x in kwargs.items()}
    if not all(isinstance(x, np.ufunc) or _can_be_sent(x) for x in leaves((data, options))):
        return None

    def run(*args: Any, **kwargs: Any) -> Any:
        if owner is np.ndarray:  # Scalars have the methods of arrays.
            return getattr(args[0], function.__name__)(*args[1:], **kwargs)
        return function(*args, **kwargs)

    run.__name__ = description
    return hosted_call(run, *data, **options)
