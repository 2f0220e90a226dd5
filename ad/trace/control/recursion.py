"""Recursion that is not inlined. The body is traced until its inputs and outputs stop changing.

Its inputs are the arguments that differ between calls, and the outer locations that it changes. Its
outputs are those locations again, the result, and the arguments that it changes in place. A `Merge`
of all calls gives the types of the former, and one of all returns gives those of the latter.
"""

from __future__ import annotations

import sys
from collections.abc import Callable, Iterable
from typing import Any

from ad.errors import TraceError, located
from ad.ir import Block, Value, as_value, building, keeping_line, parameter, state, unpack
from ad.ops.elementwise import cast
from ad.ops.indexing import conform
from ad.ops.window import Window
from ad.trace.context import Unwind, current, current_journal
from ad.trace.control.branches import emit_raise, flat
from ad.trace.control.merge import Merge
from ad.trace.control.region_cse import shared
from ad.trace.journal import MISSING, Changes, Poison, Region, peek, unchanged
from ad.trace.values.merge_types import Broken, Case, Dense, Listed, Maybe, Record, Same, Spec
from ad.trace.values.objects import is_holder
from ad.trace.values.specialise import as_index
from ad.trace.values.tracers import Array, Box, number_value, wrap_size
from ad.transforms.functions.recursion import emit_recursion, recurse

MAX_PASSES = 60
RESULT = "<result>"
Arguments = dict[str, Any]


class _Widened(Unwind):
    """A call does not fit what the body is being traced for."""

    def __init__(self, recursion: Recursion) -> None:
        self.recursion = recursion


class _Snapshot(Case):
    """The state at one moment. It remembers what it is asked, for merges that come later."""

    def __init__(self, changes: Changes) -> None:
        super().__init__(changes)
        self._loaded: Changes = {}

    def load(self, holder: Any, key: Any) -> Any:
        if (id(holder), key) not in self._loaded:
            self._loaded[id(holder), key] = holder, key, super().load(holder, key)
        return self._loaded[id(holder), key][2]


class _Slices:
    """An argument that is a strided part of one array in every call. Only its bounds are passed."""

    def __init__(self, first: Array) -> None:
        self.first = first
        self.base, self.window = self._split(first)

    @staticmethod
    def _split(x: Array) -> tuple[tuple[Any, ...], Window]:
        if x.path and isinstance(x.path[-1], Window) and not x.path[-1].gathers:
            return x.path[:-1], x.path[-1]
        return x.path, Window.whole(x.sizes)

    def bounds(self, x: Any) -> tuple[Any, ...] | None:
        """The starts and sizes of `x`, or None if it is no such part."""
        if type(x) is not Array or x.box is not self.first.box:
            return None
        base, window = self._split(x)
        if base != self.base or len(window.shape) != len(self.window.shape):
            return None
        if window != Window.of(window.starts, self.window.steps, window.shape):
            return None
        return tuple(map(wrap_size, window.operands()))

    def view(self, bounds: tuple[Any, ...]) -> Array:
        window = Window.unpack([as_value(as_index(n)) for n in bounds], self.window.steps)
        if window == self.window:
            return self.first
        return Array(self.first.box, (*self.base, window), self.first)


class Recursion:
    """The outermost call of a recursive function, whose body `run(arguments)` traces.

    `give_up(error)` starts the trace again, with the function inlined.
    """

    def __init__(
        self,
        run: Callable[[Arguments], Any],
        arguments: Arguments,
        give_up: Callable[[TraceError], None],
    ) -> None:
        self.run, self.arguments, self.give_up = run, arguments, give_up
        self.journal, self.line, self.caught = current_journal(), state.line, state.caught
        #: Holds the arguments, the result, and under `(name,)` what has become of an argument.
        self.ports: dict[Any, Any] = self.journal.new({})
        self.start, self.depth = Region().start, len(self.journal.regions)
        self.slices = {name: _Slices(x) for name, x in arguments.items() if type(x) is Array}
        #: The outer locations that the body changes.
        self.places: dict[Any, tuple[Any, Any]] = {}
        #: Those that it leaves unknown, as it does the aliases of what it changes.
        self.spoiled: Changes = {}
        self.calls: list[Case] = []
        self.returns: list[Case] = []
        #: The paths of the mutable inputs that the body changes, and the path of each by its id.
        self.changed: dict[tuple[Any, ...], None] = {}
        self.paths: dict[int, tuple[Any, ...]] = {}

    def emit(self) -> Any:
        """Emit the function and its outermost call."""
        for _ in range(MAX_PASSES):
            entry = self._snapshot(self._passed(self.arguments))
            self.inputs = self._merge([entry, *self.calls])
            self.outputs = self._merge(self.returns)
            try:
                with keeping_line():
                    body = self._trace_body()
            except _Widened as signal:
                if signal.recursion is not self:
                    raise
                state.line = self.line
                continue
            args, limit = flat(self.inputs.lower(entry)), _recursion_limit()
            types = self.outputs.types()
            results = shared(lambda: emit_recursion(self, body, args, types, limit))  # noqa: B023
            return self._finish_call(results, self.arguments, self.inputs.sources[0])
        raise TraceError(
            "The types in this recursion keep changing.",
            "Pass and return arrays, numbers and tuples of a fixed form.",
        )

    def call(self, arguments: Arguments) -> Any:
        """A call from inside the body."""
        unlike = [name for name, x in self.slices.items() if x.bounds(arguments[name]) is None]
        if unlike:
            self.slices = {name: x for name, x in self.slices.items() if name not in unlike}
            self.calls = []
            raise _Widened(self)
        # A handler around this call would catch what any part of the body raises.
        if not set(state.caught) <= set(self.caught):
            self.caught = tuple(dict.fromkeys((*self.caught, *state.caught)))
            raise _Widened(self)
        saved = (x for region in self.journal.regions[self.depth :] for x in region.saved.values())
        self._add_places((holder, key, peek(holder, key)) for holder, key, _ in saved)
        now = self._snapshot(self._passed(arguments))
        wider = self._merge([*self.inputs.cases, now])
        if wider.specs != self.inputs.specs:
            self.calls.append(now)
            raise _Widened(self)
        types = tuple(self.outputs.types())
        results = recurse(*flat(self.inputs.lower(now)), function=self, types=types)
        return self._finish_call(results, arguments, wider.sources[-1])

    def _passed(self, arguments: Arguments) -> Arguments:
        return arguments | {name: x.bounds(arguments[name]) for name, x in self.slices.items()}

    def _snapshot(self, ports: dict[Any, Any]) -> Case:
        changes = {at: (*place, self.journal.load(*place)) for at, place in self.places.items()}
        changes |= {(id(self.ports), key): (self.ports, key, x) for key, x in ports.items()}
        return _Snapshot(changes)

    def _merge(self, cases: list[Case]) -> Merge:
        def fail(name: str, problem: str) -> Poison:
            return self._poison(f"{name} {problem} in different calls")

        return Merge(cases, self.start, fail)

    def _poison(self, problem: str) -> Poison:
        poison = Poison(
            f"{problem} of the recursion that starts at\n  {self.line}\nIt is used here:",
            "Pass and return arrays, numbers and tuples of a fixed form.",
            lambda: self.give_up(TraceError(poison.cause, poison.remedy, state.line)),
        )
        return poison

    def _retry(self) -> None:
        self._poison("An array that may share memory is changed in a call").retry()  # type: ignore[misc]

    def _is_outer(self, holder: Any) -> bool:
        return holder is not self.ports and not self.journal.is_newer(holder, self.start)

    def _add_places(self, changes: Iterable[tuple[Any, Any, Any]]) -> None:
        """Start again if `changes` has an outer location that was not known to change."""
        known = len(self.places), len(self.spoiled)
        for holder, key, x in changes:
            if self._is_outer(holder) and (at := (id(holder), key)) not in self.spoiled:
                if type(x) is Poison:
                    self.spoiled[at] = holder, key, x
                    self.places.pop(at, None)
                else:
                    self.places[at] = holder, key
        if (len(self.places), len(self.spoiled)) != known:
            self.returns = []
            for case in self.calls:
                case.changes = {at: x for at, x in case.changes.items() if at not in self.spoiled}
            raise _Widened(self)

    def _trace_body(self) -> Block:
        """The body for the present `inputs` and `outputs`, unless they prove too narrow."""
        journal, caught, state.caught = self.journal, state.caught, self.caught
        try:
            with building(Block()) as body, journal.undone(Region(is_loop=True)) as changes:
                params = [parameter(type_) for type_ in self.inputs.types()]
                made = self.inputs.lift(params, self._retry, self._outer_only)
                self.paths.update((id(holder), path) for path, holder in made.items())
                journal.redo(self.spoiled)
                end = self._run_body(made)
        finally:
            state.caught = caught
        self._add_places(changes.values())
        if end is None:
            with building(body):
                body.results = [x for spec in self.outputs.specs.values() for x in spec.blank()]
            return body
        wider = self._merge([*self.returns, end])
        self.returns.append(end)
        if wider.specs != self.outputs.specs or self._aliases(wider) != self._aliases(self.outputs):
            raise _Widened(self)
        with building(body):
            body.results = flat(self.outputs.lower(end))
        return body

    def _run_body(self, made: dict[tuple[Any, ...], Any]) -> Case | None:
        """The state on return, or None if no path returns. `made` are the mutable inputs."""
        arguments = {name: self.ports[name] for name in self.arguments}
        arguments |= {name: x.view(arguments[name]) for name, x in self.slices.items()}
        before = {path: _contents(holder) for path, holder in made.items()}
        try:
            result = self.run(arguments)
        except TraceError:
            raise
        except Exception as error:
            emit_raise(located(error, state.line))
            return None
        for path, holder in made.items():
            if path not in self.changed and not _are_same(before[path], _contents(holder)):
                self.changed[path], self.returns = None, []
                raise _Widened(self)
        written = {(name,): arguments[name] for name in self._changed_arguments()}
        end = self._snapshot({RESULT: result} | written)
        self._merge([end])  # This has the snapshot look at everything before it is undone.
        return end

    def _changed_arguments(self) -> dict[str, tuple[Any, ...]]:
        """The arguments that are passed as copies and changed in place, with their paths."""
        paths = {name: ((id(self.ports), name),) for name in self.arguments}
        return {name: path for name, path in paths.items() if path in self.changed}

    def _outer_only(self, old: Any) -> list[Any]:
        return [old] if self._is_outer(old) else []

    def _aliases(self, merge: Merge) -> set[tuple[Any, Any]]:
        """For the outputs: which may be each other, an outer object, or an input."""
        found = merge.overlaps()
        for path, source in (pair for sources in merge.sources for pair in sources.items()):
            for old in (source, *self.journal.peers[id(source)].values()):
                if self._is_outer(old) or id(old) in self.paths:
                    found.add((path, self.paths.get(id(old), id(old))))
        return found

    def _finish_call(self, results: list[Value], arguments: Arguments, given: dict) -> Any:
        """Apply the `results` of a call, which was `given` these mutable inputs, by path."""
        if not self.returns:
            # Until the base case has been traced, this path counts as one that raises.
            raise RecursionError("maximum recursion depth exceeded")
        journal, specs = self.journal, self.outputs.specs
        values = dict(zip(specs, unpack(results, *(len(x.types()) for x in specs.values()))))
        copied = {
            path: (arguments[name], specs[at], values[at])
            for name, path in self._changed_arguments().items()
            if _can_copy_back(arguments[name], specs[at := (id(self.ports), (name,))])
        }
        for at, (holder, key) in self.places.items():
            if specs[at] != Same(now := journal.load(holder, key)):
                journal.write(holder, key, now)  # This spoils its aliases.
        for path in (path for path in self.changed if path in given):
            if path in copied:
                _copy_back(*copied[path])
            else:
                self._spoil(given[path])
        restored = [(given[path], _contents(given[path])) for path in copied]

        def counterparts(old: Any) -> list[Any]:
            if (mine := given.get(self.paths.get(id(old)))) is None:
                return self._outer_only(old)
            return [mine, *journal.peers[id(mine)].values()]

        self.outputs.lift(results, self._retry, counterparts)
        journal.redo(self.spoiled)
        for holder, contents in restored:
            for key, x in contents.items():
                journal.restate(holder, key, x)
        result = self.ports[RESULT]
        for holder, key in self.outputs.places.values():
            if holder is self.ports:
                journal.restate(holder, key, MISSING)
        return result

    def _spoil(self, holder: Any) -> None:
        """The callee has changed its own copy of `holder`."""
        poison = self._poison("This is changed in place by a call")
        if not isinstance(holder, Box | list):
            poison.fail()
        for key in _contents(holder):
            self.journal.write(holder, key, poison)


def _contents(holder: Any) -> dict[Any, Any]:
    journal = current_journal()
    keys = ("value",) if isinstance(holder, Box) else journal.keys(holder)
    return {key: journal.load(holder, key) for key in keys}


def _can_copy_back(argument: Any, spec: Spec) -> bool:
    if isinstance(spec, Dense):
        return type(argument) is Array
    return isinstance(spec, Record) and is_holder(argument) and all(map(_is_plain, spec.parts))


def _is_plain(spec: Spec) -> bool:
    """Whether `spec` holds no mutable object, which copying would part from its aliases."""
    if isinstance(spec, Record):
        return spec.keys is None and all(map(_is_plain, spec.parts))
    if isinstance(spec, Listed):
        return _is_plain(spec.element)
    return not any(type_.shape for type_ in spec.types()) and not isinstance(spec, Broken | Maybe)


def _copy_back(argument: Any, spec: Spec, values: list[Value]) -> None:
    """Make `argument` what the callee's copy of it has become."""
    if isinstance(argument, Array):
        return argument.assign(conform(cast(values[0], argument.dtype), argument.sizes))
    contents = dict.fromkeys(_contents(argument), MISSING) | _contents(spec.lift(iter(values)))
    for key, x in contents.items():
        current_journal().write(argument, key, x)


def _are_same(old: dict[Any, Any], new: dict[Any, Any]) -> bool:
    return old.keys() == new.keys() and all(unchanged(new[key], old[key], key) for key in old)


def _recursion_limit() -> Value:
    """Python's limit, as it is when the compiled function is called."""
    outside = current().outside
    return number_value(
        outside.lift(sys.getrecursionlimit(), f"{outside.constant(sys.getrecursionlimit)}()")
    )
