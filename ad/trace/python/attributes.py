"""Python's attribute protocol, on proxies."""

from __future__ import annotations

import dataclasses
import functools
from types import FunctionType, MemberDescriptorType, MethodType, ModuleType
from typing import Any

from ad.errors import TraceError
from ad.trace.context import current, current_journal
from ad.trace.control.branches import for_each_option
from ad.trace.journal import MISSING
from ad.trace.registry import dispatch, is_foreign, is_ours
from ad.trace.values.deferred import Text
from ad.trace.values.functions import Closure
from ad.trace.values.merge_types import Choice
from ad.trace.values.objects import Opaque, is_record
from ad.trace.values.tracers import Tracer, adopt, force, python_type

_PLAIN = property, staticmethod, classmethod, functools.cached_property, MemberDescriptorType


class Super(Opaque):
    def __init__(self, after: type, instance: Any) -> None:
        self.after, self.instance = after, instance


def _is_users(thing: Any) -> bool:
    return not (is_foreign(thing) or is_ours(thing) or current_journal().is_newer(thing, 0))


def class_attribute(cls: type, name: str, after: type | None = None) -> Any:
    """What `cls` or a base defines as `name`, before any binding; else MISSING."""
    bases = cls.__mro__[cls.__mro__.index(after) + 1 :] if after else cls.__mro__
    if not any(name in vars(base) for base in bases) and not current().outside.has_class_writes:
        return MISSING
    for base in bases:
        found = vars(base).get(name, MISSING)
        is_descriptor = isinstance(found, _PLAIN) or type(found).__name__ in (
            "_tuplegetter",
            "getset_descriptor",
        )
        if (
            _is_users(base)
            and not is_descriptor
            and (isinstance(found, FunctionType) or not name.startswith("__"))
        ):
            found = current_journal().load(current().outside.namespace(base), name)
        if found is not MISSING:
            return found
    return MISSING


def _bind(found: Any, instance: Any, cls: type, name: str) -> Any:
    if isinstance(found, staticmethod):
        return found.__func__
    if isinstance(found, classmethod):
        return MethodType(found.__func__, cls)
    if instance is None:
        return found
    if isinstance(found, property):
        return dispatch(found.fget, instance)
    if isinstance(found, functools.cached_property):
        current_journal().write(instance, name, value := dispatch(found.func, instance))
        return value
    if isinstance(found, (FunctionType, Closure)):
        return MethodType(found, instance)
    getter = getattr(type(found), "__get__", None)
    if isinstance(getter, FunctionType) and not is_ours(getter):
        return dispatch(getter, found, instance, cls)
    return getter(found, instance, cls) if getter else found


def get_attribute(x: Any, name: str) -> Any:
    x = force(x)
    if name == "__class__":
        return python_type(x)
    if isinstance(x, Tracer):
        return x.__getattr__(name) if name == "view" else getattr(x, name)  # Ours differs.
    if isinstance(x, Choice):
        if all(isinstance(option, str) for option in x.options) and hasattr(str, name):
            return functools.partial(getattr(str, name), x)
        return for_each_option(x, lambda option: get_attribute(option, name))
    if isinstance(x, ModuleType):
        found = (
            current_journal().load(current().outside.namespace(vars(x)), name)
            if _is_users(x)
            else MISSING
        )
        return adopt(getattr(x, name)) if found is MISSING else found
    if isinstance(x, type):
        found = (
            class_attribute(x, name) if _is_users(x) and not hasattr(x, "__members__") else MISSING
        )
        return getattr(x, name) if found is MISSING else _bind(found, None, x, name)
    if isinstance(x, Super):
        cls = x.instance if isinstance(x.instance, type) else type(x.instance)
        return _bind(class_attribute(cls, name, x.after), x.instance, cls, name)
    if isinstance(x, Text):
        return functools.partial(Text, getattr(str, name), x)
    if is_record(x) or (isinstance(x, (tuple, list, dict)) and not is_foreign(type(x))):
        return _instance_attribute(x, name)
    real = x.real if isinstance(x, Closure) and name not in ("__name__", "__call__") else x
    found, source = getattr(real, name), current().outside.sources.get(id(x))
    if source and not isinstance(x, (list, dict, set)) and not callable(found):
        return current().outside.lift(found, "{}." + name, source)
    return adopt(found)


def _instance_attribute(x: Any, name: str) -> Any:
    cls = type(x)
    if name == "__dict__":
        return current_journal().new(
            {key: current_journal().load(x, key) for key in current_journal().keys(x)}
        )
    is_data = any(hasattr(vars(base).get(name), "__set__") for base in cls.__mro__)
    is_slot = isinstance(getattr(cls, name, None), MemberDescriptorType)
    if is_record(x) and (is_slot or not is_data):
        if (found := current_journal().load(x, name)) is not MISSING:
            return found
    if not is_slot and (found := class_attribute(cls, name)) is not MISSING:
        return _bind(found, x, cls, name)
    if (fallback := class_attribute(cls, "__getattr__")) is not MISSING:
        return dispatch(fallback, x, name)
    raise AttributeError(f"{cls.__name__!r} object has no attribute {name!r}")


def set_attribute(x: Any, name: str, value: Any) -> None:
    """Set, or with MISSING delete."""
    x = force(x)
    if isinstance(x, ModuleType) and _is_users(x):
        return current_journal().write(current().outside.namespace(vars(x)), name, value)
    if isinstance(x, type) and _is_users(x):
        current().outside.has_class_writes = True
        return current_journal().write(current().outside.namespace(x), name, value)
    if not is_record(x):
        raise TraceError(
            f"Setting `.{name}` of a {python_type(x).__name__} is not supported.",
            "Keep state in the attributes of a plain Python class, or in a dict.",
        )
    if dataclasses.is_dataclass(x) and x.__dataclass_params__.frozen:  # type: ignore[union-attr]
        raise dataclasses.FrozenInstanceError(f"cannot assign to field {name!r}")
    if isinstance(type(x).__setattr__, FunctionType) and value is not MISSING:
        return dispatch(type(x).__setattr__, x, name, value)
    set_plainly(x, name, value)


def set_plainly(x: Any, name: str, value: Any) -> None:
    """What `object.__setattr__` does."""
    found = next((vars(base)[name] for base in type(x).__mro__ if name in vars(base)), None)
    if isinstance(found, property):
        if found.fset is None:
            raise AttributeError(f"property {name!r} of {type(x).__name__!r} object has no setter")
        dispatch(found.fset, x, value)
    elif isinstance(getattr(type(found), "__set__", None), FunctionType):
        dispatch(type(found).__set__, found, x, value)  # type: ignore[union-attr]
    else:
        current_journal().write(x, name, value)
