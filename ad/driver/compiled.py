"""A compiled function: its versions, and the path of a call to the right one."""

from __future__ import annotations

import functools
from collections import deque
from collections.abc import Callable
from types import FunctionType
from typing import Any, Generic, ParamSpec, TypeVar

import numpy as np

from ad.driver.backends import Backend, Entry, can_write, default_backend
from ad.driver.pickling import find_by_name, restore_name, sources_within
from ad.driver.raw_calls import numba_type
from ad.errors import Recompile, RuntimeBroadcast
from ad.ops.effects import acts
from ad.trace.context import History, active
from ad.trace.entry import compiling, trace
from ad.trace.guards.outputs import Traced
from ad.trace.guards.records import MISMATCHES, render
from ad.trace.python.source import receive, remember
from ad.trace.values.functions import Transformed
from ad.transforms.remat.budget import BOUNDED, hoist_guards

P = ParamSpec("P")
R = TypeVar("R")
MAX_VERSIONS = 64
_MISS: Any = object()

_TEMPLATE = """
def run(*args, **kwargs):
    try:
        {guards}
    except MISMATCHES:
        return miss(args, kwargs)
    try:
        r = entry(given := ({inputs}))
        if r is None:
            r = convert(given)
    except Recompile as reason:
        return recompile(reason, args, kwargs)
    if r is None:
        return miss(args, kwargs)
    {after}
"""


class Version:
    """One trace of a function: guards, kernel and write-backs, as straight-line Python."""

    def __init__(self, owner: Compiled, traced: Traced) -> None:
        self.traced, self.entry = traced, (owner.backend or default_backend())(traced)
        fixed = {f"k{k}": x for k, x in enumerate((*self.entry.leading, *self.entry.trailing))}
        names, lead = list(fixed), len(self.entry.leading)
        names[lead:lead] = [given.name for given in traced.inputs]
        self.source = _TEMPLATE.format(
            guards="\n        ".join(render(traced.guards)),
            inputs="".join(name + ", " for name in names),
            after="\n    ".join(traced.after),
        )
        written = {lead + position for position in traced.stores.values()}
        self.namespace = traced.constants | fixed | {
            "function": owner.function,
            "entry": self.entry.run,
            "convert": functools.partial(_converted, self.entry, written),
            "MISMATCHES": MISMATCHES,
            "Recompile": Recompile,
            "recompile": owner._recompile,
        }  # fmt: skip
        for given in traced.inputs:
            given.example = np.broadcast_to(
                np.zeros((), given.value.dtype), np.shape(given.example)
            )
        self.code = compile(self.source, "<jitgrad guards>", "exec").co_consts[0]
        self.attempt = self._runner(lambda args, kwargs: _MISS, first=False)
        self.front = self._runner(owner._miss, first=True)  # For when it is the first to be tried.

    def _runner(self, miss: Callable[..., Any], first: bool) -> Callable[..., Any]:
        return FunctionType(self.code, self.namespace | {"miss": miss, "first": first})


def _converted(entry: Entry, written: set[int], given: tuple[Any, ...]) -> Any:
    """Try again with copies of any strided, unaligned or byte-swapped arrays."""
    arrays = {k: x for k, x in enumerate(given) if type(x) in (np.ndarray, np.memmap)}
    if not all(can_write(arrays, k) for k in written & arrays.keys()):
        return None
    plain = list(given)
    for k, x in arrays.items():
        plain[k] = np.require(x, x.dtype.newbyteorder("="), list("CAE"))  # type: ignore[arg-type]
    results = entry.run(tuple(plain))
    if results is not None:
        for k in written:
            arrays[k][...] = plain[k]
    return results


class Compiled(Transformed, Generic[P, R]):
    """What `jit`, `grad` and the other transforms return. Call it like the function it wraps."""

    # With `__call__` a slot, a call goes straight to the latest version's guards.
    __slots__ = ("__call__",)
    __call__: Callable[P, R]  # type: ignore[assignment]
    backend: Backend | None = None
    _numba: Any = None

    def __init__(self, function: Any, transform: Callable[..., Any]) -> None:
        if not callable(function):
            raise TypeError(f"expected a function, got {type(function).__name__}")
        if active.context:
            active.context.journal.new(self)
        else:
            remember(function)
            functools.update_wrapper(self, function, updated=())
        super().__init__(function, transform)
        self.versions: list[Version] = []
        self.history, self.modes = History(), frozenset[str]()
        self.compilations = 0
        self.__call__ = lambda *args, **kwargs: self._miss(args, kwargs)

    def __repr__(self) -> str:
        return f"<compiled {getattr(self, '__qualname__', self.function)}>"

    def __reduce__(self) -> str | tuple[Any, ...]:
        """By name if an import will find it; otherwise as its function, without machine code."""
        if find_by_name(self) is self and self.__module__ != "__main__":
            return self.__qualname__  # type: ignore[attr-defined]
        restore_name(self.function)
        return _unpickled, (sources_within(self), self.function, self.transform)

    @property
    def _numba_type_(self) -> Any:
        """Lets `@numba.njit` functions call this one."""
        if self._numba is None:
            self._numba = numba_type(self)
        return self._numba[0]

    def _miss(self, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
        if active.context:
            return self.transform(self.function, *args, **kwargs)
        tried: set[Version] = set()
        while True:
            for version in [v for v in self.versions if v not in tried]:
                tried.add(version)
                if (result := version.attempt(*args, **kwargs)) is not _MISS:
                    self.__call__ = version.front
                    return result
            with compiling:  # Another thread may have compiled what we need meanwhile.
                if tried.issuperset(self.versions):
                    version = self.compile(args, kwargs)
                    break
        result = version.attempt(*args, **kwargs)
        if result is _MISS:
            raise RuntimeError("what the function reads was changed while it was being compiled")
        return result

    def compile(self, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Version:
        """Add a version for these arguments, without running it."""
        from codegen.jit import signals

        with signals.preserved():
            traced = trace(self.function, self.transform, args, kwargs, self.history, self.modes)
            if not hoist_guards(traced.block):
                self.modes |= {BOUNDED}
                return self.compile(args, kwargs)
            version = Version(self, traced)
        self.compilations += 1
        # Versions for constant sizes are faster, so they are tried first.
        self.versions = sorted([version, *self.versions][:MAX_VERSIONS], key=_is_generic)
        self.__call__ = version.front
        return version

    def _recompile(self, reason: Recompile, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
        """The kernel met a case that it had bet against, before having any effect."""
        if isinstance(reason, RuntimeBroadcast):
            ops = (op for version in self.versions for op in version.traced.block.walk())
            if any(map(acts, ops)):
                raise reason
        with compiling:
            if reason.mode not in self.modes:
                self.modes, self.versions = self.modes | {reason.mode}, []
        return self._miss(args, kwargs)


_recent: deque[Compiled] = deque(maxlen=16)


def _unpickled(sources: dict[str, str], function: Any, transform: Any) -> Compiled:
    """A pool sends its function with every task, and it should not be traced for each."""
    receive(sources)
    for known in list(_recent):
        if known.function is function and known.transform == transform:
            return known
    _recent.append(made := Compiled(function, transform))  # type: ignore[var-annotated]
    return made


def _is_generic(version: Version) -> bool:
    return not all(isinstance(n, int) for given in version.traced.inputs for n in given.value.shape)
