"""Modules that hold other modules, as attributes named by position or by key."""

from __future__ import annotations

from collections.abc import Iterable, Iterator, Mapping
from typing import Any, Self

from ad.nn.module import Module


def ParameterList(values: Iterable[Any] = ()) -> list[Any]:
    """A plain list, which a module trains and names as PyTorch does its own kind."""
    return list(values)


def ParameterDict(parameters: Mapping[str, Any] | Iterable[Any] = ()) -> dict[str, Any]:
    """A plain dict, likewise."""
    return dict(parameters)


class _Container(Module):
    def __len__(self) -> int:
        return len(self.named_children())


class _Series(_Container):
    def __iter__(self) -> Iterator[Module]:
        return iter(self.children())

    def __setitem__(self, index: int, module: Module) -> None:
        self.add_module(self.named_children()[index][0], module)

    def append(self, module: Module) -> Self:
        number = len(self)
        while hasattr(self, str(number)):  # A slice of a `Sequential` keeps its names.
            number += 1
        self.add_module(str(number), module)
        return self

    def extend(self, modules: Iterable[Module]) -> Self:
        for module in modules:
            self.append(module)
        return self


class ModuleList(_Series):
    def __init__(self, modules: Iterable[Module] | None = None) -> None:
        super().__init__()
        self.extend(() if modules is None else modules)

    def __getitem__(self, index: int | slice) -> Any:
        found: Any = self.children()[index]
        return ModuleList(found) if isinstance(index, slice) else found


class Sequential(_Series):
    """Applies modules in turn. Give it the modules, or one dict that names them."""

    def __init__(self, *modules: Any) -> None:
        super().__init__()
        if len(modules) == 1 and isinstance(modules[0], dict):
            for name, module in modules[0].items():
                self.add_module(name, module)
        else:
            self.extend(modules)

    def __getitem__(self, index: int | slice) -> Any:
        found: Any = self.named_children()[index]
        return Sequential(dict(found)) if isinstance(index, slice) else found[1]

    def forward(self, input: Any) -> Any:
        for _, module in self.named_children():
            input = module(input)
        return input


class ModuleDict(_Container):
    def __init__(self, modules: Mapping[str, Module] | Iterable[Any] | None = None) -> None:
        super().__init__()
        self.update(() if modules is None else modules)

    def __getitem__(self, key: str) -> Any:
        if key not in self:
            raise KeyError(key)
        return getattr(self, key)

    def __setitem__(self, key: str, module: Module) -> None:
        self.add_module(key, module)

    def __delitem__(self, key: str) -> None:
        if key not in self:
            raise KeyError(key)
        delattr(self, key)

    def __contains__(self, key: str) -> bool:
        return key in self.keys()

    def __iter__(self) -> Iterator[str]:
        return iter(self.keys())

    def keys(self) -> tuple[str, ...]:
        return tuple(key for key, _ in self.named_children())

    def values(self) -> tuple[Module, ...]:
        return self.children()

    def items(self) -> tuple[tuple[str, Module], ...]:
        return self.named_children()

    def update(self, modules: Mapping[str, Module] | Iterable[Any]) -> None:
        for key, module in dict(modules).items():
            self[key] = module
