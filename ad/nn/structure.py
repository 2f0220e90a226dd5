"""Naming the leaves of a model, or of any container, in the same way inside and outside a trace."""

from __future__ import annotations

from collections.abc import Iterator
from typing import Any, NamedTuple

import numpy as np

from ad.trace.context import active
from ad.trace.journal import MISSING
from ad.trace.registry import intrinsic
from ad.trace.values.lists import contents, is_packed
from ad.trace.values.merge_types import Number
from ad.trace.values.objects import is_record
from ad.trace.values.tracers import Array, force, is_number, number_dtype
from ad.trace.values.trees import any_journal, in_module

#: What an attribute of a module is for. A scratch buffer is one that is not saved.
TRAINED, FROZEN, BUFFER, SCRATCH, SETTING = "trained", "frozen", "buffer", "scratch", "setting"


class Entry(NamedTuple):
    name: str
    value: Any
    role: str


def is_array(x: Any) -> bool:
    return isinstance(x, (np.ndarray, Array))


def role_of(holder: Any, key: Any) -> str | None:
    """The role that a module gives to an attribute, or None if `holder` is no module."""
    if not in_module((holder, key)):
        return None
    roles = any_journal().load(holder, "_roles")
    return TRAINED if roles is MISSING else dict(roles).get(key, TRAINED)


@intrinsic
def members(x: Any) -> tuple[tuple[Any, Any], ...]:
    """The keys and items of a container or plain object. Anything else has none."""
    if active.context and is_packed(x):  # Arrays and modules have to be told apart.
        if not isinstance(contents(x).element, Number):
            active.context.outside.unpack()
    if isinstance(x, (tuple, list)):
        return tuple(zip(getattr(x, "_fields", range(len(x))), x))
    if isinstance(x, dict) or is_record(x):
        journal = any_journal()
        return tuple((key, force(journal.load(x, key), keep_none=True)) for key in journal.keys(x))
    return ()


def _walk(x: Any, name: str, role: str | None, above: tuple[int, ...]) -> Iterator[Entry]:
    if is_array(x):
        is_parameter = role in (None, TRAINED, FROZEN)
        yield Entry(name, x, BUFFER if is_parameter and x.dtype.kind != "f" else role or TRAINED)
    elif id(x) not in above:  # A child may refer to its parent.
        yield Entry(name, x, SETTING if role else TRAINED)
        # PyTorch lists a module's own arrays before its children's.
        items = members(x)
        if role_of(x, None):
            items = tuple(sorted(items, key=lambda item: not is_array(item[1])))
        for key, item in items:
            inner = role_of(x, key) or role
            yield from _walk(item, f"{name}.{key}" if name else str(key), inner, (*above, id(x)))


def walk(tree: Any) -> Iterator[Entry]:
    """`tree` and everything in it, by dotted name. What is shared comes once for each name."""
    return _walk(tree, "", None, ())


@intrinsic
def arrays(tree: Any, *roles: str, once: bool = False) -> tuple[tuple[str, Any], ...]:
    """The names and arrays with any of these roles. With `once`, a tied array comes once."""
    found = [(name, x) for name, x, role in walk(tree) if is_array(x) and role in roles]
    first = {id(x): name for name, x in reversed(found)}
    return tuple((name, x) for name, x in found if not once or first[id(x)] == name)


@intrinsic
def loose_floats(tree: Any) -> tuple[tuple[str, Any], ...]:
    """The names and values of plain floats outside modules, which `ad.grad` differentiates."""
    numbers = ((name, x) for name, x, role in walk(tree) if role == TRAINED and is_number(x))
    return tuple((name, x) for name, x in numbers if number_dtype(x).kind == "f")


def refuse_loose_floats(tree: Any) -> None:
    for name, _ in loose_floats(tree):
        raise TypeError(f"{name!r} is a number, which cannot change in place: use an array")
