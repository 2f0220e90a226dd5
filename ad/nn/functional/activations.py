"""Activations. At a kink the derivative is PyTorch's. `inplace` is accepted and does nothing."""

from __future__ import annotations

import math
from typing import Any

import numpy as np

from ad.api.jvp_vjp import stop_gradient
from ad.nn.compiling import intrinsic


def relu(input: Any, inplace: bool = False) -> Any:
    return np.where(input <= 0, 0, input)


def leaky_relu(input: Any, negative_slope: float = 0.01, inplace: bool = False) -> Any:
    return np.where(input > 0, input, negative_slope * input)


def prelu(input: Any, weight: Any) -> Any:
    """`weight` has one negative slope, or one for each channel on axis 1."""
    if weight.size != 1 and weight.shape != input.shape[1:2]:
        raise ValueError(f"{weight.size} slopes do not fit an input of shape {input.shape}")
    shape = (weight.size,) + (1,) * (input.ndim - 2) if input.ndim else ()
    return leaky_relu(input, weight.reshape(shape))


def hardtanh(input: Any, min_val: float = -1.0, max_val: float = 1.0, inplace: bool = False) -> Any:
    if min_val > max_val:
        raise ValueError(f"min_val {min_val} is above max_val {max_val}")
    return np.where(input <= min_val, min_val, np.where(input >= max_val, max_val, input))


def relu6(input: Any, inplace: bool = False) -> Any:
    return hardtanh(input, 0.0, 6.0)


def elu(input: Any, alpha: float = 1.0, inplace: bool = False) -> Any:
    return np.where(input > 0, input, alpha * np.expm1(np.where(input > 0, 0, input)))


def sigmoid(input: Any) -> Any:
    with np.errstate(over="ignore"):
        return 1 / (1 + np.exp(-input))


def glu(input: Any, dim: int = -1) -> Any:
    """The first half of `input` along `dim`, gated by the second."""
    values, gates = np.split(input, 2, axis=dim)
    return values * sigmoid(gates)


def tanh(input: Any) -> Any:
    return np.tanh(input)


def silu(input: Any, inplace: bool = False) -> Any:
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
    # The clip never acts. It stops the derivative `1 / (1 + exp)` becoming a second `exp`.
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
