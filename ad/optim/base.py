"""What optimisers share: groups of parameters, counting steps, and saving state."""

from __future__ import annotations

import copy
import inspect
from collections.abc import Iterator, Mapping
from typing import Any

import numpy as np

from ad.api.arguments.parameters import FROZEN, TRAINED, arrays, refuse_loose_floats
from ad.optim.pairing import Pair, aliases_of, pairs
from ad.optim.state import copy_state
from ad.trace.registry import intrinsic


class Settings:
    """An object whose `state` arrays and named numeric `settings` can be saved and restored."""

    state: dict[str, np.ndarray]
    settings: tuple[str, ...]

    def _read(self, name: str) -> Any:
        return getattr(self, name)

    def _write(self, name: str, value: Any) -> None:
        setattr(self, name, restored(value, getattr(self, name)))

    def state_dict(self) -> dict[str, np.ndarray]:
        return self.state | {name: np.array(self._read(name), float) for name in self.settings}

    def load_state_dict(self, state_dict: Mapping[str, Any]) -> None:
        """Copy a state in. If any of it does not fit, nothing changes."""
        mine = self.state_dict()
        copy_state(mine, state_dict)
        for name in self.settings:
            self._write(name, mine[name].tolist())


def restored(value: Any, like: Any) -> Any:
    """A saved setting, in the type of the one that it replaces."""
    if isinstance(value, list):
        return tuple(value)
    return bool(value) if isinstance(like, bool) else like if value == like else value


def rate(name: str, value: float, below: float = np.inf) -> float:
    """Floats are inputs of a compiled step, so changing one does not recompile it."""
    if not 0 <= value < below:
        raise ValueError(f"{name} must be at least 0 and less than {below}, not {value}")
    return float(value)


def optional(name: str, value: float) -> float:
    """As `rate`, but zero is an int. That is a constant to the compiler, so it costs nothing."""
    return rate(name, value) or 0


@intrinsic
def is_off(setting: Any) -> bool:
    """Whether an `optional` setting is known to be zero."""
    return type(setting) is int and setting == 0


class Group:
    """One of `Optimizer.param_groups`: its parameters and settings, by key."""

    def __init__(self, optimizer: Optimizer, index: int) -> None:
        self.optimizer, self.index = optimizer, index

    def keys(self) -> tuple[str, ...]:
        own = self.optimizer._overrides[self.index] if self.optimizer._overrides else ()
        return tuple(dict.fromkeys(("params", *self.optimizer.settings, *own)))

    def __contains__(self, key: str) -> bool:
        return key in self.keys()

    def __iter__(self) -> Iterator[str]:
        return iter(self.keys())

    def get(self, key: str, default: Any = None) -> Any:
        return self[key] if key in self else default

    def __getitem__(self, key: str) -> Any:
        optimizer = self.optimizer
        if key == "params":
            own = optimizer.params[self.index] if optimizer._overrides else optimizer.params
            return [x for _, x in arrays(own, TRAINED, FROZEN, once=True)]
        if optimizer._overrides and key in optimizer._overrides[self.index]:
            return optimizer._overrides[self.index][key]
        if key not in optimizer.settings:
            raise KeyError(key)
        return getattr(optimizer, key)

    def __setitem__(self, key: str, value: Any) -> None:
        optimizer = self.optimizer
        if key not in optimizer.settings:
            raise KeyError(f"{key!r} is not one of the settings {optimizer.settings}")
        if optimizer._overrides:
            optimizer._overrides[self.index][key] = float(value) if key == "lr" else value
        else:
            setattr(optimizer, key, value)

    def __repr__(self) -> str:
        return repr({key: self[key] for key in self.keys()[1:]})


def _listed(params: Any) -> Any:
    return tuple(params) if isinstance(params, Iterator) else params


class Optimizer(Settings):
    """Holds `params`: a module, any container of modules and arrays, or a list of groups.

    A group is a dict of `"params"` and of the settings in which it differs from the optimiser. A
    subclass names the arrays that it keeps for each parameter, and defines `update`.
    """

    settings: tuple[str, ...] = ("lr", "weight_decay")
    #: The rates from which schedules start. The first schedule sets them.
    initial_lrs: tuple[float, ...] | None = None

    def __init__(self, params: Any, lr: float, weight_decay: float, *slots: str) -> None:
        self.params, self._overrides = _listed(params), tuple[dict[str, Any], ...]()
        self.lr, self.weight_decay = rate("lr", lr), optional("weight_decay", weight_decay)
        if isinstance(self.params, (list, tuple)) and any(map(_is_group, self.params)):
            self._set_groups(self.params)
        refuse_loose_floats(self.params)
        named = arrays(self.params, TRAINED, FROZEN, once=True)
        if not named:
            raise ValueError("there are no float arrays to optimise")
        self.names, self.slots = tuple(name for name, _ in named), slots
        self._aliases = aliases_of(self.params)
        self._groups = tuple(map(self._group_of, self._aliases))
        # A parameter counts only the steps in which it moves.
        self.state = {"steps": np.zeros(len(named), np.int64)}
        for name, x in named:
            self.state |= {f"{name}.{slot}": np.zeros(x.shape, x.dtype) for slot in slots}

    def _set_groups(self, groups: Any) -> None:
        if not all(map(_is_group, groups)):
            raise TypeError("every parameter group is a dict with the key 'params'")
        shared = inspect.signature(type(self)).parameters.keys() - {"params", *self.settings}
        overrides = [{"lr": self.lr} | group for group in groups]
        held = [_listed(own.pop("params")) for own in overrides]
        for own in overrides:
            for key in shared & own.keys():
                raise ValueError(f"{key!r} cannot differ by group: give it to the optimiser")
            for key in own.keys() & self.settings:
                own[key] = _checked(key, own[key])
        self.params = tuple(tuple(x) if isinstance(x, list) else x for x in held)
        self._overrides = tuple(overrides)

    def _group_of(self, names: tuple[str, ...]) -> int:
        groups = {int(name.partition(".")[0]) for name in names} if self._overrides else {0}
        if len(groups) > 1:
            raise ValueError(f"a parameter is in more than one group, as {names}")
        return groups.pop()

    @property
    def param_groups(self) -> tuple[Group, ...]:
        return tuple(Group(self, k) for k in range(len(self._overrides) or 1))

    @property
    def lr(self) -> float:
        """The learning rate; with groups, that of the first."""
        return self._overrides[0]["lr"] if self._overrides else self._lr

    @lr.setter
    def lr(self, value: float) -> None:
        if len(self._overrides) > 1:
            raise ValueError("each group has its own rate: set `param_groups[k]['lr']`")
        if self._overrides:
            self._overrides[0]["lr"] = float(value)
        else:
            self._lr = float(value)  # A number of another type would recompile the step.

    def _read(self, name: str) -> Any:
        values = [group[name] for group in self.param_groups]
        return values if self._overrides else values[0]

    def _write(self, name: str, value: Any) -> None:
        for group, own in zip(self.param_groups, value if self._overrides else [value]):
            if (own := restored(own, group[name])) != group[name]:
                group[name] = own

    def zero_grad(self, set_to_none: bool = True) -> None:
        """Does nothing: each gradient is a new object."""

    def step(self, grads: Any) -> None:
        """Update the parameters in place. `grads` is their gradient, as `ad.grad` returns it."""
        found = pairs(self.params, self._aliases, grads)
        for pair in found:
            if pair.parts[0].shape != pair.param.shape:
                name = self.names[pair.position]
                raise ValueError(f"the gradient of {name!r} has shape {pair.parts[0].shape}")
        moves = _moves(found)
        steps = self.state["steps"]
        steps += _increments(len(self.names), found, moves)
        for group in range(len(self._overrides) or 1):
            rule = self._for_group(group) if self._overrides else self
            factors = rule.factors(np.maximum(steps, 1))
            for (k, param, parts, _), is_moving in zip(found, moves):
                if self._groups[k] == group and is_moving:
                    slots = tuple(self.state[f"{self.names[k]}.{slot}"] for slot in self.slots)
                    mine = tuple(float(factor[k]) for factor in factors)
                    rule.update(param, sum(parts[1:], parts[0]), *slots, *mine)

    def _for_group(self, group: int) -> Optimizer:
        """An optimiser like this one, whose settings are those of a group."""
        rule, own = copy.copy(self), self._overrides[group]
        rule._overrides = ()
        for key in self.settings:
            if key in own:
                setattr(rule, key, own[key])
        return rule

    def factors(self, steps: np.ndarray) -> tuple[np.ndarray, ...]:
        """Numbers that depend on the count of steps, with an entry for each parameter."""
        return ()

    def update(self, param: np.ndarray, grad: np.ndarray, *rest: Any) -> None:
        """Change `param` and its slots in place. `rest` is the slots, then the factors."""
        raise NotImplementedError


def _is_group(x: Any) -> bool:
    return isinstance(x, dict) and "params" in x


def _checked(name: str, value: Any) -> Any:
    if isinstance(value, (tuple, list)):
        return tuple(rate(name, x, 1) for x in value)
    return value if isinstance(value, bool) else (rate if name == "lr" else optional)(name, value)


def _moves(found: tuple[Pair, ...]) -> tuple[Any, ...]:
    """Whether the loss reaches each parameter. Where no note says so, a derivative of zero says no.

    But if there are no notes and every derivative is zero, it is the loss that is flat.
    """
    if len(found) == 1 and found[0].is_reached is None:
        return (True,)
    moves = tuple(pair.is_reached or any(bool(np.any(x)) for x in pair.parts) for pair in found)
    if any(pair.is_reached is not None for pair in found):
        return moves
    is_flat = not any(moves)
    return tuple(is_flat or is_moving for is_moving in moves)


@intrinsic
def _increments(count: int, found: tuple[Pair, ...], moves: tuple[Any, ...]) -> Any:
    if len(found) == count and all(x is True for x in moves):
        return 1
    by_position = {pair.position: x for pair, x in zip(found, moves)}
    return tuple(by_position.get(k, False) for k in range(count))
