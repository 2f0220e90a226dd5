"""Activations. At a kink the slope is PyTorch's."""

from __future__ import annotations

import math
from typing import Any

import numpy as np

from ad.api.jvp_vjp import stop_gradient
from ad.trace.registry import intrinsic


def relu(input: Any) -> Any:
    return np.where(input <= 0, 0, input)


def leaky_relu(input: Any, negative_slope: float = 0.01) -> Any:
    return np.where(input > 0, input, negative_slope * input)


def hardtanh(input: Any, min_val: float = -1.0, max_val: float = 1.0) -> Any:
    if min_val > max_val:
        raise ValueError(f"min_val {min_val} is above max_val {max_val}")
    return np.where(input <= min_val, min_val, np.where(input >= max_val, max_val, input))


def relu6(input: Any) -> Any:
    return hardtanh(input, 0.0, 6.0)


def elu(input: Any, alpha: float = 1.0) -> Any:
    return np.where(input > 0, input, alpha * np.expm1(np.where(input > 0, 0, input)))


def sigmoid(input: Any) -> Any:
    with np.errstate(over="ignore"):
        return 1 / (1 + np.exp(-input))


def tanh(input: Any) -> Any:
    return np.tanh(input)


def silu(input: Any) -> Any:
    return input * sigmoid(input)


@intrinsic
def _erf() -> Any:
    from scipy.special import erf  # Importing SciPy takes longer than most compilations.

    return erf


def gelu(input: Any, approximate: str = "none") -> Any:
    if approximate == "tanh":
        inner = math.sqrt(2 / math.pi) * (input + 0.044715 * input * input * input)
        return 0.5 * input * (1 + np.tanh(inner))
    if approximate != "none":
        raise ValueError(f"approximate is 'none' or 'tanh', not {approximate!r}")
    return 0.5 * input * (1 + _erf()(input * math.sqrt(0.5)))


def log_one_plus_exp(x: Any) -> Any:
    """`log(1 + exp(x))` with one exponential. Each side of zero has every derivative right."""
    positive = x > 0
    small = np.exp(np.where(positive, -x, x))
    # The clip never acts. It stops the slope `1 / (1 + exp)` being rewritten to a second `exp`.
    return np.where(positive, x, 0) + np.log1p(np.where(small > 1, 1, small))


def softplus(input: Any, beta: float = 1.0, threshold: float = 20.0) -> Any:
    return np.where(beta * input > threshold, input, log_one_plus_exp(beta * input) / beta)


def logsigmoid(input: Any) -> Any:
    return -log_one_plus_exp(-input)


def _below_zero(input: Any, dim: int) -> Any:
    return input - stop_gradient(np.max(input, axis=dim, keepdims=True))


def softmax(input: Any, dim: int) -> Any:
    weights = np.exp(_below_zero(input, dim))
    return weights * (1 / np.sum(weights, axis=dim, keepdims=True))


def log_softmax(input: Any, dim: int) -> Any:
    shifted = _below_zero(input, dim)
    return shifted - np.log(np.sum(np.exp(shifted), axis=dim, keepdims=True))
