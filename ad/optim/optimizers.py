"""Optimisers, with PyTorch's update rules. They change any container of arrays in place."""

from __future__ import annotations

from collections.abc import Iterator, Mapping
from typing import Any

import numpy as np

from ad.nn.module import Module
from ad.nn.structure import FROZEN, TRAINED, arrays, copy_state, is_array, walk
from ad.trace.registry import native


class Settings:
    """An object whose `state` arrays and named float `settings` can be saved and restored."""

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
            setattr(self, name, tuple(value) if isinstance(value, list) else value)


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
        for name, x, role in walk(self.params):
            if role == TRAINED and isinstance(x, (float, np.floating)):
                raise TypeError(f"{name!r} is a number, which cannot change in place: use an array")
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

    @native
    def _pairs(self, params: Any, names: tuple[str, ...], grads: Any) -> tuple[Any, ...]:
        """The position, array and gradients of each parameter that is not frozen."""
        frozen = {id(x) for tree in (params, grads) for _, x in arrays(tree, FROZEN)}
        mine, theirs = (dict(arrays(tree, TRAINED, FROZEN)) for tree in (params, grads))
        if (
            isinstance(grads, Module)
            and type(params) in (tuple, list)
            and all(map(is_array, params))
        ):
            # The optimiser was given `model.parameters()`.
            ordered = [x for _, x in arrays(grads, TRAINED, FROZEN, once=True)]
            theirs = dict(zip(mine, ordered)) if len(ordered) == len(mine) else theirs
        for name, x in mine.items():
            if name not in theirs or theirs[name].ndim != x.ndim:
                raise ValueError(f"the gradients have no array like the parameter {name!r}")
        pairs = []
        for k, name in enumerate(names):
            # A tied parameter has one gradient that is tied too, or a part at each place.
            parts = {id(theirs[key]): theirs[key] for key, x in mine.items() if x is mine[name]}
            if not frozen & {id(mine[name]), *parts}:
                pairs.append((k, mine[name], tuple(parts.values())))
        covered = {id(mine[name]) for name in names}
        if len(covered) < len(names) or covered != set(map(id, mine.values())):
            raise ValueError(
                "parameters were added, tied or untied after the optimiser was made. "
                "If a module keeps state in an attribute, declare it with `register_buffer`."
            )
        return tuple(pairs)

    def step(self, grads: Any) -> None:
        """Update the parameters in place. `grads` has their structure, as `ad.grad` returns it."""
        pairs = self._pairs(self.params, self.names, grads)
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


@native
def _indicator(count: int, pairs: tuple[Any, ...]) -> Any:
    moving = {k for k, _, _ in pairs}
    return 1 if len(moving) == count else tuple(int(k in moving) for k in range(count))


class SGD(Optimizer):
    settings = "lr", "momentum", "dampening", "weight_decay"

    def __init__(
        self,
        params: Any,
        lr: float = 1e-3,
        momentum: float = 0.0,
        dampening: float = 0.0,
        weight_decay: float = 0.0,
        nesterov: bool = False,
    ) -> None:
        if nesterov and (not momentum or dampening):
            raise ValueError("nesterov needs some momentum and no dampening")
        super().__init__(params, lr, weight_decay, "momentum_buffer")
        self.momentum, self.dampening = rate("momentum", momentum), rate("dampening", dampening)
        self.nesterov = nesterov

    def factors(self, steps: np.ndarray) -> tuple[np.ndarray, ...]:
        return (np.where((steps == 1) | (self.momentum == 0), 1.0, 1 - self.dampening),)

    def update(self, param: np.ndarray, grad: np.ndarray, *rest: Any) -> None:
        velocity, share = rest
        grad = grad + self.weight_decay * param
        velocity[...] = self.momentum * velocity + share * grad
        param -= self.lr * (grad + self.momentum * velocity if self.nesterov else velocity)


class Adam(Optimizer):
    settings = "lr", "betas", "eps", "weight_decay"

    def __init__(
        self,
        params: Any,
        lr: float = 1e-3,
        betas: tuple[float, float] = (0.9, 0.999),
        eps: float = 1e-8,
        weight_decay: float = 0.0,
        amsgrad: bool = False,
    ) -> None:
        slots = ("exp_avg", "exp_avg_sq", "max_exp_avg_sq")[: 2 + amsgrad]
        super().__init__(params, lr, weight_decay, *slots)
        first, second = betas
        self.betas, self.eps = (rate("betas", first, 1), rate("betas", second, 1)), rate("eps", eps)

    def factors(self, steps: np.ndarray) -> tuple[np.ndarray, ...]:
        with np.errstate(divide="ignore"):
            first, second = (-np.expm1(steps * np.log(beta)) for beta in self.betas)
        return self.lr / first, 1 / np.sqrt(second)

    def _decay(self, param: np.ndarray, grad: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        return param, grad + self.weight_decay * param

    def update(self, param: np.ndarray, grad: np.ndarray, *rest: Any) -> None:
        mean, square, step_size, unbias = rest[0], rest[1], rest[-2], rest[-1]
        start, grad = self._decay(param, grad)
        mean += (1 - self.betas[0]) * (grad - mean)
        square[...] = self.betas[1] * square + (1 - self.betas[1]) * grad * grad
        if len(self.slots) == 3:
            rest[2][...] = square = np.maximum(rest[2], square)
        param[...] = start - step_size * mean / (np.sqrt(square) * unbias + self.eps)


class AdamW(Adam):
    """Adam whose weight decay shrinks the parameters directly, not through the gradient."""

    def __init__(
        self,
        params: Any,
        lr: float = 1e-3,
        betas: tuple[float, float] = (0.9, 0.999),
        eps: float = 1e-8,
        weight_decay: float = 1e-2,
        amsgrad: bool = False,
    ) -> None:
        super().__init__(params, lr, betas, eps, weight_decay, amsgrad)

    def _decay(self, param: np.ndarray, grad: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        return (1 - self.lr * self.weight_decay) * param, grad


class RMSprop(Optimizer):
    settings = "lr", "alpha", "eps", "weight_decay", "momentum"

    def __init__(
        self,
        params: Any,
        lr: float = 1e-2,
        alpha: float = 0.99,
        eps: float = 1e-8,
        weight_decay: float = 0.0,
        momentum: float = 0.0,
        centered: bool = False,
    ) -> None:
        slots = ("square_avg", "momentum_buffer", "grad_avg")[: 2 + centered]
        super().__init__(params, lr, weight_decay, *slots)
        self.alpha, self.eps = rate("alpha", alpha), rate("eps", eps)
        self.momentum = rate("momentum", momentum)

    def update(self, param: np.ndarray, grad: np.ndarray, *rest: Any) -> None:
        square, velocity = rest[:2]
        grad = grad + self.weight_decay * param
        square[...] = self.alpha * square + (1 - self.alpha) * grad * grad
        if len(self.slots) == 3:
            mean = rest[2]
            mean += (1 - self.alpha) * (grad - mean)
            square = square - mean * mean
        velocity[...] = self.momentum * velocity + grad / (np.sqrt(square) + self.eps)
        param -= self.lr * velocity
