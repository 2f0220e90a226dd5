"""What a function needs in order to be compiled in another process: a name, and its source."""

from __future__ import annotations

import functools
import gc
import linecache
import sys
from collections.abc import Iterator
from types import FunctionType, MethodType, ModuleType
from typing import Any

from ad.trace.guards.reachable import names_in
from ad.trace.registry import home_of, is_foreign, is_ours
from ad.trace.source import source_of
from ad.trace.values.functions import Transformed
from ad.trace.values.objects import is_holder

_WRAPPERS = tuple, MethodType, functools.partial, property, staticmethod, classmethod


def find_by_name(thing: Any) -> Any:
    """What pickle would find under the module and qualified name of `thing`."""
    module = sys.modules.get(getattr(thing, "__module__", ""))
    path = getattr(thing, "__qualname__", "<unnamed>").split(".")
    return functools.reduce(lambda owner, name: getattr(owner, name, None), path, module)


def is_importable(thing: Any) -> bool:
    return home_of(thing) != "__main__" and find_by_name(thing) is thing


def restore_name(function: Any) -> None:
    """A decorator takes its function's name, so rename the function to where it is now found."""
    while isinstance(function, Transformed):
        function = function.function
    found, path = find_by_name(function), ""
    while isinstance(found, Transformed):
        found, path = found.function, path + ".function"
    if path and found is function:
        function.__qualname__ += path


def objects_within(root: Any, imported: bool = True) -> Iterator[Any]:
    """What `root` reaches through containers, attributes, closures and the globals that it names.

    Without `imported`, functions and classes that an import would supply are left out.
    """
    seen, pending = {}, [root]
    while pending:
        x = pending.pop()
        if id(x) in seen:
            continue
        seen[id(x)] = x
        if isinstance(x, (FunctionType, type)):
            if is_foreign(x) or (is_importable(x) and (is_ours(x) or not imported)):
                continue
        yield x
        if isinstance(x, FunctionType):
            pending += [x.__defaults__, x.__kwdefaults__, *gc.get_referents(*x.__closure__ or ())]
            if not is_ours(x):
                named = list(map(x.__globals__.get, names := list(names_in(x.__code__))))
                pending += named
                for module in filter(_is_users_module, named if imported else ()):
                    pending += map(vars(module).get, names)
        elif isinstance(x, type):
            pending += [x.__bases__, *vars(x).values()]
        elif isinstance(x, Transformed):
            pending += [x.function, x.transform]
        elif isinstance(x, _WRAPPERS) or is_holder(x):
            pending += gc.get_referents(x)
        elif hasattr(type(x), "_numba_type_"):
            pending.append(getattr(x, "py_func", None))


def _is_users_module(x: Any) -> bool:
    return isinstance(x, ModuleType) and not (is_foreign(x) or is_ours(x))


def sources_within(root: Any) -> dict[str, str]:
    """By file name, the text of the functions that `root` reaches and no import would supply."""
    found = objects_within(root, imported=False)
    files = {source_of(x)[0]: None for x in found if type(x) is FunctionType and not is_ours(x)}
    return {file: "".join(linecache.getlines(file)) for file in files}
