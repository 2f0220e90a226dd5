"""Python's builtins that inspect, convert and make things. Those that loop are in `iterators`."""

from __future__ import annotations

import collections
import copy
import dataclasses
import warnings
from typing import Any

from ad.errors import TraceError
from ad.lib.python.containers import call_method, special
from ad.ops import indexing
from ad.ops.effects import fit, host, ordered_host
from ad.trace.context import current_journal
from ad.trace.control.branches import branch, truth
from ad.trace.control.iteration import Cursor, Series, items_of, negation, to_list
from ad.trace.journal import MISSING, poke
from ad.trace.python.attributes import get_attribute, set_attribute
from ad.trace.registry import dispatch, implements, intrinsic, keeps_none, never_fold
from ad.trace.values import lists
from ad.trace.values.deferred import defer, text
from ad.trace.values.keys import made_keyed
from ad.trace.values.objects import empty_like, is_holder
from ad.trace.values.specialise import static
from ad.trace.values.tracers import (
    Array,
    Box,
    MaybeAbsent,
    Scalar,
    Tracer,
    force,
    python_type,
    wrap,
    wrap_size,
)
from ad.trace.values.trees import map_leaves


def _single(x: Tracer, message: str) -> Any:
    return indexing.reshape(fit(x.value, [1] * len(x.sizes), lambda *_: ValueError(message)), ())


@implements("builtins.bool", "operator.truth")
@keeps_none
def bool_(x: Any = False) -> Any:
    if isinstance(x, MaybeAbsent):
        return branch(wrap(x.flag), lambda: truth(x.value), lambda: False)
    if isinstance(x := force(x), Tracer):
        message = "The truth value of an array is ambiguous. Use a.any() or a.all()"
        return truth(x if isinstance(x, Scalar) else Scalar(_single(x, message)))
    if method := special(x, "bool") or special(x, "len"):
        return truth(dispatch(method, x))
    if isinstance(x, (list, collections.deque, dict)) or type(x) is Series:
        return truth(len_(x))
    return bool(x)


implements("operator.not_")(keeps_none(lambda x: negation(x)))


@implements("builtins.len")
@intrinsic
def len_(x: Any) -> Any:
    if method := special(x, "len"):
        return dispatch(method, x)
    if isinstance(x, Array) and x.sizes:
        return wrap_size(x.sizes[0])
    if isinstance(x, (list, collections.deque)):
        return wrap_size(lists.length(x))
    if isinstance(x, Series) and not isinstance(x, Cursor):
        return wrap_size(x.length)
    if isinstance(x, Tracer):
        raise TypeError(f"object of type {python_type(x).__name__!r} has no len()")
    return len(call_method(x, "keys") if isinstance(x, dict) else x)


@implements("builtins.isinstance")
@keeps_none
def isinstance_(x: Any, kinds: Any) -> Any:
    if isinstance(x, MaybeAbsent):
        return branch(
            wrap(x.flag), lambda: isinstance_(x.value, kinds), lambda: isinstance(None, kinds)
        )
    kind = python_type(x := force(x))
    return isinstance(x, kinds) if kind is type(x) else issubclass(kind, kinds)


implements("builtins.type")(intrinsic(lambda x: python_type(x)))


@implements("builtins.getattr")
@keeps_none
def getattr_(x: Any, name: str, default: Any = MISSING) -> Any:
    try:
        found = get_attribute(x, name)
    except AttributeError:
        if default is MISSING:
            raise
        return default
    if isinstance(found, MaybeAbsent) and found.other is MISSING and default is not MISSING:
        return branch(wrap(found.flag), lambda: found.value, lambda: default)
    return found


@implements("builtins.hasattr")
@intrinsic
def hasattr_(x: Any, name: str) -> Any:
    if isinstance(x, Tracer):
        return hasattr(python_type(x), name)
    try:
        found = get_attribute(x, name)
    except AttributeError:
        return False
    return (
        wrap(found.flag, True)
        if isinstance(found, MaybeAbsent) and found.other is MISSING
        else True
    )


implements("builtins.setattr")(keeps_none(lambda x, name, value: set_attribute(x, name, value)))
implements("builtins.delattr")(intrinsic(lambda x, name: set_attribute(x, name, MISSING)))
implements("builtins.vars")(intrinsic(lambda x: get_attribute(x, "__dict__")))
implements("builtins.list")(intrinsic(lambda items=(): to_list(items)))
implements("builtins.tuple")(intrinsic(lambda items=(): tuple(items_of(items))))


@intrinsic
def filled(made: Any, items: Any) -> Any:
    """A new set given its members, or a new dict its pairs."""
    if not isinstance(made, (set, dict)):
        return dispatch(type(made).fill, made, items)
    call_method(made, "update", items)
    return made


implements("builtins.set")(intrinsic(lambda items=(): filled(made_keyed(set()), items)))


def _mapping(kind: Any) -> Any:
    def make(*args: Any, **entries: Any) -> Any:
        leading = 1 if kind is collections.defaultdict else 0
        made = kind(*args[:leading])
        made = current_journal().new(made) if kind is collections.OrderedDict else made_keyed(made)
        if not isinstance(made, dict):
            return dispatch(type(made).fill, made, *args[leading:], **entries)
        call_method(made, "update", *map(force, args[leading:]), **entries)
        return made

    return keeps_none(make)


for _kind in (dict, collections.OrderedDict, collections.Counter, collections.defaultdict):
    implements(f"{_kind.__module__}.{_kind.__name__}")(_mapping(_kind))


@implements("builtins:dict.fromkeys")
def fromkeys(keys: Any, value: Any = None) -> Any:
    return {key: value for key in keys}  # noqa: C420


@implements("collections.deque")
@intrinsic
def deque(items: Any = (), maxlen: Any = None) -> Any:
    return current_journal().new(collections.deque(items_of(items), static(maxlen)))


def _text(function: Any) -> Any:
    return keeps_none(lambda *args: text(function, *args))


for _function in (str, repr, format):
    implements(f"builtins.{_function.__name__}")(_text(_function))


@intrinsic
def on_host(function: Any, /, *args: Any, **kwargs: Any) -> None:
    """Call `function` for its effect, each time that the kernel gets here."""
    values, rebuild = defer((args, kwargs))

    def effect(*data: Any) -> None:
        plain, options = rebuild(data)
        function(*plain, **options)

    host(effect, values, [], ordered_host)


implements("builtins.print")(keeps_none(lambda *args, **options: on_host(print, *args, **options)))
implements("warnings.warn")(
    intrinsic(lambda *args, **options: on_host(warnings.warn, *args, **options))
)


@implements("copy.copy")
@intrinsic
def shallow_copy(x: Any) -> Any:
    if isinstance(x, Array):
        return Array(Box(x.value))
    if not is_holder(x):
        return x
    if isinstance(x, list):
        return lists.copy_of(x)
    made = current_journal().new(empty_like(x))
    for key in current_journal().keys(x):
        poke(made, key, current_journal().load(x, key))
    return made


implements("copy.deepcopy")(intrinsic(lambda x: map_leaves(lambda leaf, _: shallow_copy(leaf), x)))


@implements("dataclasses.replace")
def replace(x: Any, /, **changes: Any) -> Any:
    kept = {field.name: getattr(x, field.name) for field in dataclasses.fields(x) if field.init}
    return type(x)(**{**kept, **changes})


@implements("dataclasses.asdict")
def asdict(x: Any) -> Any:
    items = {field.name: getattr(x, field.name) for field in dataclasses.fields(x)}
    return {
        k: asdict(v) if dataclasses.is_dataclass(v) else copy.deepcopy(v) for k, v in items.items()
    }


@implements("dataclasses.astuple")
def astuple(x: Any) -> Any:
    items = [getattr(x, field.name) for field in dataclasses.fields(x)]
    return tuple([astuple(v) if dataclasses.is_dataclass(v) else copy.deepcopy(v) for v in items])


@implements("numba.njit", "numba.jit")
def transparent(function: Any = None, *args: Any, **options: Any) -> Any:
    """Decorators that change nothing that a trace can see."""
    return function if callable(function) and not isinstance(function, type) else transparent


implements("functools.wraps")(intrinsic(lambda wrapped: transparent))


class Inert:
    """A context manager whose setting has no bearing on a kernel."""

    def __init__(self, *args: Any, **options: Any) -> None:
        pass

    def __enter__(self) -> None:
        return None

    def __exit__(self, *error: Any) -> None:
        return None


@implements("numpy.errstate")
@never_fold
def errstate(**options: Any) -> Inert:
    if "raise" in options.values():
        raise TraceError(
            "A kernel cannot raise on floating-point errors.", "Test with `np.isfinite`."
        )
    return Inert()


@implements(
    "contextlib.nullcontext",
    "warnings.catch_warnings",
    "warnings.simplefilter",
    "warnings.filterwarnings",
)
def inert(*args: Any, **options: Any) -> Inert:
    return Inert()
