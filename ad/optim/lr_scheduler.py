"""Schedules. Each `step()` sets the optimiser's rates, inside a compiled function or outside."""

from __future__ import annotations

import math
from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import Any

import numpy as np

from ad.optim.base import Optimizer, Settings, rate
from ad.optim.state import check_state


def _count(name: str, value: int) -> int:
    if value < 1:
        raise ValueError(f"{name} must be at least 1, not {value}")
    return value


def _choice(name: str, value: str, *options: str) -> str:
    if value not in options:
        raise ValueError(f"{name} is one of {options}, not {value!r}")
    return value


def _by_group(name: str, value: Any, optimizer: Optimizer) -> tuple[Any, ...]:
    count = len(optimizer.param_groups)
    values = tuple(value) if isinstance(value, (tuple, list)) else (value,) * count
    if len(values) != count:
        raise ValueError(f"{name} has {len(values)} entries for {count} parameter groups")
    return values


class _Schedule(Settings):
    optimizer: Optimizer

    def get_last_lr(self) -> list[float]:
        return [group["lr"] for group in self.optimizer.param_groups]


class LRScheduler(_Schedule):
    """The rate is the optimiser's first one times `factor(steps taken)`.

    If another schedule or an assignment changes the rate, this one goes on from there.
    """

    settings: tuple[str, ...] = ("base_lr",)
    #: Otherwise each step overrides any other change to the rate.
    is_chainable = True
    #: What the rate is measured from when changes are chained.
    eta_min: float = 0

    def __init__(self, optimizer: Optimizer) -> None:
        self.optimizer, self.state = optimizer, {"last_epoch": np.zeros((), np.int64)}
        now = tuple(self.get_last_lr())
        optimizer.initial_lrs = optimizer.initial_lrs or now
        self.base_lrs = now if self.is_chainable else optimizer.initial_lrs
        self._move_to(0)

    @property
    def base_lr(self) -> float:
        return self.base_lrs[0]

    @base_lr.setter
    def base_lr(self, value: Any) -> None:
        self.base_lrs = tuple(map(float, _by_group("base_lr", value, self.optimizer)))

    def _read(self, name: str) -> Any:
        return self.base_lrs if name == "base_lr" and self.base_lrs[1:] else getattr(self, name)

    @property
    def last_epoch(self) -> int:
        return int(self.state["last_epoch"])

    def factor(self, epoch: int) -> float:
        raise NotImplementedError

    def _rate(self, group: int, epoch: Any) -> float:
        """The rate of a group if nothing else changes it."""
        return float(self.base_lrs[group] * self.factor(epoch))

    def _carried(self, group: int, epoch: int) -> float:
        """How much of a change to the rate the step to `epoch` keeps."""
        if not self.is_chainable:
            return 0.0
        before, after = self._rate(group, epoch - 1), self._rate(group, epoch)
        if abs(before - self.eta_min) <= 1e-12 * before:
            return 1.0
        return (after - self.eta_min) / (before - self.eta_min)

    def _set_others(self, epoch: Any) -> None:
        """Set whatever the schedule has besides the rates."""

    def _move_to(self, epoch: Any) -> None:
        for k, group in enumerate(self.optimizer.param_groups):
            group["lr"] = self._rate(k, epoch)
        self._set_others(epoch)

    def step(self) -> None:
        epoch = self.last_epoch + 1
        for k, group in enumerate(self.optimizer.param_groups):
            lr, change = self._rate(k, epoch), group["lr"] - self._rate(k, epoch - 1)
            group["lr"] = lr + change * self._carried(k, epoch) if change else lr
        self._set_others(epoch)
        self.state["last_epoch"][...] = epoch

    def load_state_dict(self, state_dict: Mapping[str, Any]) -> None:
        """This sets the rates too, unless the optimiser has been given others since."""
        mine = [self._rate(k, self.last_epoch) for k in range(len(self.base_lrs))]
        super().load_state_dict(state_dict)
        if self.get_last_lr() == mine:
            self._move_to(self.last_epoch)


class LambdaLR(LRScheduler):
    is_chainable = False

    def __init__(self, optimizer: Optimizer, lr_lambda: Callable[[int], float] | Any) -> None:
        self.lr_lambdas = _by_group("lr_lambda", lr_lambda, optimizer)
        super().__init__(optimizer)

    def _rate(self, group: int, epoch: Any) -> float:
        return float(self.base_lrs[group] * self.lr_lambdas[group](epoch))


class StepLR(LRScheduler):
    def __init__(self, optimizer: Optimizer, step_size: int, gamma: float = 0.1) -> None:
        self.step_size, self.gamma = _count("step_size", step_size), rate("gamma", gamma)
        super().__init__(optimizer)

    def factor(self, epoch: int) -> float:
        return self.gamma ** (epoch // self.step_size)


class ExponentialLR(StepLR):
    def __init__(self, optimizer: Optimizer, gamma: float) -> None:
        super().__init__(optimizer, 1, gamma)


class MultiStepLR(LRScheduler):
    def __init__(self, optimizer: Optimizer, milestones: Iterable[int], gamma: float = 0.1) -> None:
        self.milestones, self.gamma = tuple(milestones), rate("gamma", gamma)
        super().__init__(optimizer)

    def factor(self, epoch: int) -> float:
        return self.gamma ** sum(epoch >= milestone for milestone in self.milestones)


class ConstantLR(LRScheduler):
    def __init__(self, optimizer: Optimizer, factor: float = 1 / 3, total_iters: int = 5) -> None:
        self.start_factor, self.total_iters = rate("factor", factor), total_iters
        super().__init__(optimizer)

    def factor(self, epoch: int) -> float:
        return self.start_factor if epoch < self.total_iters else 1.0


class LinearLR(LRScheduler):
    def __init__(
        self,
        optimizer: Optimizer,
        start_factor: float = 1 / 3,
        end_factor: float = 1.0,
        total_iters: int = 5,
    ) -> None:
        self.start_factor = rate("start_factor", start_factor)
        self.end_factor = rate("end_factor", end_factor)
        self.total_iters = _count("total_iters", total_iters)
        super().__init__(optimizer)

    def factor(self, epoch: int) -> float:
        done = min(epoch, self.total_iters) / self.total_iters
        return self.start_factor + done * (self.end_factor - self.start_factor)


class PolynomialLR(LRScheduler):
    def __init__(self, optimizer: Optimizer, total_iters: int = 5, power: float = 1.0) -> None:
        self.total_iters, self.power = _count("total_iters", total_iters), rate("power", power)
        super().__init__(optimizer)

    def factor(self, epoch: int) -> float:
        return (1 - min(epoch, self.total_iters) / self.total_iters) ** self.power


def _cosine(base: float, least: float, done: Any, period: Any) -> float:
    floor = least / base if base else 0.0
    return base * (floor + (1 - floor) * (1 + math.cos(math.pi * done / period)) / 2)


class CosineAnnealingLR(LRScheduler):
    def __init__(self, optimizer: Optimizer, T_max: int, eta_min: float = 0.0) -> None:
        self.T_max, self.eta_min = _count("T_max", T_max), rate("eta_min", eta_min)
        super().__init__(optimizer)

    def _rate(self, group: int, epoch: Any) -> float:
        return _cosine(self.base_lrs[group], self.eta_min, epoch, self.T_max)


class CosineAnnealingWarmRestarts(LRScheduler):
    """Cosine decays, the first of `T_0` steps and each `T_mult` times as long as the last."""

    is_chainable = False

    def __init__(
        self, optimizer: Optimizer, T_0: int, T_mult: int = 1, eta_min: float = 0.0
    ) -> None:
        self.T_0, self.T_mult = _count("T_0", T_0), _count("T_mult", T_mult)
        self.eta_min = rate("eta_min", eta_min)
        super().__init__(optimizer)

    def _rate(self, group: int, epoch: Any) -> float:
        done, period = epoch % self.T_0 if self.T_mult == 1 else epoch, self.T_0
        while done >= period:
            done, period = done - period, period * self.T_mult
        return _cosine(self.base_lrs[group], self.eta_min, done, period)

    def step(self, epoch: float | None = None) -> None:
        """`epoch`, which may be fractional, is the position to move to."""
        position = self.last_epoch + 1 if epoch is None else rate("epoch", epoch)
        self._move_to(position)
        self.state["last_epoch"][...] = math.floor(position)


class OneCycleLR(LRScheduler):
    """The rate rises to `max_lr` and then falls far below its start; momentum does the reverse."""

    is_chainable = False

    def __init__(
        self,
        optimizer: Optimizer,
        max_lr: float | Sequence[float],
        total_steps: int | None = None,
        epochs: int | None = None,
        steps_per_epoch: int | None = None,
        pct_start: float = 0.3,
        anneal_strategy: str = "cos",
        cycle_momentum: bool = True,
        base_momentum: float | Sequence[float] = 0.85,
        max_momentum: float | Sequence[float] = 0.95,
        div_factor: float = 25.0,
        final_div_factor: float = 1e4,
        three_phase: bool = False,
    ) -> None:
        if total_steps is None:
            if epochs is None or steps_per_epoch is None:
                raise ValueError("give total_steps, or both epochs and steps_per_epoch")
            total_steps = _count("epochs", epochs) * steps_per_epoch
        if not 0 <= pct_start <= 1:
            raise ValueError(f"pct_start is between 0 and 1, not {pct_start}")
        if cycle_momentum and not {"momentum", "betas"} & set(optimizer.settings):
            raise ValueError("cycle_momentum needs an optimiser with `momentum` or `betas`")
        self.total_steps, self.cycle_momentum = _count("total_steps", total_steps), cycle_momentum
        self.anneal_strategy = _choice("anneal_strategy", anneal_strategy, "cos", "linear")
        rise = pct_start * total_steps - 1.0
        self._knots = (0.0, rise, *[2 * rise] * three_phase, total_steps - 1.0)
        peaks = [rate("max_lr", x) for x in _by_group("max_lr", max_lr, optimizer)]
        self._rates = tuple(
            (x / div_factor, x, *[x / div_factor] * three_phase, x / div_factor / final_div_factor)
            for x in peaks
        )
        lows = _by_group("base_momentum", base_momentum, optimizer)
        highs = _by_group("max_momentum", max_momentum, optimizer)
        self._momenta = tuple((b, a, *[b] * (1 + three_phase)) for a, b in zip(lows, highs))
        super().__init__(optimizer)

    def _between(self, values: tuple[float, ...], epoch: Any) -> float:
        if epoch > self.total_steps:
            raise ValueError(f"the cycle has only {self.total_steps} steps")
        found, knots = values[0], self._knots
        for k in range(len(knots) - 1):
            if (epoch > knots[k] or k == 0) and knots[k + 1] != knots[k]:
                done = (epoch - knots[k]) / (knots[k + 1] - knots[k])
                done = (1 - math.cos(math.pi * done)) / 2 if self.anneal_strategy == "cos" else done
                found = values[k] + done * (values[k + 1] - values[k])
        return float(found)

    def _rate(self, group: int, epoch: Any) -> float:
        return self._between(self._rates[group], epoch)

    def _set_others(self, epoch: Any) -> None:
        for group, momenta in zip(self.optimizer.param_groups, self._momenta):
            if self.cycle_momentum and "betas" in group:
                group["betas"] = self._between(momenta, epoch), group["betas"][1]
            elif self.cycle_momentum:
                group["momentum"] = self._between(momenta, epoch)


def _members(schedulers: Sequence[Any], optimizer: Optimizer) -> tuple[LRScheduler, ...]:
    if not schedulers or not all(isinstance(x, LRScheduler) for x in schedulers):
        raise ValueError("expected one or more schedules, none of them `ReduceLROnPlateau`")
    if any(x.optimizer is not optimizer for x in schedulers):
        raise ValueError("the schedules must all belong to one optimiser")
    return tuple(schedulers)


class SequentialLR(LRScheduler):
    """Each schedule takes over from the last at a milestone, and starts from the first rate."""

    is_chainable = False

    def __init__(
        self, optimizer: Optimizer, schedulers: Sequence[LRScheduler], milestones: Sequence[int]
    ) -> None:
        self.schedulers, self._starts = _members(schedulers, optimizer), (0, *map(int, milestones))
        if len(self._starts) != len(self.schedulers) or sorted(milestones) != list(milestones):
            raise ValueError("there must be one milestone fewer than schedules, in rising order")
        for member in self.schedulers:
            member.base_lr = optimizer.initial_lrs
        super().__init__(optimizer)

    def _on_current(self, action: Callable[[LRScheduler, Any], Any], epoch: Any) -> Any:
        for member, start, stop in zip(self.schedulers, self._starts, self._starts[1:]):
            if epoch < stop:
                return action(member, epoch - start)
        return action(self.schedulers[-1], epoch - self._starts[-1])

    def _rate(self, group: int, epoch: Any) -> float:
        return self._on_current(lambda member, at: member._rate(group, at), epoch)

    def _carried(self, group: int, epoch: int) -> float:
        return self._on_current(lambda x, at: x._carried(group, at) if at else 0.0, epoch)

    def _set_others(self, epoch: Any) -> None:
        self._on_current(lambda member, at: member._set_others(at), epoch)


class ChainedScheduler(_Schedule):
    """Steps several schedules together."""

    def __init__(self, schedulers: Sequence[LRScheduler], optimizer: Any = None) -> None:
        self.optimizer = optimizer or schedulers[0].optimizer
        self.schedulers = _members(schedulers, self.optimizer)

    def step(self) -> None:
        for member in self.schedulers:
            member.step()

    def state_dict(self) -> dict[str, np.ndarray]:
        states = enumerate(member.state_dict() for member in self.schedulers)
        return {f"{k}.{key}": x for k, state in states for key, x in state.items()}

    def load_state_dict(self, state_dict: Mapping[str, Any]) -> None:
        check_state(self.state_dict(), state_dict)
        for k, member in enumerate(self.schedulers):
            own = {key: state_dict[f"{k}.{key}"] for key in member.state_dict()}
            Settings.load_state_dict(member, own)


class ReduceLROnPlateau(_Schedule):
    """Multiplies the rates by `factor` when a metric goes over `patience` steps with no gain."""

    needs_loss = True  # `fit` then passes one to `step`.

    def __init__(
        self,
        optimizer: Optimizer,
        mode: str = "min",
        factor: float = 0.1,
        patience: int = 10,
        threshold: float = 1e-4,
        threshold_mode: str = "rel",
        cooldown: int = 0,
        min_lr: float | Sequence[float] = 0.0,
        eps: float = 1e-8,
    ) -> None:
        self.optimizer, self.factor, self.patience = optimizer, rate("factor", factor, 1), patience
        self.mode, self.threshold = (
            _choice("mode", mode, "min", "max"),
            rate("threshold", threshold),
        )
        self.threshold_mode = _choice("threshold_mode", threshold_mode, "rel", "abs")
        self.min_lrs = tuple(rate("min_lr", x) for x in _by_group("min_lr", min_lr, optimizer))
        self.cooldown, self.eps = cooldown, rate("eps", eps)
        self.state, self.best = {}, math.inf if mode == "min" else -math.inf
        self.num_bad_epochs = self.cooldown_counter = 0.0
        self.settings = ("best", "num_bad_epochs", "cooldown_counter")[: 2 + bool(cooldown)]

    def _is_gain(self, metric: float) -> bool:
        sign = 1 if self.mode == "min" else -1
        metric, best = sign * metric, sign * self.best
        if self.threshold_mode == "abs":
            return metric < best - self.threshold
        return metric < best * (1 - math.copysign(self.threshold, best))

    def step(self, metrics: float) -> None:
        self.num_bad_epochs += 1
        if self._is_gain(float(metrics)):
            self.best, self.num_bad_epochs = float(metrics), 0.0
        if self.cooldown_counter > 0:
            self.cooldown_counter, self.num_bad_epochs = self.cooldown_counter - 1, 0.0
        if self.num_bad_epochs > self.patience:
            for group, least in zip(self.optimizer.param_groups, self.min_lrs):
                lower = max(group["lr"] * self.factor, least)
                if group["lr"] - lower > self.eps:
                    group["lr"] = lower
            self.cooldown_counter, self.num_bad_epochs = float(self.cooldown), 0.0
