"""Linear maps, embeddings, normalisation and dropout."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import numpy as np

from ad.api.jvp_vjp import stop_gradient
from ad.nn.functional.checks import check_fraction, check_indices, of_shape
from ad.nn.random import default
from ad.trace.registry import intrinsic


def _affine(x: Any, weight: Any, bias: Any) -> Any:
    x = x if weight is None else x * weight
    return x if bias is None else x + bias


def linear(input: Any, weight: Any, bias: Any = None) -> Any:
    return _affine(input @ weight.T, None, bias)


def embedding(input: Any, weight: Any, padding_idx: int | None = None) -> Any:
    input = np.asarray(input)
    check_indices(input, len(weight), "the indices of an embedding")
    rows = weight[input]
    if padding_idx is None:
        return rows
    if not -len(weight) <= padding_idx < len(weight):
        raise IndexError(f"padding_idx {padding_idx} is outside an embedding of {len(weight)} rows")
    is_padding = np.expand_dims(input == padding_idx % len(weight), -1)
    return np.where(is_padding, stop_gradient(rows), rows)


def one_hot(input: Any, num_classes: int = -1) -> Any:
    input = np.asarray(input)
    if num_classes == -1:
        num_classes = int(np.max(input)) + 1
    check_indices(input, num_classes, "classes")
    return (input[..., None] == np.arange(num_classes)).astype(np.int64)


def _moments(x: Any, axes: tuple[int, ...]) -> tuple[Any, Any]:
    mean = np.mean(x, axis=axes, keepdims=True)
    return mean, np.mean((x - mean) ** 2, axis=axes, keepdims=True)


def layer_norm(
    input: Any,
    normalized_shape: Sequence[int],
    weight: Any = None,
    bias: Any = None,
    eps: float = 1e-5,
) -> Any:
    rank = len(normalized_shape)
    if input.shape[-rank:] != tuple(normalized_shape):
        raise ValueError(f"the input of shape {input.shape} does not end in {normalized_shape}")
    mean, variance = _moments(input, tuple(range(-rank, 0)))
    shape = input.shape[-rank:]
    weight, bias = of_shape(weight, shape, "weight"), of_shape(bias, shape, "bias")
    return _affine((input - mean) * (1 / np.sqrt(variance + eps)), weight, bias)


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

    def by_channel(x: Any) -> Any:
        return None if x is None else x.reshape((input.shape[1],) + (1,) * (input.ndim - 2))

    if training:
        count = input.size // input.shape[1]
        if count < 2:
            raise ValueError("batch statistics need more than one value per channel")
        mean, variance = _moments(input, (0, *range(2, input.ndim)))
        unbiased = variance * (count / (count - 1))
        for running, now in ((running_mean, mean), (running_var, unbiased)):
            if running is not None:
                running += momentum * (stop_gradient(now).ravel() - running)
    elif running_mean is None or running_var is None:
        raise ValueError("batch_norm needs running_mean and running_var unless it is training")
    else:
        mean, variance = by_channel(running_mean), by_channel(running_var)
    scale = _affine(1 / np.sqrt(variance + eps), by_channel(weight), None)
    return _affine(input - mean, scale, by_channel(bias))


@intrinsic
def _or_default(rng: np.random.Generator | None) -> np.random.Generator:
    if not (rng is None or hasattr(rng, "random")):  # A seed would give one mask for ever.
        raise TypeError("dropout takes a generator as `rng`, not a seed")
    return default if rng is None else rng


def dropout(
    input: Any, p: float = 0.5, training: bool = True, *, rng: np.random.Generator | None = None
) -> Any:
    check_fraction(p, "a dropout probability")
    if not training:
        return input
    is_kept = _or_default(rng).random(input.shape, dtype=np.float32) >= p
    return np.where(is_kept, input * (1 / (1 - p) if p < 1 else 0.0), 0)
