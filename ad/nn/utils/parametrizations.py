"""Weight normalisation: a weight becomes a property, computed from its norms and directions."""

from __future__ import annotations

import functools
from typing import Any, TypeVar

import numpy as np

from ad.nn.containers import ModuleDict
from ad.nn.module import Module

M = TypeVar("M", bound=Module)


def _norms(v: Any, dim: int | None) -> Any:
    """Over all the axes but `dim`. As in PyTorch, -1 means all of them, like None."""
    if dim is None or dim == -1:
        return np.sqrt(np.sum(v * v))
    others = tuple(axis for axis in range(v.ndim) if axis != dim % v.ndim)
    return np.sqrt(np.sum(v * v, axis=others, keepdims=True))


def _places(module: Any, name: str, is_legacy: bool) -> tuple[Any, str, str]:
    """The module that holds the norms and the directions, and their names in it."""
    if is_legacy:
        return module, name + "_g", name + "_v"
    return module.parametrizations[name], "original0", "original1"


@functools.cache
def _normalised(base: Any, name: str, dim: int | None, is_legacy: bool) -> Any:
    """A subclass of `base` whose attribute `name` is computed."""

    def read(self: Any) -> Any:
        holder, g, v = _places(self, name, is_legacy)
        return getattr(holder, v) * (getattr(holder, g) / _norms(getattr(holder, v), dim))

    def write(self: Any, weight: Any) -> None:
        holder, g, v = _places(self, name, is_legacy)
        getattr(holder, g)[...], getattr(holder, v)[...] = _norms(weight, dim), weight

    def reduce(self: Any, protocol: int) -> Any:
        return _blank, (_recipe(type(self)),), self.__getstate__()

    members = {name: property(read, write), "__reduce_ex__": reduce, "__module__": base.__module__}
    return type(base.__name__, (base,), members | {"_normalises": (name, dim, is_legacy)})


def _recipe(cls: Any) -> tuple[Any, ...]:
    """The plain class, and then the options of each normalisation of it."""
    return (*_recipe(cls.__base__), cls._normalises) if "_normalises" in vars(cls) else (cls,)


def _class_of(recipe: Any) -> Any:
    return functools.reduce(lambda base, options: _normalised(base, *options), recipe)


def _blank(recipe: Any) -> Any:
    return object.__new__(_class_of(recipe))


def _apply(module: M, name: str, dim: int | None, is_legacy: bool) -> M:
    if not isinstance(weight := vars(module).get(name), np.ndarray):
        raise ValueError(f"this {type(module).__name__} has no plain parameter {name!r}")
    if dim is not None and not -weight.ndim <= dim < weight.ndim:
        raise ValueError(f"dim={dim} is outside a weight of shape {weight.shape}")
    is_frozen = (name, "frozen") in module._roles
    if not is_legacy:
        vars(module).setdefault("parametrizations", ModuleDict())[name] = Module()
    holder, g, v = _places(module, name, is_legacy)
    vars(holder).update({g: np.array(_norms(weight, dim)), v: vars(module).pop(name)})
    holder.requires_grad_(not is_frozen, g, v)
    module.__class__ = _class_of([type(module), (name, dim, is_legacy)])
    return module


def weight_norm(module: M, name: str = "weight", dim: int | None = 0) -> M:
    """Train `name` as `parametrizations.<name>.original0` (norms) and `original1` (directions)."""
    return _apply(module, name, dim, False)


def legacy_weight_norm(module: M, name: str = "weight", dim: int | None = 0) -> M:
    """Train `name` as `<name>_g` (norms) and `<name>_v` (directions)."""
    return _apply(module, name, dim, True)


def remove_weight_norm(module: M, name: str = "weight") -> M:
    """Make `name` a plain parameter again, with the value that it has now."""
    base, *steps = _recipe(type(module))
    if not (own := [step for step in steps if step[0] == name]):
        raise ValueError(f"this {type(module).__name__} has no weight norm on {name!r}")
    weight, entries = getattr(module, name), vars(module)
    if own[0][2]:
        del entries[name + "_g"], entries[name + "_v"]
    else:
        del entries["parametrizations"][name]
    module.__class__ = _class_of([base, *(step for step in steps if step[0] != name)])
    setattr(module, name, weight)
    return module
