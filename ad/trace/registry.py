"""What stands in for library functions under a trace."""

from __future__ import annotations

import sys
from collections import defaultdict
from collections.abc import Callable
from types import FunctionType
from typing import Any, TypeVar

F = TypeVar("F", bound=Callable[..., Any])

#: Every stand-in, by the dotted name of what it replaces.
IMPLEMENTATIONS: dict[str, Callable[..., Any]] = {}
_by_object: dict[Any, Callable[..., Any]] = {}
_waiting: dict[str, list[tuple[str, str]]] = defaultdict(list)

#: Our packages whose functions are traced like the user's, unless they are marked `native`.
TRACED_PACKAGES = ("ad.lib", "ad.nn", "ad.optim")
_LIBRARIES = {"numpy", "scipy", "numba", "pandas", "torch", "jax", "tqdm", "matplotlib", "pytest"}


def implements(*names: str) -> Callable[[F], F]:
    """Register a stand-in. Its source is traced, so write it as plain NumPy.

    A name is `module.function`, or `module:path.to.method`; the module is never imported for this.
    `ndarray.name` is a method of arrays and scalars, and `ndarray@name` an attribute.
    """

    def register(function: F) -> F:
        for name in names:
            IMPLEMENTATIONS[name] = function
            if not name.startswith(("ndarray", "<")):
                module, _, path = name.rpartition(":" if ":" in name else ".")
                _waiting[module].append((path, name))
        return function

    return register


def native(function: F) -> F:
    """Have a library function run by Python itself, on tracers, so that it can emit IR."""
    function.is_native = True  # type: ignore[attr-defined]
    return function


def lookup(function: Any) -> Callable[..., Any] | None:
    for module in [name for name in _waiting if name in sys.modules]:
        for path, name in _waiting.pop(module):
            target: Any = sys.modules[module]
            for part in path.split("."):
                target = getattr(target, part, None)
            if target is not None:  # Not every supported release has every function.
                _by_object[target] = IMPLEMENTATIONS[name]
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
    return IMPLEMENTATIONS["<call>"](function, args, kwargs)
