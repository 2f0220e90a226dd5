"""Random generators under a trace. Every draw is an ordered call to the real one, at run time.

The commonest draws skip Python: the kernel calls the C routine that NumPy's method would. That
bypasses the generator's lock, so it is only done for PCG64, whose state no race can make unsafe.
"""

from __future__ import annotations

import ctypes
import functools
import importlib
import inspect
import random
import threading
from collections.abc import Callable
from typing import Any

import numpy as np

from ad.errors import TraceError
from ad.ir import FLOAT, INT, Type, Value
from ad.ir.builder import is_open
from ad.lib.declining import call_overload
from ad.ops.effects import draw_p, host, ordered_host
from ad.trace.context import current, current_journal
from ad.trace.registry import OVERLOADS, implements, intrinsic
from ad.trace.values.deferred import defer
from ad.trace.values.objects import Exportable, Opaque
from ad.trace.values.tracers import Proxy, is_number

#: The classes of generators, by the prefix under which their methods are registered.
MODERN, LEGACY, PYTHON = "numpy.random:Generator", "numpy.random:RandomState", "random:Random"
_ROUTINES = {
    "random": "uniform",
    "standard_normal": "normal",
    "standard_exponential": "exponential",
}
_SEED_NAMES = {"Generator": "bit_generator", "SeedSequence": "entropy", "Random": "x"}
_capsule_pointer = ctypes.PYFUNCTYPE(ctypes.c_void_p, ctypes.py_object, ctypes.c_char_p)(
    ("PyCapsule_GetPointer", ctypes.pythonapi)
)


@intrinsic
def named(name: str) -> Any:
    module, _, attribute = name.partition(":")
    return getattr(importlib.import_module(module), attribute)


class Made(Opaque, Proxy, Exportable):
    """A generator, or a seed for one, that the traced function creates anew in each call."""

    prefix: str
    address: Value | None = None  # Of its state, if the kernel may draw from it directly.

    def __init__(self) -> None:
        self.slot = threading.local()
        current_journal().new(self)

    def fetch(self) -> Any:
        return self.slot.value

    def exported(self) -> tuple[Any]:
        return (self.fetch,)

    def __getattr__(self, name: str) -> Any:
        if method := OVERLOADS.get(f"{self.prefix}.{name}"):
            return functools.partial(_call_method, getattr(named(self.prefix), name), method, self)
        if name.startswith("_") or not hasattr(named(self.prefix), name):
            raise AttributeError(
                f"{named(self.prefix).__name__!r} object has no attribute {name!r}"
            )
        raise TraceError(f"`.{name}` is not supported.", "Draw these numbers outside the function.")


@intrinsic
def _call_method(real: Any, overload: Any, /, *args: Any, **kwargs: Any) -> Any:
    return call_overload(real, overload, args, kwargs)


@functools.cache
def _made_class(prefix: str) -> type:
    return type(
        "Made", (Made,), {"prefix": prefix, "stands_for": named(prefix), "__module__": __name__}
    )


def _fetcher(x: Any) -> Callable[[], Any]:
    return x.fetch if isinstance(x, Made) else current().outside.handle(x)


def _state_address(generator: Any) -> int:
    """Where the C state of a PCG64 generator is; 0 for anything else."""
    bits = getattr(generator, "bit_generator", None)
    return _capsule_pointer(bits.capsule, b"BitGenerator") if type(bits) is np.random.PCG64 else 0


@functools.cache
def _routine_address(name: str) -> int | None:
    library = ctypes.CDLL(named("numpy.random:_generator").__file__)
    routine = getattr(library, f"random_standard_{_ROUTINES[name]}_fill", None)
    return routine and ctypes.cast(routine, ctypes.c_void_p).value


def _addresses(name: str, source: Any) -> list[Value]:
    """Of the routine for a draw and of the state that it advances, or none. They are inputs."""
    outside = current().outside
    if name not in _ROUTINES or not (routine := _routine_address(name)):
        return []
    if isinstance(source, Made):
        address = source.address if source.address is not None and is_open(source.address) else None
    elif id(source) in outside.sources and _state_address(source):
        template = outside.constant(_state_address) + "({})"
        found = outside.fetch(template, outside.sources[id(source)])
        outside.require(found)
        address = outside.lift(_state_address(source), "{}", found).value
    else:
        address = None
    return (
        [] if address is None else [outside.lift(routine, outside.constant(routine)).value, address]
    )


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

    is_plain = not args and set(kwargs) <= {"size"} and [x.dtype for x in types] == [FLOAT]
    addresses = _addresses(function.__name__, source) if is_plain else []

    def call(*data: Any) -> Any:
        seed, plain, options = rebuild(data[len(addresses) :])
        return function(fetch() if fetch else seed, *plain, **options)

    call.__name__ = function.__name__
    return host(call, [*addresses, *values], types, draw_p if addresses else ordered_host)


def _call_depth() -> int:
    frame, depth = inspect.currentframe(), 0
    while frame := frame and frame.f_back:
        depth += 1
    return depth


def _constructor(name: str, prefix: str) -> None:
    @implements(name)
    @intrinsic
    def construct(*args: Any, **options: Any) -> Any:
        made, real = _made_class(prefix)(), named(name)
        slot = made.slot
        seed = args[0] if args else options.pop(_SEED_NAMES.get(real.__name__, "seed"), None)

        def create(*args: Any, **options: Any) -> int:
            # A callback may run the same kernel again, which must not free the outer call's state.
            slot.value = vars(slot)[str(_call_depth())] = real(*args, **options)
            return _state_address(slot.value)

        (address,) = on_generator(create, [Type(INT)], seed, *args[1:], **options)
        if name.endswith("default_rng") and (seed is None or is_number(seed)):
            made.address = address
        return made


_constructor("numpy.random:default_rng", MODERN)
for _name in (MODERN, LEGACY, PYTHON):
    _constructor(_name, _name)
for _name in ("PCG64", "PCG64DXSM", "MT19937", "Philox", "SFC64", "SeedSequence"):
    _constructor(f"numpy.random:{_name}", f"numpy.random:{_name}")
