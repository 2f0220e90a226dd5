"""Handing a call's results and effects back: the Python that runs after the kernel."""

from __future__ import annotations

import dataclasses
import functools
from collections import deque
from collections.abc import Iterator
from types import MethodType
from typing import Any

import numpy as np

from ad.errors import TraceError
from ad.ir import Block, Value
from ad.trace.guards.inputs import Input
from ad.trace.guards.outside import Access, Outside, Shadow
from ad.trace.guards.records import Guard
from ad.trace.journal import MISSING, SEQUENCES, WHOLE, Poison, peek, poke
from ad.trace.values.deferred import Text, assemble, unpack
from ad.trace.values.merge_types import Choice, Rows
from ad.trace.values.objects import Exportable, Opaque, is_holder
from ad.trace.values.tracers import Array, MaybeAbsent, Scalar, force, python_type


@dataclasses.dataclass
class Traced:
    """A function as IR, with the Python around it.

    The `guards` read `args` and `kwargs`, check them and name the `inputs`. `after` reads the
    kernel's results in `r`, and returns. `stores` maps results to the parameters they overwrite.
    """

    block: Block
    inputs: list[Input]
    python_results: list[bool]
    stores: dict[int, int]
    guards: list[Guard]
    after: list[str]
    constants: dict[str, Any]
    notes: dict[Any, str]
    result: Any
    #: Whether `after` changes outside variables, attributes or containers.
    has_write_backs: bool


class Exporter:
    """Writes the Python that follows the kernel, and gives the kernel the results that it reads."""

    def __init__(self, outside: Outside) -> None:
        self.outside, self.block = outside, outside.context.block
        self.python: list[bool] = []
        self.lines: list[str] = []
        self.has_write_backs = False
        self.names: dict[int, tuple[str, Any]] = {}  # Holding an object keeps its id unique.

    def finish(self, result: Any) -> Traced:
        outside = self.outside
        returned = self.visit(result)
        effects = [line for shadow in list(outside.shadows) for line in self.write_back(shadow)]
        stores, self.has_write_backs = {}, bool(effects)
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
            self.block, outside.inputs, self.python, stores, outside.guards, after,
            outside.constants, outside.context.notes, result, self.has_write_backs,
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
                *(shadow.holder if shadow.access is Access.ITEM else ()),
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
                    and other.name not in self.outside.constants
                ):
                    self.outside.require(f"{shadow.name} is not {other.name}")
        is_class = shadow.owner is not None
        setter = (
            "setattr" if is_class or not is_holder(shadow.real) else self.outside.constant(poke)
        )
        for key, new in changes.items():
            value = f"tuple({self.contents(new)})" if key is WHOLE else self.visit(new)
            target = self.outside.constant(shadow.owner) if is_class else shadow.name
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
        if isinstance(x, Scalar) and not isinstance(x, Exportable):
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
        if isinstance(x, Exportable):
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
        elif isinstance(x, SEQUENCES):
            limit = f", {x.maxlen}" if isinstance(x, deque) else ""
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
