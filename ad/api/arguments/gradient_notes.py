"""What a gradient tells an optimiser besides its numbers.

An array that the differentiated call replaces, such as a recurrent net's `self.h`, is *state*. It
has a derivative like any other, but is not to be trained. And a zero derivative may mean that the
loss is flat or that it does not *reach* the parameter; only in the first case do momentum and
weight decay act.

The gradient of a module keeps these notes in attributes, so they survive copying and merging. A
plain container has nowhere to keep them, so the derivatives of its state are known by identity.
"""

from __future__ import annotations

import weakref
from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

from ad.api.arguments.parameters import TRAINED, is_array, name_of, nodes, role_at
from ad.api.arguments.reach import surely_reached
from ad.ir import Block, Value
from ad.ir.analysis import flow_graph, reachable
from ad.trace.context import active, current, current_journal
from ad.trace.journal import MISSING, poke
from ad.trace.values.merge_types import Choice
from ad.trace.values.objects import Exportable
from ad.trace.values.tracers import Array
from ad.trace.values.trees import Node, Reference, Trainable, any_journal, in_module, walk

#: On the gradient of a module: whether the loss reaches all of its own parameters on every path,
#: the names of its state on separate lines, and for the outermost one its `Origin`.
IS_REACHED, STATE, ORIGIN = "_is_reached", "_state_names", "_origin"
_of_state: weakref.WeakValueDictionary[int, Any] = weakref.WeakValueDictionary()


class Origin(Reference):
    """The module that a gradient is for. Copies of the gradient share it, and pickles omit it."""

    __slots__ = ("module",)

    def __init__(self, module: Any = None) -> None:
        self.module = module

    def __deepcopy__(self, memo: Any) -> Origin:
        return self

    def __reduce__(self) -> tuple[Any, ...]:
        return Origin, ()


class _OfState(Array, Exportable):
    """The derivative for state that is outside any module."""

    def exported(self) -> tuple[Any, ...]:
        return _remember, Array(self.box, self.path, self)


def _remember(array: Any) -> Any:
    _of_state[id(array)] = array
    return array


def _is_remembered(array: Any) -> bool:
    if not active.context:
        return id(array) in _of_state
    outside = current().outside
    if (name := outside.sources.get(id(array))) is None:
        return isinstance(array, _OfState)
    found = id(outside.objects[name]) in _of_state
    outside.require(f"(id({name}) in {outside.constant(_of_state)}) is {found}")
    return found


def _now_at(tree: Any, node: Node) -> Any:
    """What `tree` has by now where it had `node`."""
    for step in node.path():
        if isinstance(tree, tuple) and isinstance(step.key, int):
            tree = tree[step.key] if step.key < len(tree) else MISSING
        elif step.parent and type(tree) is type(step.parent.value):
            tree = current_journal().load(tree, step.key)
        else:
            return MISSING
    return tree


def _is_overwritten(now: Any, entry: Value, block: Block, constants: set[Value]) -> bool:
    """Whether new contents have taken the place of an array's.

    What follows from the old contents and `constants` alone, as when weights are clipped or masked
    in place, is still the same parameter.
    """
    if now is entry:
        return False
    sources, _ = flow_graph(block.ops, lambda op, value: True)
    sources[entry] = ()
    origins = reachable([now], sources)
    others = (x for x in origins - constants if x not in sources and x.const is None)
    return entry not in origins or any(x.is_float and x.shape for x in others)


class Notes:
    """The notes on one argument, whose copy was `before` on entry and is `after` on return.

    `entry` has the value on entry of each variable array, by its id. `block` computes `outputs`.
    """

    def __init__(
        self, argument: Any, before: Any, after: Any, entry: Any, block: Block, outputs: Any
    ) -> None:
        found = list(walk(before))
        leaves = [x for x in found if isinstance(x.value, Array) and x.place]
        variables = [x for x in leaves if id(x.value) in entry]
        constants = {x.value.box.value for x in leaves if id(x.value) not in entry}
        self.argument = argument
        self.state = [
            x
            for x in variables
            if _now_at(after, x) is not x.value
            or _is_overwritten(x.value.box.value, entry[id(x.value)], block, constants)
        ]
        self.modules = [x for x in found if isinstance(x.value, Trainable) and x.keys]
        reached = surely_reached(block, list(entry.values()), outputs) if self.modules else ()
        parameters = set(variables).difference(self.state)
        self.missed = {id(x.place[0]) for x in parameters if entry[id(x.value)] not in reached}

    def attach(self, gradient: Any) -> None:
        for node in self.modules:
            module = _now_at(gradient, node)
            own = (name_of(x, node.value) for x in self.state if x.place[0] is node.value)
            poke(module, STATE, "\n".join(own))
            poke(module, IS_REACHED, id(node.value) not in self.missed)
            if not in_module(node.place):
                original = _now_at(self.argument, node)
                origin = Origin(original if id(original) in current().outside.sources else None)
                poke(module, ORIGIN, current_journal().new(origin))
        for node in self.state:
            if not in_module(node.place):
                _now_at(gradient, node).__class__ = _OfState


class Derivative(NamedTuple):
    """What a gradient holds under one name."""

    value: Any
    role: str
    is_state: bool
    #: Whether the loss is known to reach the parameter, perhaps traced. None outside modules.
    is_reached: Any


def _note(module: Any, key: str, default: Any) -> Any:
    return default if (found := any_journal().load(module, key)) is MISSING else found


def derivatives(gradient: Any) -> dict[str, Derivative]:
    """The float arrays in a gradient, and its Nones, by name."""
    found = {}
    for node in nodes(gradient):
        x, role = node.value, role_at(node.value, node.place)
        if x is None:
            found[name_of(node)] = Derivative(None, role, False, False)
        elif is_array(x) and in_module(node.place):
            module = node.place[0]
            texts = _note(module, STATE, "")
            names = "\n".join(texts.options) if isinstance(texts, Choice) else texts
            is_state = name_of(node, module) in names.split("\n")
            found[name_of(node)] = Derivative(x, role, is_state, _note(module, IS_REACHED, False))
        elif is_array(x):
            found[name_of(node)] = Derivative(x, role, _is_remembered(x), None)
    return found


def trained(gradient: Any) -> tuple[Any, ...]:
    """The derivatives for the parameters that are trained, with a tied one once."""
    found = (x for x in derivatives(gradient).values() if x.role == TRAINED and not x.is_state)
    return tuple({id(x.value): x.value for x in found if x.value is not None}.values())


def origins(gradient: Any) -> Iterator[tuple[str, Any]]:
    """The name of each outermost module in a gradient, and the module that it is for if known."""
    for node in nodes(gradient):
        if isinstance(node.value, Origin):
            assert node.parent
            if (module := _note(node.value, "module", None)) is not None:
                yield name_of(node.parent), module


def _modules(tree: Any) -> list[Node]:
    return [x for x in walk(tree) if isinstance(x.value, Trainable) and x.keys]


def reached_flags(gradient: Any) -> list[bool]:
    """For each module in a gradient, whether the loss is known to reach its parameters."""
    return [_note(x.value, IS_REACHED, False) for x in _modules(gradient)]


def note_reached(gradient: Any, argument: Any, flags: Sequence[bool]) -> None:
    """Give notes to a gradient of `argument` that was put together outside a trace."""
    for node, original, flag in zip(_modules(gradient), _modules(argument), flags, strict=True):
        vars(node.value).update({STATE: "", IS_REACHED: flag})
        if not in_module(node.place):
            vars(node.value)[ORIGIN] = Origin(original.value)
