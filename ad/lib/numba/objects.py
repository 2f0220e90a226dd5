"""The proxies of Numba's own objects."""

from __future__ import annotations

from typing import Any, NoReturn

from ad.errors import TraceError
from ad.lib.numba.dialect import lift_dispatcher
from ad.lib.numba.types import numba
from ad.lib.numba.ufuncs import lift_ufunc
from ad.trace.context import current, current_journal
from ad.trace.registry import implements


def _refuse_change() -> NoReturn:
    raise TraceError(
        "A `numba.typed.List` from outside cannot be changed here.",
        "Pass a Python list or an array, or return a new list.",
    )


def lift(x: Any, name: str) -> Any:
    """The proxy of `x`, which the guards call `name`; None if it needs no special one."""
    if isinstance(x, numba("core.dispatcher").Dispatcher):
        return lift_dispatcher(x, name)
    if isinstance(x, (numba("np.ufunc.dufunc").DUFunc, numba("np.ufunc.gufunc").GUFunc)):
        return lift_ufunc(x, name)
    if isinstance(x, numba("typed").List):
        items = current().outside.lift(list(x), "list({})", name)
        current_journal().before_write[id(items)] = _refuse_change
        return items
    return None


@implements("numba.typed.List")
def typed_list(items: Any = ()) -> Any:
    return list(items)


@implements("numba.typed:List.empty_list")
def empty_list(item_type: Any, allocated: Any = 0) -> Any:
    return []
