"""Schedules. Each `step()` sets the optimiser's `lr`, inside a compiled function or outside."""

from __future__ import annotations

import math
from collections.abc import Callable, Iterable, Mapping
from typing import Any

import numpy as np

from ad.optim.base import Optimizer, Settings, rate


def _count(name: str, value: int) -> int:
    if value < 1:
        raise ValueError(f"{name} must be at least 1, not {value}")
    return value


class LRScheduler(Settings):
    """The rate is the optimiser's first one times `factor(steps taken)`."""

    settings: tuple[str, ...] = ("base_lr",)

    def __init__(self, optimizer: Optimizer) -> None:
        self.optimizer, self.base_lr = optimizer, optimizer.lr
        self.state = {"last_epoch": np.zeros((), np.int64)}
        self._set_rate()

    @property
    def last_epoch(self) -> int:
        return int(self.state["last_epoch"])

    def factor(self, epoch: int) -> float:
        raise NotImplementedError

    def _set_rate(self) -> None:
        self.optimizer.lr = float(self.base_lr * self.factor(self.last_epoch))

    def step(self) -> None:
        self.state["last_epoch"][...] += 1
        self._set_rate()

    def get_last_lr(self) -> list[float]:
        return [self.optimizer.lr]

    def load_state_dict(self, state_dict: Mapping[str, Any]) -> None:
        super().load_state_dict(state_dict)
        self._set_rate()


class LambdaLR(LRScheduler):
    def __init__(self, optimizer: Optimizer, lr_lambda: Callable[[int], float]) -> None:
        self.lr_lambda = lr_lambda
        super().__init__(optimizer)

    def factor(self, epoch: int) -> float:
        return self.lr_lambda(epoch)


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


class CosineAnnealingLR(LRScheduler):
    def __init__(self, optimizer: Optimizer, T_max: int, eta_min: float = 0.0) -> None:
        self.T_max, self.eta_min = _count("T_max", T_max), rate("eta_min", eta_min)
        super().__init__(optimizer)

    def factor(self, epoch: int) -> float:
        floor = self.eta_min / self.base_lr if self.base_lr else 0.0
        return floor + (1 - floor) * (1 + math.cos(math.pi * epoch / self.T_max)) / 2


class ReduceLROnPlateau(Settings):
    """Multiplies the rate by `factor` when a loss goes over `patience` steps with no gain."""

    settings = "best", "num_bad_epochs"
    needs_loss = True  # `fit` then passes one to `step`.

    def __init__(
        self,
        optimizer: Optimizer,
        *,
        factor: float = 0.1,
        patience: int = 10,
        threshold: float = 1e-4,
        min_lr: float = 0.0,
    ) -> None:
        self.optimizer, self.factor, self.patience = optimizer, rate("factor", factor, 1), patience
        self.threshold, self.min_lr = rate("threshold", threshold), rate("min_lr", min_lr)
        self.state, self.best, self.num_bad_epochs = {}, math.inf, 0.0

    def step(self, metrics: float) -> None:
        if metrics < self.best * (1 - math.copysign(self.threshold, self.best)):
            self.best, self.num_bad_epochs = float(metrics), 0.0
        elif self.num_bad_epochs < self.patience:
            self.num_bad_epochs += 1
        else:
            lr = self.optimizer.lr
            self.optimizer.lr = min(lr, max(lr * self.factor, self.min_lr))
            self.num_bad_epochs = 0.0
