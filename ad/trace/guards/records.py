"""Guards: the steps by which a later call fetches and checks what a trace read from outside."""

from __future__ import annotations

import threading
from collections.abc import Callable, Iterable
from typing import Any, NamedTuple

#: What a guard raises when the objects that it meets are unlike the traced ones.
MISMATCHES = LookupError, AttributeError, TypeError, ValueError, OverflowError


class Guard(NamedTuple):
    """One step, which assigns `expression` to `target`, or without a target requires it to hold.

    The expression sees `function`, `args`, `kwargs`, the constants, the earlier targets, and
    `first`, which is true in the version that a call tries first.
    """

    expression: str
    target: str = ""
    #: The object whose contents it reads, as that was when tracing.
    reads: Any = None


def render(guards: Iterable[Guard]) -> list[str]:
    """Straight-line Python that raises one of `MISMATCHES` unless the guards hold."""
    return [
        f"{guard.target} = {guard.expression}"
        if guard.target
        else f"if not ({guard.expression}): raise LookupError"
        for guard in guards
    ]


class Guards:
    """The guards of one trace, and the names that they use."""

    def __init__(self) -> None:
        self.guards: list[Guard] = []
        self.constants: dict[str, Any] = {}
        #: For each name, how it is reached. That is the same in every trace of the function.
        self.paths: dict[str, str] = {}
        #: For each name, the object that it had when tracing.
        self.objects: dict[str, Any] = {}
        #: The names of proxies and of opaque outside objects, by their ids.
        self.sources: dict[int, str] = {}
        self._constant_names: dict[int, str] = {}
        self._required: set[str] = set()

    def constant(self, x: Any) -> str:
        """A name for this very object."""
        if id(x) not in self._constant_names:
            name = self._constant_names[id(x)] = f"c{len(self.constants)}"
            self.constants[name] = self.objects[name] = x
            self.paths[name] = f"<{id(x)}>"
        return self._constant_names[id(x)]

    def require(self, condition: str, reads: str = "") -> None:
        """`reads` names the object, if any, whose contents the condition looks at."""
        if condition not in self._required:
            self._required.add(condition)
            self.guards.append(Guard(condition, reads=self.objects.get(reads)))

    def fetch(self, template: str, parent: str = "", reads: str = "") -> str:
        """A name for the value of `template`, in which `{}` stands for the name `parent`."""
        name = f"v{len(self.guards)}"
        self.guards.append(Guard(filled(template, parent), name, self.objects.get(reads or parent)))
        self.paths[name] = filled(template, self.paths.get(parent, parent))
        return name

    def require_equal(self, name: str, x: Any) -> None:
        same = self.constant(x)
        self.require(f"{name} is {same} or type({name}) is type({same}) and {name} == {same}")

    def handle(self, x: Any) -> Callable[[], Any]:
        """A function that gives a callback the running call's counterpart of an outside object."""
        if id(x) not in self.sources:
            return lambda: x
        slot = threading.local()
        slot.value = x  # For use while tracing.
        self.guards.append(Guard(self.sources[id(x)], f"{self.constant(slot)}.value"))
        return lambda: slot.value


def filled(template: str, parent: str) -> str:
    """Unlike `str.format`, this leaves alone any braces in a key that follows the `{}`."""
    before, hole, after = template.partition("{}")
    return before + parent + after if hole and parent else template
