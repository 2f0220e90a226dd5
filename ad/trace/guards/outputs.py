"""Tracing a whole call, and writing the Python that hands its results and effects back."""

from __future__ import annotations

import contextlib
import dataclasses
import functools
import sys
from collections.abc import Callable, Iterator
from types import MethodType
from typing import Any

import numpy as np

from ad.errors import Line, TraceError, located
from ad.ir import Block, Value, building, state
from ad.trace.context import MAX_DEPTH, Context, History, Restart, RetraceHints, active
from ad.trace.control.branches import emit_raise
from ad.trace.guards.inputs import Input, Outside, Shadow
from ad.trace.journal import MISSING, WHOLE, Poison, peek, poke
from ad.trace.values.deferred import Text, assemble, defer, unpack
from ad.trace.values.merge_types import Choice, Rows
from ad.trace.values.objects import Opaque, is_holder
from ad.trace.values.tracers import Array, MaybeAbsent, Scalar, force, python_type


@dataclasses.dataclass
class Traced:
    """A function as IR, with the Python around it.

    `before` reads `args` and `kwargs`, checks them and names the `inputs`. `after` reads the
    kernel's results in `r`, and returns. `stores` maps results to the parameters they overwrite.
    """

    block: Block
    inputs: list[Input]
    python_results: list[bool]
    stores: dict[int, int]
    before: list[str]
    after: list[str]
    constants: dict[str, Any]
    notes: dict[Any, str]
    result: Any


@contextlib.contextmanager
def _fresh_state(context: Context, modes: frozenset[str]) -> Iterator[None]:
    saved, outer, limit = dict(vars(state)), active.context, sys.getrecursionlimit()
    state.__init__()  # type: ignore[misc]
    state.modes, active.context = modes, context
    sys.setrecursionlimit(max(limit, 200 * MAX_DEPTH))  # One traced call is many Python calls.
    try:
        with building(context.block):
            yield
    finally:
        vars(state).update(saved)
        active.context = outer
        if outer is None:
            sys.setrecursionlimit(limit)


def trace(
    function: Any,
    transform: Callable[..., Any],
    args: tuple[Any, ...],
    kwargs: dict[str, Any],
    history: History,
    modes: frozenset[str] = frozenset(),
) -> Traced:
    """Trace `transform(function, *args, **kwargs)`, touching nothing that it is given."""
    hints = RetraceHints()
    while True:
        context = Context(hints, history)
        context.outside = Outside(context)
        with _fresh_state(context, modes), contextlib.suppress(Restart):
            state.line = first_line(function)
            try:
                return _attempt(context, function, transform, args, kwargs)
            except Exception as error:
                context.settle()
                context.outside.unpack()
                if context.has_packed_speculatively:
                    hints = RetraceHints()
                    hints.speculative_packing = False
                    continue
                raise located(error, state.line)  # noqa: B904


def first_line(function: Any) -> Line | None:
    while hasattr(function, "transform"):
        function = function.function
    code = getattr(getattr(function, "py_func", function), "__code__", None)
    return code and Line(code.co_filename, code.co_firstlineno)


def _attempt(context: Context, function: Any, transform: Any, args: Any, kwargs: Any) -> Traced:
    outside = context.outside
    names = f"tuple(kwargs) == {tuple(kwargs)!r}" if kwargs else "not kwargs"
    outside.require(f"len(args) == {len(args)} and {names}")
    args = [outside.lift(x, f"args[{k}]") for k, x in enumerate(args)]
    kwargs = {key: outside.lift(x, f"kwargs[{key!r}]") for key, x in kwargs.items()}
    try:
        result = transform(outside.lift(function, "function"), *args, **kwargs)
    except TraceError:
        raise
    except Exception as error:
        # What ran before the raise may itself fail, and the message may hold traced values.
        if not defer(error.args)[0] and not any(op.has_effect for op in context.block.ops):
            raise
        emit_raise(located(error, state.line))
        context.settle()
        return _Exporter(outside).traced(["return None"])  # A call that raises hands nothing back.
    context.settle()
    return _Exporter(outside).finish(result)


class _Exporter:
    def __init__(self, outside: Outside) -> None:
        self.outside, self.block = outside, outside.context.block
        self.python: list[bool] = []
        self.lines: list[str] = []
        self.names: dict[int, tuple[str, Any]] = {}  # Holding an object keeps its id unique.

    def finish(self, result: Any) -> Traced:
        outside = self.outside
        returned = self.visit(result)
        effects = [line for shadow in list(outside.shadows) for line in self.write_back(shadow)]
        stores = {}
        for position, given in enumerate(outside.inputs):
            if given.box and given.box.value is not given.value:
                self.check_alone(given)
                stores[len(self.block.results)] = position
                self.output(force(given.box.value))
        if stores or effects:  # These may reach an item of a list, of which we read a copy.
            outside.unpack(only_mutable=True)
        return self.traced([*self.lines, *effects, f"return {returned}"], stores, result)

    def traced(self, after: list[str], stores: Any = (), result: Any = None) -> Traced:
        outside, stores = self.outside, dict(stores)
        self.block.ops[:0] = outside.prologue
        return Traced(
            self.block, outside.inputs, self.python, stores, outside.lines, after,
            outside.constants, outside.context.notes, result,
        )  # fmt: skip

    def check_alone(self, written: Input) -> None:
        for other in self.outside.inputs:
            if (
                other is not written
                and other.box
                and np.shares_memory(other.example, written.example)
            ):
                raise TraceError(
                    "The function changes an array that overlaps another of its inputs.",
                    "Pass a copy, or pass the whole array and take the views inside.",
                )

    def write_back(self, shadow: Shadow) -> Iterator[str]:
        changes = {}
        for key in dict.fromkeys(
            [
                *shadow.loaded,
                *(shadow.holder if shadow.kind == "item" else ()),
                *getattr(shadow.holder, "__dict__", ()),
            ]
        ):
            old, new = shadow.loaded.get(key, MISSING), peek(shadow.holder, key)
            is_equal = key is WHOLE and isinstance(old, tuple) and isinstance(new, tuple)
            if new is not old and not (is_equal and list(map(id, old)) == list(map(id, new))):
                changes[key] = new
        if changes:  # Another proxy for the same object would not have seen these writes.
            for other in self.outside.shadows:
                if (
                    other is not shadow
                    and type(other.real) is type(shadow.real)
                    and other.name[0] == "v"
                ):
                    self.outside.require(f"{shadow.name} is not {other.name}")
        is_class = shadow.kind not in ("item", "attribute", "whole")
        setter = (
            "setattr" if is_class or not is_holder(shadow.real) else self.outside.constant(poke)
        )
        for key, new in changes.items():
            value = f"tuple({self.contents(new)})" if key is WHOLE else self.visit(new)
            target = shadow.kind if is_class else shadow.name
            yield f"{setter}({target}, {self.outside.constant(key)}, {value})"

    def output(self, value: Value, python: bool = False) -> str:
        self.block.results.append(value)
        self.python.append(python)
        return f"r[{len(self.python) - 1}]"

    def call(self, function: Any, *args: str) -> str:
        return f"{self.outside.constant(function)}({', '.join(args)})"

    def contents(self, items: Any) -> str:
        if isinstance(items := force(items), Rows):
            if items.has_mutable_items:  # They would come back as copies.
                self.outside.unpack(only_mutable=True)
            return self.call(
                functools.partial(unpack, items.element), *map(self.output, items.read())
            )
        return f"[{', '.join(map(self.visit, items))}]"

    def visit(self, x: Any) -> str:
        """An expression that makes the plain value that `x` stands for."""
        if isinstance(x, MaybeAbsent) and not isinstance(x.other, Poison):
            other = self.outside.constant(x.other)
            return f"({self.visit(x.value)} if {self.output(x.flag, True)} else {other})"
        if not isinstance(x, Scalar) and id(x) in self.outside.sources:
            return self.outside.sources[id(x)]
        x = force(x)
        if isinstance(x, Scalar):
            return self.output(x.value, x.weak)
        if isinstance(x, tuple):
            items = f"({''.join(self.visit(item) + ', ' for item in x)})"
            return (
                items
                if type(x) is tuple
                else f"tuple.__new__({self.outside.constant(type(x))}, {items})"
            )
        if isinstance(x, MethodType):
            return self.call(MethodType, self.visit(x.__func__), self.visit(x.__self__))
        if isinstance(x, Choice):
            return f"({''.join(self.visit(o) + ', ' for o in x.options)})[{self.output(x.code)}]"
        if isinstance(x, Text):
            return self.call(x.render, f"[{', '.join(map(self.output, x.values))}]")
        if hasattr(type(x), "exported"):
            function, *parts = x.exported()
            return self.call(function, *map(self.visit, parts))
        if isinstance(x, Opaque):
            raise TraceError(
                f"A {python_type(x).__name__} made in the function cannot outlive the call.",
                "Return or store arrays, numbers and containers of them.",
            )
        if not (isinstance(x, Array) or is_holder(x)):
            return self.outside.constant(x)
        if id(x) not in self.names:
            self.names[id(x)] = f"t{len(self.names)}", x
            self.build(x, self.names[id(x)][0])
        return self.names[id(x)][0]

    def build(self, x: Any, name: str) -> None:
        kind = self.outside.constant(type(x))
        if isinstance(x, Array):
            made = self.output(x.value)
            self.lines.append(f"{name} = {made if x.sizes else self.call(np.asarray, made)}")
        elif isinstance(x, (list, set)) or hasattr(x, "maxlen"):
            limit = f", {x.maxlen}" if hasattr(x, "maxlen") else ""
            self.lines.append(f"{name} = {kind}({self.contents(peek(x, WHOLE))}{limit})")
        else:
            is_dict, journal = isinstance(x, dict), self.outside.context.journal
            self.lines.append(
                f"{name} = {'{}' if type(x) is dict else self.call(assemble, kind, '{}')}"
            )
            entries = {key: peek(x, key) for key in journal.keys(x)}
            for key, item in entries.items():
                label, value = self.outside.constant(key), self.visit(item)
                if isinstance(item, MaybeAbsent) or not (
                    is_dict or key in getattr(x, "__dict__", ())
                ):
                    self.lines.append(self.call(poke, name, label, value))
                else:
                    self.lines.append(f"{name}{'' if is_dict else '.__dict__'}[{label}] = {value}")
