"""Normalisation over batches, layers, groups and vectors."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import Any

import numpy as np

from ad.api.jvp_vjp import stop_gradient
from ad.nn.compiling import constant
from ad.nn.functional.basic import affine
from ad.nn.functional.checks import of_shape


def _moments(x: Any, axes: tuple[int, ...]) -> tuple[Any, Any, Any, Any]:
    """The mean and the variance, and `x` less the mean as the difference of two terms.

    The first term's shift is a constant, and the second is a zero that has the mean's derivative.
    That is exact to every order, and saves the backward pass a sweep over `x`.
    """
    mean = np.mean(x, axis=axes, keepdims=True)
    centred, drift = x - stop_gradient(mean), mean - stop_gradient(mean)
    variance = np.mean(centred * centred, axis=axes, keepdims=True) - drift * drift
    return mean, variance, centred, drift


def _inverse_deviation(variance: Any, eps: float) -> Any:
    # The maximum never acts. It shows the compiler that the root has no singularity to look after.
    return 1 / np.sqrt(np.maximum(variance + eps, 0.5 * eps))


def _standardised(x: Any, axes: tuple[int, ...], eps: float) -> Any:
    _, variance, centred, drift = _moments(x, axes)
    scale = _inverse_deviation(variance, eps)
    return centred * scale - drift * scale


def _last_axes(input: Any, shape: Sequence[int]) -> tuple[int, ...]:
    if input.shape[-len(shape) :] != tuple(shape):
        raise ValueError(f"the input of shape {input.shape} does not end in {shape}")
    return tuple(range(-len(shape), 0))


def _by_channel(x: Any, input: Any) -> Any:
    return None if x is None else x.reshape((input.shape[1],) + (1,) * (input.ndim - 2))


def _channel_norm(
    input: Any,
    axes: tuple[int, ...] | None,
    running_mean: Any,
    running_var: Any,
    weight: Any,
    bias: Any,
    momentum: float,
    eps: float,
) -> Any:
    """Normalise by the statistics over `axes`, or if that is None by the running ones."""
    if axes is not None:
        count = math.prod(tuple(input.shape[axis] for axis in axes))
        if count < 2:
            raise ValueError("the statistics need more than one value per channel")
        mean, variance, centred, drift = _moments(input, axes)
        unbiased = variance * (count / (count - 1))
        for running, now in ((running_mean, mean), (running_var, unbiased)):
            if running is not None:
                now = stop_gradient(now if 0 in axes else np.mean(now, axis=0))
                running += momentum * (now.ravel() - running)
    elif running_mean is None or running_var is None:
        raise ValueError("running_mean and running_var are needed, except in training")
    else:
        centred, drift = input - _by_channel(running_mean, input), None
        variance = _by_channel(running_var, input)
    scale = affine(_inverse_deviation(variance, eps), _by_channel(weight, input), None)
    shift = _by_channel(bias, input)
    return affine(centred, scale, shift if drift is None else affine(-drift, scale, shift))


def layer_norm(
    input: Any,
    normalized_shape: Sequence[int],
    weight: Any = None,
    bias: Any = None,
    eps: float = 1e-5,
) -> Any:
    axes = _last_axes(input, normalized_shape)
    shape = input.shape[axes[0] :]
    weight, bias = of_shape(weight, shape, "weight"), of_shape(bias, shape, "bias")
    return affine(_standardised(input, axes, eps), weight, bias)


def batch_norm(
    input: Any,
    running_mean: Any,
    running_var: Any,
    weight: Any = None,
    bias: Any = None,
    training: bool = False,
    momentum: float = 0.1,
    eps: float = 1e-5,
) -> Any:
    """When `training`, this uses the batch's statistics and updates the running ones in place."""
    axes = (0, *range(2, input.ndim)) if training else None
    return _channel_norm(input, axes, running_mean, running_var, weight, bias, momentum, eps)


def rms_norm(
    input: Any, normalized_shape: Sequence[int], weight: Any = None, eps: float | None = None
) -> Any:
    axes = _last_axes(input, normalized_shape)
    eps = float(np.finfo(input.dtype).eps) if eps is None else eps
    scale = 1 / np.sqrt(np.mean(input * input, axis=axes, keepdims=True) + eps)
    return affine(input * scale, of_shape(weight, input.shape[axes[0] :], "weight"), None)


def group_norm(
    input: Any, num_groups: int, weight: Any = None, bias: Any = None, eps: float = 1e-5
) -> Any:
    if input.ndim < 2 or input.shape[1] % num_groups:
        raise ValueError(f"an input of shape {input.shape} cannot make {num_groups} groups")
    groups = input.reshape((len(input), num_groups, math.prod(input.shape[1:]) // num_groups))
    scaled = _standardised(groups, (2,), eps).reshape(input.shape)
    return affine(scaled, _by_channel(weight, input), _by_channel(bias, input))


def instance_norm(
    input: Any,
    running_mean: Any = None,
    running_var: Any = None,
    weight: Any = None,
    bias: Any = None,
    use_input_stats: bool = True,
    momentum: float = 0.1,
    eps: float = 1e-5,
) -> Any:
    """As `batch_norm`, with statistics for each example. The running ones follow their mean."""
    axes = tuple(range(2, input.ndim)) if use_input_stats else None
    return _channel_norm(input, axes, running_mean, running_var, weight, bias, momentum, eps)


def normalize(input: Any, p: float = 2.0, dim: Any = 1, eps: float = 1e-12) -> Any:
    """Each vector along `dim` over its `p`-norm, or over `eps` if that is larger."""
    norms = np.linalg.vector_norm(input, ord=constant(p), axis=dim, keepdims=True)
    return input / np.maximum(norms, eps)


def cosine_similarity(x1: Any, x2: Any, dim: int = 1, eps: float = 1e-8) -> Any:
    x1, x2 = np.broadcast_arrays(x1, x2)
    return np.sum(normalize(x1, 2, dim, eps) * normalize(x2, 2, dim, eps), axis=dim)
