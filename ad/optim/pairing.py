"""Finding the derivative of each of an optimiser's parameters in a gradient."""

from __future__ import annotations

from typing import Any, NamedTuple

from ad.api.arguments.gradient_notes import Derivative, derivatives, origins
from ad.api.arguments.parameters import FROZEN, TRAINED, arrays, entries, is_array
from ad.trace.registry import intrinsic
from ad.trace.values.trees import Trainable

#: For each parameter, all the names that it had when the optimiser was made.
Aliases = tuple[tuple[str, ...], ...]


class Pair(NamedTuple):
    position: int
    param: Any
    #: A tied parameter has one derivative that is tied too, or a part at each place.
    parts: tuple[Any, ...]
    #: As in `Derivative`.
    is_reached: Any


def aliases_of(params: Any) -> Aliases:
    found: dict[int, tuple[str, ...]] = {}
    for name, x in arrays(params, TRAINED, FROZEN):
        found[id(x)] = (*found.get(id(x), ()), name)
    return tuple(found.values())


def _by_identity(mine: dict[str, Any], grads: Any, theirs: dict[str, Derivative]) -> Any:
    """Through the modules that the gradient is for, if those hold the parameters `mine`."""
    found: dict[int, Derivative] = {}
    for prefix, module in origins(grads):
        for name, x in arrays(module, TRAINED, FROZEN):
            derivative = theirs.get(f"{prefix}.{name}" if prefix else name)
            if derivative and (id(x) not in found or found[id(x)].is_state):
                found[id(x)] = derivative
    # The arrays that were state when the optimiser was made have since been replaced.
    state = [x for x in theirs.values() if x.is_state]
    lost = {id(x) for x in mine.values()} - found.keys()
    if not found or len(lost) > len(state):
        return None
    return {name: found.get(id(x)) or state[0] for name, x in mine.items()}


def _by_order(mine: dict[str, Any], grads: Any, theirs: dict[str, Derivative]) -> Any:
    """For an optimiser of `model.parameters()`."""
    ordered = arrays(grads, TRAINED, FROZEN, once=True)
    if [x.dtype for _, x in ordered] != [x.dtype for x in mine.values()]:
        raise ValueError(
            "the optimiser's arrays are not the parameters that this model has now. "
            "Give it the module, and `step` the gradient of that module."
        )
    return {name: theirs[key] for name, (key, _) in zip(mine, ordered)}


def _by_name(params: Any, mine: dict[str, Any], grads: Any) -> dict[str, Derivative]:
    """The derivatives, under the names that the parameters `mine` have in `params`."""
    theirs, outermost = derivatives(grads), dict(origins(grads))
    held = {name: x for name, x, _ in entries(params) if name in outermost}
    if held and held.keys() == outermost.keys() and all(x is outermost[k] for k, x in held.items()):
        return theirs
    if found := _by_identity(mine, grads, theirs):
        return found
    is_flat = type(params) in (tuple, list) and all(map(is_array, params))
    return _by_order(mine, grads, theirs) if is_flat and isinstance(grads, Trainable) else theirs


@intrinsic
def pairs(params: Any, aliases: Aliases, grads: Any) -> tuple[Pair, ...]:
    """The parameters that may move: those that are not frozen, state or without a derivative."""
    mine = dict(arrays(params, TRAINED, FROZEN))
    theirs = _by_name(params, mine, grads)
    known = {name for names in aliases for name in names}
    for name in known & mine.keys() - theirs.keys():
        raise ValueError(f"the gradients have no array like the parameter {name!r}")
    live = {k: x for k, x in theirs.items() if x.value is not None and not x.is_state}
    frozen = {id(x) for _, x in arrays(params, FROZEN)}
    found, seen = [], set()
    for position, names in enumerate(aliases):
        places = [name for name in names if name in live]
        if not places:
            continue
        param = mine.get(places[0])
        if param is None or id(param) in seen or any(mine.get(k) is not param for k in places):
            raise _changed()
        seen.add(id(param))
        own = [live[name] for name, x in mine.items() if x is param and name in live]
        if any(x.value.ndim != param.ndim for x in own):
            raise ValueError(f"the gradients have no array like the parameter {places[0]!r}")
        if id(param) not in frozen and all(x.role == TRAINED for x in own):
            parts = tuple({id(x.value): x.value for x in own}.values())
            found.append(Pair(position, param, parts, own[0].is_reached))
    if any(id(x) not in seen for name, x in mine.items() if name in live):
        raise _changed()
    return tuple(found)


def _changed() -> Exception:
    return ValueError(
        "parameters were added, removed, tied or untied after the optimiser was made: make it again"
    )
