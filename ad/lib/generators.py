"""Random generators under a trace. Every draw is an ordered call to the real one, at run time."""

from __future__ import annotations

import functools
import importlib
import random
import threading
from collections.abc import Callable
from typing import Any

from ad.errors import TraceError
from ad.ir import Type, Value
from ad.ops.effects import host
from ad.trace.context import current, journal
from ad.trace.deferred import defer
from ad.trace.joins import Opaque
from ad.trace.registry import IMPLEMENTATIONS, implements, native

#: The classes of generators, by the prefix under which their methods are registered.
MODERN, LEGACY, PYTHON = "numpy.random:Generator", "numpy.random:RandomState", "random:Random"


@native
def named(name: str) -> Any:
    module, _, attribute = name.partition(":")
    return getattr(importlib.import_module(module), attribute)


class Made(Opaque):
    """A generator, or a seed for one, that the traced function creates anew in each call."""

    prefix: str

    def __init__(self) -> None:
        self.slot = threading.local()
        journal().new(self)

    def fetch(self) -> Any:
        return self.slot.value

    def exported(self) -> tuple[Any]:
        return (self.fetch,)

    def __getattr__(self, name: str) -> Any:
        if method := IMPLEMENTATIONS.get(f"{self.prefix}.{name}"):
            return functools.partial(method, self)
        if name.startswith("_") or not hasattr(named(self.prefix), name):
            raise AttributeError(
                f"{named(self.prefix).__name__!r} object has no attribute {name!r}"
            )
        raise TraceError(f"`.{name}` is not supported.", "Draw these numbers outside the function.")


@functools.cache
def _made_class(prefix: str) -> type:
    return type(
        "Made", (Made,), {"prefix": prefix, "stands_for": named(prefix), "__module__": __name__}
    )


def _fetcher(x: Any) -> Callable[[], Any]:
    return x.fetch if isinstance(x, Made) else current().outside.handle(x)


def on_generator(
    function: Callable[..., Any], types: list[Type], source: Any, *args: Any, **kwargs: Any
) -> list[Value]:
    """Emit `function(source, *args, **kwargs)`, where `source` is a generator or a seed."""
    is_object = isinstance(source, (Made, random.Random)) or type(source).__module__.startswith(
        "numpy.random"
    )
    fetch = _fetcher(source) if is_object else None
    values, rebuild = defer((None if fetch else source, args, kwargs))
    if not values:
        fixed = rebuild(())
        rebuild = lambda data: fixed  # noqa: E731

    def call(*data: Any) -> Any:
        seed, plain, options = rebuild(data)
        return function(fetch() if fetch else seed, *plain, **options)

    call.__name__ = function.__name__
    return host(call, values, types, ordered=True)


def _constructor(name: str, prefix: str) -> None:
    @implements(name)
    @native
    def construct(seed: Any = None, **options: Any) -> Any:
        made, real = _made_class(prefix)(), named(name)
        slot = made.slot

        def create(seed: Any, **options: Any) -> None:
            slot.value = real(seed, **options)

        on_generator(create, [], seed, **options)
        return made


_constructor("numpy.random:default_rng", MODERN)
for _name in (MODERN, LEGACY, PYTHON):
    _constructor(_name, _name)
for _name in ("PCG64", "PCG64DXSM", "MT19937", "Philox", "SFC64", "SeedSequence"):
    _constructor(f"numpy.random:{_name}", f"numpy.random:{_name}")
