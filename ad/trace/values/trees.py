"""Containers of numbers and arrays: tuples, lists, dicts, dataclasses and plain objects."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from typing import Any

from ad.trace.context import active, current
from ad.trace.journal import WHOLE, Journal, poke
from ad.trace.values.merge_types import Number, Rows
from ad.trace.values.objects import empty_like, is_holder
from ad.trace.values.tracers import force, force_unless_none, wrap

#: Told of each mutable object and its copy.
Observer = Callable[[Any, Any], None]


class Trainable:
    """Base of modules, such as those of `ad.nn`: objects that say what in them is trained."""

    def is_variable(self, key: str, leaf: Any) -> bool:
        """Whether derivatives are taken with respect to `leaf`, which is in the attribute `key`."""
        raise NotImplementedError


def any_journal() -> Journal:
    return active.context.journal if active.context else Journal()


def in_module(place: Any) -> bool:
    """Whether `place` is an attribute of a module."""
    return place is not None and isinstance(place[0], Trainable)


def map_leaves(
    function: Callable[[Any, Any], Any], tree: Any, observe: Observer | None = None
) -> Any:
    """A copy of `tree` with `function(leaf, place)` for each leaf, in a fixed order.

    `place` is the nearest module around the leaf, or else the nearest mutable object, with the key
    in it; or None. An object that occurs twice is copied once. A packed list counts as one array
    for each of its columns.
    """
    journal, copies = any_journal(), {}  # type: ignore[var-annotated]

    def visit(x: Any, place: Any) -> Any:
        if isinstance(x, tuple):
            return tuple.__new__(type(x), [visit(item, place) for item in x])
        if isinstance(x, Rows):
            if not isinstance(x.element, Number):
                current().outside.unpack()
            elif in_module(place) and len(x.columns) == 1:  # Settings must not pass for an array.
                function(None, place)
                return x
            columns = [function(wrap(column), place).value for column in x.read()]
            return Rows(_retyped(x, columns), columns)
        if not is_holder(x) or isinstance(x, set):
            return function(x, place)
        if id(x) not in copies:
            made = copies[id(x)] = journal.new(empty_like(x))
            for key in journal.keys(x):
                item = journal.load(x, key)
                inner = place if in_module(place) and not in_module((x, key)) else (x, key)
                poke(
                    made,
                    key,
                    visit(force(item) if key is WHOLE else force_unless_none(item), inner),
                )
            if observe:
                observe(x, made)
        return copies[id(x)]

    return visit(tree, None)


def _retyped(rows: Rows, columns: list[Any]) -> Any:
    if len(columns) == 1 and isinstance(rows.element, Number):
        return Number(columns[0].dtype, rows.element.weak)
    return rows.element


def leaves(tree: Any) -> list[Any]:
    found: list[Any] = []

    def note(leaf: Any, place: Any) -> Any:
        found.append(leaf)
        return leaf

    map_leaves(note, tree)
    return found


def refill(tree: Any, new: Iterator[Any]) -> Any:
    """`tree` with its leaves taken from `new`."""
    return map_leaves(lambda leaf, _: next(new), tree)
