"""Sending a function to the workers, and noticing when what it reads has changed."""

from __future__ import annotations

import contextlib
import functools
import pickle
import zlib
from types import FunctionType, ModuleType
from typing import Any

import numpy as np

from ad.distributed.streams import is_generator
from ad.driver.pickling import is_importable, objects_within, sources_within
from ad.trace.guards.reachable import names_in
from ad.trace.registry import is_foreign, is_ours
from ad.trace.source import receive

NUMERIC = np.ndarray, np.generic, int, float, complex


def pack(x: Any) -> bytes:
    import cloudpickle

    return cloudpickle.dumps((sources_within(x), x))


def unpack(packed: bytes) -> Any:
    sources, x = pickle.loads(packed)
    receive(sources)
    return x


class _Checksum:
    value = 0

    def write(self, data: Any) -> None:
        raw = data.raw() if isinstance(data, pickle.PickleBuffer) else data
        self.value = zlib.crc32(raw, self.value)


@functools.cache
def _pickler() -> Any:
    import cloudpickle

    class Pickler(cloudpickle.Pickler):
        def reducer_override(self, x: Any) -> Any:
            return (tuple, ()) if is_generator(x) else super().reducer_override(x)

    return Pickler


def fingerprint(x: Any) -> int:
    """A checksum of what pickling `x` would send, apart from the positions of generators."""
    _pickler()(checksum := _Checksum()).dump(x)
    return checksum.value


def data_within(function: Any) -> int:
    """A checksum of the numbers and arrays that `function` reaches."""
    return fingerprint([x for x in objects_within(function) if isinstance(x, NUMERIC)])


def imported_globals(function: Any) -> list[tuple[dict[str, Any], str]]:
    """The variables that `function` reads in modules which the workers import for themselves."""
    found = [x for x in objects_within(function) if not (is_foreign(x) or is_ours(x))]
    modules = [vars(x) for x in found if isinstance(x, ModuleType)]
    places = {}
    for x in (x for x in found if isinstance(x, FunctionType)):
        for namespace in modules + [x.__globals__] * is_importable(x):
            for name in namespace.keys() & names_in(x.__code__):
                with contextlib.suppress(TypeError, pickle.PicklingError):
                    fingerprint(namespace[name])
                    places[id(namespace), name] = namespace, name
    return list(places.values())
