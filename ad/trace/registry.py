"""The overloads: what is compiled in the place of a library function."""

from __future__ import annotations

import sys
from collections import defaultdict
from collections.abc import Callable
from types import FunctionType
from typing import Any, NamedTuple, TypeVar
from weakref import WeakKeyDictionary

from ad.trace.hooks import hooks

F = TypeVar("F", bound=Callable[..., Any])

#: Every overload, by the dotted name of what it replaces.
OVERLOADS: dict[str, Callable[..., Any]] = {}
_by_object: dict[Any, Callable[..., Any]] = {}
_waiting: dict[str, list[tuple[str, str]]] = defaultdict(list)

#: Our packages whose functions are traced like the user's, unless they are marked `intrinsic`.
TRACED_PACKAGES = ("ad.lib", "ad.nn", "ad.optim")
_LIBRARIES = {"numpy", "scipy", "numba", "pandas", "torch", "jax", "tqdm", "matplotlib", "pytest"}


def implements(*names: str) -> Callable[[F], F]:
    """Register an overload. Its source is traced, so write it as plain NumPy.

    A name is `module.function`, or `module:path.to.method`; the module is never imported for this.
    `ndarray.name` is a method of arrays and scalars, and `ndarray@name` an attribute.
    """

    def register(function: F) -> F:
        for name in names:
            if OVERLOADS.setdefault(name, function) is not function:
                raise ValueError(f"`{name}` has an overload already")
            if not name.startswith("ndarray"):
                module, _, path = name.rpartition(":" if ":" in name else ".")
                _waiting[module].append((path, name))
        return function

    return register


class Traits(NamedTuple):
    """How the tracer calls one of our own functions."""

    #: Python itself runs it, on tracers, so that it can emit IR. Otherwise its source is traced.
    is_intrinsic: bool = False
    #: When all the arguments are known, the real function may run in its place.
    folds: bool = True
    #: It takes arguments that are None on some paths as they are.
    keeps_none: bool = False


_traits: WeakKeyDictionary[Any, Traits] = WeakKeyDictionary()


def traits_of(function: Any) -> Traits:
    return _traits.get(function, Traits())


def _marked(function: F, **changes: bool) -> F:
    _traits[function] = traits_of(function)._replace(**changes)
    return function


def intrinsic(function: F) -> F:
    return _marked(function, is_intrinsic=True)


def never_fold(function: F) -> F:
    return _marked(function, folds=False)


def keeps_none(function: F) -> F:
    return _marked(function, is_intrinsic=True, keeps_none=True)


def lookup(function: Any) -> Callable[..., Any] | None:
    for module in [name for name in _waiting if name in sys.modules]:
        for path, name in _waiting.pop(module):
            target: Any = sys.modules[module]
            for part in path.split("."):
                target = getattr(target, part, None)
            if target is not None:  # Not every supported release has every function.
                _by_object[target] = OVERLOADS[name]
    try:
        return _by_object.get(function)
    except TypeError:
        return None


def home_of(thing: Any) -> str:
    """The name of the module that defines a function or class, or of a module itself."""
    if isinstance(thing, type(sys)):
        return thing.__name__
    # `functools.wraps` forges a function's `__module__`.
    namespace = thing.__globals__ if isinstance(thing, FunctionType) else None
    name = (
        namespace.get("__name__") if namespace is not None else getattr(thing, "__module__", None)
    )
    return name or ""


def is_ours(thing: Any) -> bool:
    return home_of(thing).partition(".")[0] == "ad"


def is_foreign(thing: Any) -> bool:
    """Whether this belongs to a library whose insides we do not trace."""
    package = home_of(thing).partition(".")[0]
    if package not in sys.stdlib_module_names:
        return package in _LIBRARIES
    file = getattr(sys.modules.get(package), "__file__", None)  # The user may shadow a name.
    return file is None or file.startswith(sys.base_prefix)


def dispatch(function: Any, /, *args: Any, **kwargs: Any) -> Any:
    """Call `function` as traced code would."""
    return hooks.call(function, args, kwargs)
