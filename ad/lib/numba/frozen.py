"""The globals and closure variables of a Numba function, which it freezes when it compiles."""

from __future__ import annotations

import re
from collections import ChainMap
from collections.abc import Mapping
from typing import Any
from weakref import WeakKeyDictionary

import numpy as np

from ad.lib.numba.types import comparable, numba

_LARGEST_COPY = 10**6  # Bytes. Numba refers to a larger array by its address.
_ARRAY = re.compile(r'^@\.const\.array\.data[^\n]*? x i8\] c"(.*)"', re.MULTILINE)


def _compiled_arrays(result: Any) -> list[bytes]:
    """The contents of the constant arrays in what Numba compiled."""
    escape = re.compile(rb"\\(\\|[0-9A-F]{2})")
    return [
        escape.sub(lambda m: m[1] if m[1] == b"\\" else bytes.fromhex(m[1].decode()), text.encode())
        for text in _ARRAY.findall(result.library.get_llvm_str())
    ]


def _is_copied(x: Any) -> bool:
    return type(x) is np.ndarray and x.flags.forc and x.nbytes <= _LARGEST_COPY


def _frozen_arrays(arrays: dict[str, np.ndarray], result: Any) -> dict[str, np.ndarray]:
    """Copies of `arrays` as they were when compiled: some may have been changed in place since."""
    present = {name: x.tobytes("A") for name, x in arrays.items()}
    compiled = _compiled_arrays(result)
    unclaimed = [data for data in compiled if data not in present.values()]
    copies = {}
    for name, x in arrays.items():
        alike = [data for data in unclaimed if len(data) == x.nbytes]
        data = alike[0] if present[name] not in compiled and len(alike) == 1 else present[name]
        copies[name] = np.ndarray(x.shape, x.dtype, data, order="F" if x.flags.fnc else "C")
    return copies


def _frozen_in(result: Any) -> dict[str, Any]:
    """By name, what one compilation saw. One that came from Numba's disk cache does not say."""
    ir, blocks = numba("core.ir"), getattr(result.type_annotation, "blocks", {})
    reads = (vars(line).get("value") for block in blocks.values() for line in block.body)
    found = {x.name: x.value for x in reads if isinstance(x, (ir.Global, ir.FreeVar))}
    arrays = {name: x for name, x in found.items() if _is_copied(x)}
    return found | (_frozen_arrays(arrays, result) if arrays else {})


_frozen: WeakKeyDictionary[Any, dict[Any, dict[str, Any]]] = WeakKeyDictionary()


class Namespace:
    """Guards call this for what a dispatcher sees outside itself, when given arguments of `types`.

    Until Numba compiles it for them, that is whatever the variables hold now.
    """

    def __init__(self, dispatcher: Any, types: tuple[Any, ...] | None) -> None:
        self.types, self.function = types, dispatcher.py_func
        #: How many compilations it had when last asked, and what ours among them froze.
        self._known: tuple[int, dict[str, Any]] = 0, {}

    def _matches(self, types: tuple[Any, ...]) -> bool:
        return self.types is None or tuple(map(comparable, types)) == self.types

    def __call__(self, dispatcher: Any) -> Mapping[str, Any]:
        count, frozen = self._known
        if count != len(dispatcher.overloads):
            compiled, kept = dict(dispatcher.overloads), _frozen.setdefault(dispatcher, {})
            key = next((k for k, x in compiled.items() if self._matches(x.signature.args)), None)
            if key is not None and key not in kept:
                kept[key] = self._current() | _frozen_in(compiled[key])
            count, frozen = self._known = len(compiled), kept.get(key, {})
        if frozen or not self.function.__closure__:
            return frozen or self.function.__globals__
        return ChainMap(self._cells(), self.function.__globals__)

    def _cells(self) -> dict[str, Any]:
        cells = zip(self.function.__code__.co_freevars, self.function.__closure__ or ())
        return {name: cell.cell_contents for name, cell in cells}

    def _current(self) -> dict[str, Any]:
        return dict(self.function.__globals__) | self._cells()
