"""What optimisers share: pairing parameters with their gradients, and saving state."""

from __future__ import annotations

from collections.abc import Iterator, Mapping
from typing import Any

import numpy as np

from ad.nn.module import Module
from ad.nn.state import copy_state
from ad.nn.structure import FROZEN, TRAINED, arrays, is_array, refuse_loose_floats
from ad.trace.registry import intrinsic


class Settings:
    """An object whose `state` arrays and named numeric `settings` can be saved and restored."""

    state: dict[str, np.ndarray]
    settings: tuple[str, ...]

    def state_dict(self) -> dict[str, np.ndarray]:
        return self.state | {name: np.array(getattr(self, name), float) for name in self.settings}

    def load_state_dict(self, state_dict: Mapping[str, Any]) -> None:
        """Copy a state in. If any of it does not fit, nothing changes."""
        mine = self.state_dict()
        copy_state(mine, state_dict)
        for name in self.settings:
            value = mine[name].tolist()
            kind = bool if isinstance(getattr(self, name), bool) else float
            setattr(self, name, tuple(value) if isinstance(value, list) else kind(value))


def rate(name: str, value: float, below: float = np.inf) -> float:
    """Floats are inputs of a compiled step, so changing one does not recompile it."""
    if not 0 <= value < below:
        raise ValueError(f"{name} must be at least 0 and less than {below}, not {value}")
    return float(value)


class Optimizer(Settings):
    """Holds `params`: a module, or any container of modules and arrays.

    A subclass names the arrays that it keeps for each parameter, and defines `update`.
    """

    def __init__(self, params: Any, lr: float, weight_decay: float, *slots: str) -> None:
        self.params = tuple(params) if isinstance(params, Iterator) else params
        self.lr, self.weight_decay = rate("lr", lr), rate("weight_decay", weight_decay)
        if isinstance(params, list) and any(isinstance(x, dict) and "params" in x for x in params):
            raise TypeError("parameter groups are not supported: make an optimiser for each")
        refuse_loose_floats(self.params)
        named = arrays(self.params, TRAINED, FROZEN, once=True)
        if not named:
            raise ValueError("there are no float arrays to optimise")
        self.names, self.slots = tuple(name for name, _ in named), slots
        # A parameter does not count the steps for which it is frozen.
        self.state = {"steps": np.zeros(len(named), np.int64)}
        for name, x in named:
            self.state |= {f"{name}.{slot}": np.zeros(x.shape, x.dtype) for slot in slots}

    @property
    def lr(self) -> float:
        return self._lr

    @lr.setter
    def lr(self, value: float) -> None:
        self._lr = float(value)  # A number of another type would recompile the step.

    def step(self, grads: Any) -> None:
        """Update the parameters in place. `grads` has their structure, as `ad.grad` returns it."""
        pairs = _pairs(self.params, self.names, grads)
        for k, param, parts in pairs:
            if parts[0].shape != param.shape:
                raise ValueError(f"the gradient of {self.names[k]!r} has shape {parts[0].shape}")
        steps = self.state["steps"]
        steps += _indicator(len(self.names), pairs)
        factors = self.factors(np.maximum(steps, 1))
        for k, param, parts in pairs:
            slots = tuple(self.state[f"{self.names[k]}.{slot}"] for slot in self.slots)
            mine = tuple(float(factor[k]) for factor in factors)
            self.update(param, sum(parts[1:], parts[0]), *slots, *mine)

    def factors(self, steps: np.ndarray) -> tuple[np.ndarray, ...]:
        """Numbers that depend on the count of steps, with an entry for each parameter."""
        return ()

    def update(self, param: np.ndarray, grad: np.ndarray, *rest: Any) -> None:
        """Change `param` and its slots in place. `rest` is the slots, then the factors."""
        raise NotImplementedError


def _by_name(params: Any, mine: dict[str, Any], grads: Any) -> dict[str, Any]:
    """The gradients, under the names of the parameters `mine`."""
    theirs = dict(arrays(grads, TRAINED, FROZEN))
    if isinstance(grads, Module) and type(params) in (tuple, list) and all(map(is_array, params)):
        # The optimiser was given `model.parameters()`, so only their order pairs them.
        ordered = [x for _, x in arrays(grads, TRAINED, FROZEN, once=True)]
        if [x.dtype for x in ordered] != [x.dtype for x in params]:
            raise ValueError(
                "the optimiser's arrays are not the parameters that this model has now. "
                "Give it the module, and `step` the gradient of that module."
            )
        theirs = dict(zip(mine, ordered))
    for name, x in mine.items():
        if name not in theirs or theirs[name].ndim != x.ndim:
            raise ValueError(f"the gradients have no array like the parameter {name!r}")
    return theirs


@intrinsic
def _pairs(params: Any, names: tuple[str, ...], grads: Any) -> tuple[Any, ...]:
    """The position, array and gradients of each parameter that is not frozen."""
    mine = dict(arrays(params, TRAINED, FROZEN))
    if set(names) != {name for name, _ in arrays(params, TRAINED, FROZEN, once=True)}:
        raise ValueError(
            "parameters were added, removed, tied or untied after the optimiser was made. "
            "If a module keeps state in an attribute, declare it with `register_buffer`."
        )
    theirs = _by_name(params, mine, grads)
    frozen = {id(x) for tree in (params, grads) for _, x in arrays(tree, FROZEN)}
    pairs = []
    for k, name in enumerate(names):
        # A tied parameter has one gradient that is tied too, or a part at each place.
        parts = {id(theirs[key]): theirs[key] for key, x in mine.items() if x is mine[name]}
        if not frozen & {id(mine[name]), *parts}:
            pairs.append((k, mine[name], tuple(parts.values())))
    return tuple(pairs)


@intrinsic
def _indicator(count: int, pairs: tuple[Any, ...]) -> Any:
    moving = {k for k, _, _ in pairs}
    return 1 if len(moving) == count else tuple(int(k in moving) for k in range(count))
