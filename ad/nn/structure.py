"""Naming the leaves of a model, or of any container, in the same way inside and outside a trace."""

from __future__ import annotations

from collections.abc import Iterator, Mapping
from typing import Any, NamedTuple

import numpy as np

from ad.trace.journal import MISSING
from ad.trace.objects import is_record
from ad.trace.registry import native
from ad.trace.trees import any_journal
from ad.trace.values import Array, solid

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
    roles = any_journal().load(holder, "_roles") if is_record(holder) else MISSING
    return None if roles is MISSING else dict(roles).get(key, TRAINED)


@native
def members(x: Any) -> tuple[tuple[Any, Any], ...]:
    """The keys and items of a container or plain object. Anything else has none."""
    if isinstance(x, (tuple, list)):
        return tuple(zip(getattr(x, "_fields", range(len(x))), x))
    if isinstance(x, dict) or is_record(x):
        book = any_journal()
        return tuple((key, solid(book.load(x, key), keep_none=True)) for key in book.keys(x))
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


@native
def arrays(tree: Any, *roles: str, once: bool = False) -> tuple[tuple[str, Any], ...]:
    """The names and arrays with any of these roles. With `once`, a tied array comes once."""
    found = [(name, x) for name, x, role in walk(tree) if is_array(x) and role in roles]
    first = {id(x): name for name, x in reversed(found)}
    return tuple((name, x) for name, x in found if not once or first[id(x)] == name)


def check_state(targets: Mapping[str, Any], state: Mapping[str, Any], strict: bool = True) -> None:
    """Raise ValueError, naming each key at fault, unless `state` can be copied into `targets`."""
    faults = [f"missing key {key!r}" for key in targets if strict and key not in state]
    for key, value in state.items():
        if key not in targets:
            faults += [f"unexpected key {key!r}"] * strict
            continue
        given, target = np.asarray(value), targets[key]
        if given.shape != target.shape:
            faults.append(f"{key!r} has shape {given.shape}, not {target.shape}")
        elif not np.can_cast(given.dtype, target.dtype, "same_kind"):
            faults.append(f"{key!r} has dtype {given.dtype}, not {target.dtype}")
        elif not target.flags.writeable:
            faults.append(f"{key!r} is read-only")
    if faults:
        raise ValueError("the state does not fit: " + "; ".join(faults))


def copy_state(targets: Mapping[str, Any], state: Mapping[str, Any], strict: bool = True) -> None:
    """Copy all of `state` into the arrays `targets`, or none of it."""
    check_state(targets, state, strict)
    # The state may hold the targets themselves, under other keys.
    fresh = {k: np.asarray(x).astype(targets[k].dtype) for k, x in state.items() if k in targets}
    for key, value in fresh.items():
        targets[key][...] = value
