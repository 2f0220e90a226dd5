"""Optimisers, with PyTorch's update rules. They change any container of arrays in place."""

from __future__ import annotations

from typing import Any

import numpy as np

from ad.optim.base import Optimizer, is_off, optional, rate
from ad.optim.sparse import subtract_


def _decayed(grad: np.ndarray, weight_decay: float, param: np.ndarray) -> np.ndarray:
    return grad if is_off(weight_decay) else grad + weight_decay * param


class SGD(Optimizer):
    settings = "lr", "momentum", "dampening", "weight_decay", "nesterov"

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
        self.momentum, self.dampening = optional("momentum", momentum), rate("dampening", dampening)
        self.nesterov = bool(nesterov)

    def factors(self, steps: np.ndarray) -> tuple[np.ndarray, ...]:
        return (np.where((steps == 1) | (self.momentum == 0), 1.0, 1 - self.dampening),)

    def update(self, param: np.ndarray, grad: np.ndarray, *rest: Any) -> None:
        velocity, share = rest
        grad = _decayed(grad, self.weight_decay, param)
        if is_off(self.momentum):
            subtract_(param, self.lr, grad)
            return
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
        return param, _decayed(grad, self.weight_decay, param)

    def update(self, param: np.ndarray, grad: np.ndarray, *rest: Any) -> None:
        mean, square, *largest, step_size, unbias = rest
        start, grad = self._decay(param, grad)
        mean += (1 - self.betas[0]) * (grad - mean)
        square[...] = self.betas[1] * square + (1 - self.betas[1]) * grad * grad
        if largest:
            largest[0][...] = square = np.maximum(largest[0], square)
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
        self.momentum = optional("momentum", momentum)

    def update(self, param: np.ndarray, grad: np.ndarray, *rest: Any) -> None:
        square, velocity, *means = rest
        grad = _decayed(grad, self.weight_decay, param)
        square[...] = self.alpha * square + (1 - self.alpha) * grad * grad
        if means:
            (mean,) = means
            mean += (1 - self.alpha) * (grad - mean)
            square = square - mean * mean
        velocity[...] = self.momentum * velocity + grad / (np.sqrt(square) + self.eps)
        param -= self.lr * velocity
