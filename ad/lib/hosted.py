"""Pure library functions that we do not compile, run by NumPy or SciPy on the kernel's behalf."""

from __future__ import annotations

import contextlib
import warnings
from collections.abc import Callable, Iterator
from typing import Any

import numpy as np

from ad.errors import TraceError
from ad.ir import Type, Value
from ad.lib.convert import fresh
from ad.ops.effects import host
from ad.trace.registry import intrinsic
from ad.trace.values.deferred import defer
from ad.trace.values.tracers import WEAK_DTYPES, is_supported, wrap
from ad.trace.values.trees import leaves, map_leaves

PROBE = 3  # The value of an int, and the length of an axis, that is only known at run time.
_ABOUT_MEMORY = np.shares_memory, np.may_share_memory, np.isfortran  # The host is given copies.


def _examples(values: list[Value]) -> Iterator[list[Any]]:
    """Arguments of the right types, one set of which a function is likely to accept."""
    fills: list[Callable[..., Any]] = [
        lambda n, kind: np.linspace(0.25, 0.75, n) if kind == "f" else np.arange(n),
        lambda n, kind: np.ones(n),
        lambda n, kind: np.random.default_rng(0).uniform(0, 1, n),
    ]
    shapes = [[n if isinstance(n, int) else PROBE for n in x.shape] for x in values]
    for fill in fills:
        yield [
            fill(int(np.prod(shape)), x.dtype.kind).reshape(shape).astype(x.dtype)
            if shape or x.is_float
            else x.dtype.type(PROBE if fill is fills[0] else 1)
            for x, shape in zip(values, shapes)
        ]


@contextlib.contextmanager
def _without_draws() -> Iterator[None]:
    """Fail, and undo it, if NumPy's global generator is used: such a function is not pure."""
    before = np.random.get_state()
    try:
        yield
    finally:
        after = np.random.get_state()
        np.random.set_state(before)
    if not all(map(np.array_equal, before, after)):
        raise RuntimeError("random numbers were drawn")


def _is_numeric(x: Any) -> bool:
    return type(x) in WEAK_DTYPES or (
        (type(x) is np.ndarray or isinstance(x, np.generic)) and is_supported(x.dtype)
    )


@intrinsic
def hosted_call(function: Callable[..., Any], /, *args: Any, **kwargs: Any) -> Any:
    """`function(*args, **kwargs)` at run time, or None if its results cannot be foreseen.

    A call on made-up arguments tells their dtypes and ranks. Their lengths are left open.
    """
    if function in _ABOUT_MEMORY:
        return None
    values, rebuild = defer((args, kwargs))

    def call(data: Any) -> tuple[Any, list[np.ndarray]]:
        given, options = rebuild([np.asarray(x)[()] for x in data])
        lent = [x for x in leaves((given, options)) if isinstance(x, np.ndarray)]
        for array in lent:
            array.flags.writeable = False  # A write would be lost.
        return function(*given, **options), lent

    for example in _examples(values):
        try:
            with warnings.catch_warnings(action="ignore"), _without_draws():
                model, lent = call(example)
            break
        except Exception:  # noqa: S112  (made-up arguments can fail in any way)
            continue
    else:
        return None
    parts = leaves(model)
    if not all(map(_is_numeric, parts)) or any(
        np.may_share_memory(x, y) for x in parts for y in lent
    ):
        return None
    types = [Type(np.asarray(x).dtype, (None,) * np.ndim(x)) for x in parts]
    name = getattr(function, "__name__", "This call")

    def run(*data: Any) -> Any:
        found = [np.asarray(x) for x in leaves(call(data)[0])]
        if len(found) != len(types) or not all(
            x.ndim == len(t.shape) and np.can_cast(x.dtype, t.dtype) for x, t in zip(found, types)
        ):
            raise TraceError(
                f"The type of what `{name}` returns depends on the data.",
                "Call it through `ad.callback`, or move it outside the compiled function.",
            )
        found = [x.astype(t.dtype, copy=False) for x, t in zip(found, types)]
        return found if len(found) > 1 else found[0]

    run.__name__ = name
    results = iter(host(run, values, types))
    return map_leaves(
        lambda x, _: (
            fresh(next(results))
            if isinstance(x, np.ndarray)
            else wrap(next(results), type(x) in WEAK_DTYPES)
        ),
        model,
    )
