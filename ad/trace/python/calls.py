"""Calling things under a trace: which are walked, which replaced, which run, and which refused."""

from __future__ import annotations

import dataclasses
import dis
import functools
import inspect
from collections import deque
from collections.abc import Iterator
from types import CellType, CodeType, FunctionType, MethodType
from typing import Any

import numpy as np

from ad.errors import TraceError
from ad.trace.context import current, current_journal
from ad.trace.control.branches import for_each_option
from ad.trace.control.iteration import items_of
from ad.trace.hooks import hooks
from ad.trace.journal import MISSING, WHOLE, Poison, peek, poke
from ad.trace.python.attributes import class_attribute, set_plainly
from ad.trace.python.statements import run_function
from ad.trace.registry import (
    TRACED_PACKAGES,
    home_of,
    is_foreign,
    is_ours,
    lookup,
    traits_of,
)
from ad.trace.values import lists
from ad.trace.values.complex import is_complex, is_complex_dtype
from ad.trace.values.functions import Closure, Transformed
from ad.trace.values.merge_types import Choice, Rows
from ad.trace.values.objects import Opaque, is_holder, is_record, uninitialised
from ad.trace.values.tracers import MaybeAbsent, Tracer, adopt, force, python_type

LARGEST_CONSTANT = 100_000  # A larger constant result is computed by the kernel instead.


def is_plain(x: Any) -> bool:
    """Whether untraced code can be given `x`: it holds nothing that is traced."""
    if isinstance(x, (tuple, list, set, deque)):
        return not lists.is_packed(x) and all(map(is_plain, x))
    if isinstance(x, (dict, slice)):
        return is_plain(tuple(x.values()) if isinstance(x, dict) else (x.start, x.stop, x.step))
    return not (isinstance(x, (Tracer, Opaque, MaybeAbsent, Poison)) or is_record(x))


def involves_complex(x: Any) -> bool:
    """Whether `x` is a complex value or dtype, or a sequence with one in it."""
    if type(x) not in (tuple, list):
        return is_complex(x) or is_complex_dtype(x)
    items = peek(x, WHOLE) if type(x) is list else x
    if isinstance(items, Rows):
        return involves_complex(items.sample())
    return isinstance(items, tuple) and any(map(involves_complex, items))


def is_mathematical(function: Any) -> bool:
    """Whether `function` is library mathematics, with no effect and no state."""
    package, *rest = home_of(function).split(".")
    if package not in ("numpy", "scipy", "math", "cmath"):
        return isinstance(getattr(function, "__self__", function), np.ufunc)
    stateful = ("load", "save", "from", "genfrom", "seterr", "set_", "memmap", "rvs")
    name = getattr(function, "__name__", "")
    return not {"random", "io", "_npyio_impl"} & set(rest) and not name.startswith(stateful)


def call(function: Any, args: Any, kwargs: dict[str, Any]) -> Any:
    function = force(function)
    kind = type(function)
    if kind is Closure:
        return (
            run_function(function, args, kwargs)
            if function.node
            else _run_natively(function, args, kwargs)
        )
    if kind not in (MethodType, functools.partial) and not is_record(function):
        parts = [function, *args, *kwargs.values()]
        if choice := next((x for x in parts if type(x) is Choice), None):
            return for_each_option(choice, lambda option: _call_with(parts, kwargs, choice, option))
    if not (is_record(function) or isinstance(function, Tracer)) and (overload := lookup(function)):
        if is_mathematical(function) and is_plain(args) and is_plain(kwargs):
            if traits_of(overload).folds:
                with np.errstate(all="ignore"):
                    result = function(*args, **kwargs)
                if getattr(result, "size", 0) <= LARGEST_CONSTANT:
                    return adopt(result)
        return hooks.call_overload(function, overload, args, kwargs)
    if kind is MethodType and (not is_foreign(function.__func__) or is_record(function.__self__)):
        return call(function.__func__, (function.__self__, *args), kwargs)
    if kind is functools.partial:
        return call(function.func, (*function.args, *args), function.keywords | kwargs)
    if isinstance(function, Transformed):
        return function.transform(function.function, *args, **kwargs)
    if is_ours(function) and isinstance(function, (FunctionType, type)):
        if involves_complex((*args, *kwargs.values())):
            if form := hooks.complex_form(function):
                return call(form, args, kwargs)
        traits = traits_of(function)
        if traits.is_intrinsic or not home_of(function).startswith(TRACED_PACKAGES):
            keep = traits.keeps_none
            return function(
                *(force(x, keep) for x in args), **{k: force(x, keep) for k, x in kwargs.items()}
            )
        if kind is FunctionType:
            return run_function(current().outside.trusted(function), args, kwargs)
    if kind is FunctionType and not is_foreign(function):
        outside = current().outside
        return call(outside.lift(function, outside.constant(function)), args, kwargs)
    if (
        isinstance(function, type)
        and not is_foreign(function)
        and not issubclass(function, BaseException)
    ):
        return _instantiate(function, args, kwargs)
    if is_record(function) and (method := class_attribute(kind, "__call__")) is not MISSING:
        return call(method, (function, *args), kwargs)
    if isinstance(function, Tracer) or not callable(function):
        raise TypeError(f"{python_type(function).__name__!r} object is not callable")
    return hooks.call_foreign(function, args, kwargs)


def _call_with(parts: list[Any], names: Any, choice: Choice, option: Any) -> Any:
    function, *rest = (option if x is choice else x for x in parts)
    split = len(rest) - len(names)
    return call(function, rest[:split], dict(zip(names, rest[split:])))


def _instantiate(cls: Any, args: Any, kwargs: dict[str, Any]) -> Any:
    if issubclass(cls, tuple) or hasattr(cls, "__members__"):
        return cls(*args, **kwargs)
    if cls.__new__ is not object.__new__ or hasattr(cls, "__del__"):
        raise TraceError(
            f"`{cls.__name__}` is not a plain Python class, so it cannot be created here.",
            "Create it outside the compiled function.",
        )
    made = current_journal().new(uninitialised(cls))
    code = getattr(cls.__init__, "__code__", None)
    if code and code.co_filename.startswith("<string") and dataclasses.is_dataclass(made):
        _initialise_dataclass(made, args, kwargs)
    elif cls.__init__ is not object.__init__ or args or kwargs:
        call(class_attribute(cls, "__init__"), (made, *args), kwargs)
    return made


def _initialise_dataclass(made: Any, args: Any, kwargs: dict[str, Any]) -> None:
    """The generated `__init__` has no source, and would run `__post_init__` untraced."""
    cls = type(made)
    given = inspect.signature(cls).bind(*args, **kwargs).arguments
    fields = {field.name: field for field in dataclasses.fields(cls)}
    for name, field in fields.items():
        if name in given:
            set_plainly(made, name, given[name])
        elif field.default_factory is not dataclasses.MISSING:
            set_plainly(made, name, call(field.default_factory, (), {}))
        elif field.default is not dataclasses.MISSING:
            set_plainly(made, name, field.default)
    if hasattr(cls, "__post_init__"):
        parameters = inspect.signature(cls).parameters
        extra = [given.get(name, p.default) for name, p in parameters.items() if name not in fields]
        call(cls.__post_init__, (made, *extra), {})


def names_in(code: CodeType) -> Iterator[str]:
    yield from code.co_names
    for item in code.co_consts:
        if isinstance(item, CodeType):
            yield from names_in(item)


def _run_natively(function: Closure, args: Any, kwargs: dict[str, Any]) -> Any:
    """Without source, run the bytecode on tracers, with proxies for its globals and cells."""
    journal, code = current_journal(), function.real.__code__
    places = {name: function.find(name) for name in (*code.co_freevars, *names_in(code))}
    found = {name: journal.load(*place) for name, place in places.items()}
    cells = {name: CellType(found[name]) for name in code.co_freevars}
    namespace = {n: x for n, x in found.items() if x is not MISSING and n not in cells}
    before = _snapshot([args, tuple(kwargs.values()), tuple(found.values())])
    positional, named = function.defaults()
    twin = FunctionType(code, namespace, function.__name__, positional, tuple(cells.values()))
    twin.__kwdefaults__ = named
    try:
        result = twin(*map(force, args), **{k: force(x) for k, x in kwargs.items()})
    except TypeError as error:
        if _is_from_raise(error):
            raise
        raise TraceError(
            f"`{function.__name__}` runs on traced values, since its source is missing or has "
            f"changed, and that failed: {error}",
            "Define the function in a file or notebook cell, or call it through `ad.callback`.",
        ) from error
    # It wrote behind the journal's back: undo that, and write the same through it.
    for holder, old in before.values():
        for key in {*old, *journal.keys(holder)}:
            new = journal.load(holder, key)
            poke(holder, key, old.get(key, MISSING))
            if not unchanged(new, old.get(key, MISSING), key):
                journal.write(holder, key, adopt(new))
    for name, place in places.items():
        new = cells[name].cell_contents if name in cells else namespace.get(name, MISSING)
        if new is not found[name]:
            journal.write(*place, adopt(new))
    return adopt(result)


def _is_from_raise(error: BaseException) -> bool:
    """Whether a `raise` statement made `error`, rather than C code that may have met a tracer."""
    last = error.__traceback__
    while last and last.tb_next:
        last = last.tb_next
    return not last or dis.opname[last.tb_frame.f_code.co_code[last.tb_lasti]] == "RAISE_VARARGS"


def unchanged(new: Any, old: Any, key: Any) -> bool:
    if key is WHOLE and isinstance(new, tuple) and isinstance(old, tuple):
        return len(new) == len(old) and all(a is b for a, b in zip(new, old))
    return new is old


def _snapshot(roots: list[Any]) -> dict[int, tuple[Any, dict]]:
    """The contents of every mutable object within reach, fetched in full."""
    journal, found = current_journal(), {}
    while roots:
        x = roots.pop()
        if isinstance(x, tuple):
            roots += x
        elif is_holder(x) and id(x) not in found:
            if lists.is_packed(x):
                journal.restate(x, WHOLE, tuple(items_of(x)))
            found[id(x)] = x, {key: journal.load(x, key) for key in journal.keys(x)}
            roots += found[id(x)][1].values()
    return found


hooks.call = call
