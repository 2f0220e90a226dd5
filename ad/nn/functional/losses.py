"""Losses. `reduction` is "mean", "sum" or "none"."""

from __future__ import annotations

import math
from typing import Any

import numpy as np

from ad.api.jvp_vjp import stop_gradient
from ad.nn.functional.activations import log_one_plus_exp, log_softmax
from ad.nn.functional.checks import check_fraction, check_indices, check_reduction, of_shape


def _spread(weight: Any, x: Any) -> Any:
    """A weight may repeat along `x`, but not the other way round."""
    return weight if isinstance(weight, (int, float)) else np.broadcast_to(weight, np.shape(x))


def reduced(losses: Any, reduction: str, weight: Any = None) -> Any:
    losses = losses if weight is None else losses * _spread(weight, losses)
    if check_reduction(reduction) == "none":
        return losses
    return np.mean(losses) if reduction == "mean" else np.sum(losses)


def _like(target: Any, input: Any) -> Any:
    target = of_shape(target, np.shape(input), "target")
    return target if target.dtype.kind == "f" else target.astype(input.dtype)


def mse_loss(input: Any, target: Any, *, reduction: str = "mean") -> Any:
    return reduced((input - _like(target, input)) ** 2, reduction)


def l1_loss(input: Any, target: Any, *, reduction: str = "mean") -> Any:
    return reduced(np.abs(input - _like(target, input)), reduction)


def huber_loss(input: Any, target: Any, reduction: str = "mean", delta: float = 1.0) -> Any:
    if not delta > 0:
        raise ValueError(f"delta must be positive, not {delta}")
    miss = input - _like(target, input)
    far = delta * (np.abs(miss) - 0.5 * delta)
    return reduced(np.where(np.abs(miss) < delta, 0.5 * miss * miss, far), reduction)


def smooth_l1_loss(input: Any, target: Any, *, reduction: str = "mean", beta: float = 1.0) -> Any:
    if not beta >= 0:
        raise ValueError(f"beta must not be negative, but is {beta}")
    miss = input - _like(target, input)
    near = (0.5 / beta if beta else 0.0) * miss * miss
    return reduced(np.where(np.abs(miss) < beta, near, np.abs(miss) - 0.5 * beta), reduction)


def kl_div(input: Any, target: Any, *, reduction: str = "mean", log_target: bool = False) -> Any:
    """`input` is log-probabilities. The reduction "batchmean" gives the divergence per example."""
    target = _like(target, input)
    if log_target:
        losses = np.exp(target) * (target - input)
    else:
        losses = target * np.where(target == 0, 0, np.log(np.where(target == 0, 1, target)) - input)
    if check_reduction(reduction, "batchmean") == "batchmean":
        return np.sum(losses) / (len(input) if input.ndim else 1)
    return reduced(losses, reduction)


def gaussian_nll_loss(
    input: Any,
    target: Any,
    var: Any,
    full: bool = False,
    eps: float = 1e-6,
    reduction: str = "mean",
) -> Any:
    """`var` is a number, or has the input's shape, perhaps without its last axis."""
    var = np.asarray(var, input.dtype) if isinstance(var, (int, float)) else var
    if np.any(var < 0):
        raise ValueError("a variance must not be negative")
    var = _spread(var[..., None] if 0 < var.ndim == input.ndim - 1 else var, input)
    # As in PyTorch, a variance that is raised to `eps` keeps its derivative.
    var = np.where(var < eps, eps + (var - stop_gradient(var)), var)
    losses = 0.5 * (np.log(var) + (input - _like(target, input)) ** 2 / var)
    return reduced(losses + 0.5 * math.log(2 * math.pi) if full else losses, reduction)


def poisson_nll_loss(
    input: Any,
    target: Any,
    log_input: bool = True,
    full: bool = False,
    *,
    eps: float = 1e-8,
    reduction: str = "mean",
) -> Any:
    """With `full`, this adds Stirling's approximation to `log(target!)`."""
    target = _like(target, input)
    losses = np.exp(input) - target * input if log_input else input - target * np.log(input + eps)
    if full:
        n = np.maximum(target, 1)
        losses = losses + np.where(n > 1, n * np.log(n) - n + 0.5 * np.log(2 * math.pi * n), 0)
    return reduced(losses, reduction)


def _floored_log(p: Any) -> Any:
    """PyTorch's: no less than -100, and with a derivative of no more than 1e12."""
    fixed = stop_gradient(p)
    with np.errstate(divide="ignore"):
        edge = np.maximum(np.log(fixed), -100) + (p - fixed) * 1e12
        return np.where(p < 1e-12, edge, np.log(p))


def binary_cross_entropy(
    input: Any, target: Any, weight: Any = None, *, reduction: str = "mean"
) -> Any:
    target = _like(target, input)
    if np.any((input < 0) | (input > 1) | (target < 0) | (target > 1)):
        raise ValueError("the input and target of binary_cross_entropy must be between 0 and 1")
    losses = (target - 1) * _floored_log(1 - input) - target * _floored_log(input)
    return reduced(losses, reduction, weight)


def binary_cross_entropy_with_logits(
    input: Any, target: Any, weight: Any = None, *, reduction: str = "mean", pos_weight: Any = None
) -> Any:
    target, surprise = _like(target, input), log_one_plus_exp(-input)
    if pos_weight is not None:
        surprise = surprise * (1 + (_spread(pos_weight, target) - 1) * target)
    return reduced((1 - target) * input + surprise, reduction, weight)


def _classes_last(x: Any) -> Any:
    return np.moveaxis(x, 1, -1) if x.ndim > 2 else x


def _class_weights(weight: Any, log_probs: Any) -> Any:
    classes = log_probs.shape[-1]
    weight = of_shape(weight, (classes,), "weight")
    return np.ones(classes, log_probs.dtype) if weight is None else weight


def _of_labels(
    scores: Any,
    offsets: tuple[Any, ...],
    target: Any,
    weight: Any,
    ignore_index: int,
    reduction: str,
    smoothing: Any,
) -> Any:
    """The log-probabilities are `scores` less each of `offsets`, and only some are needed."""
    target, classes = of_shape(target, scores.shape[:-1], "target"), scores.shape[-1]
    weight, counts = _class_weights(weight, scores), target != ignore_index
    labels = np.where(counts, target, 0)
    check_indices(labels, classes, "class labels")
    shares = np.where(counts, weight[labels], 0)
    chosen = np.take_along_axis(scores, labels[..., None], axis=-1)
    for offset in offsets:
        chosen = chosen - offset
    losses = -shares * np.where(counts, chosen[..., 0], 0)
    if smoothing:
        for offset in offsets:
            scores = scores - offset
        spread = np.where(counts, np.sum(scores * weight, axis=-1), 0)
        losses = (1 - smoothing) * losses - (smoothing / classes) * spread
    return np.sum(losses) / np.sum(shares) if reduction == "mean" else reduced(losses, reduction)


def nll_loss(
    input: Any,
    target: Any,
    weight: Any = None,
    *,
    ignore_index: int = -100,
    reduction: str = "mean",
) -> Any:
    return _of_labels(_classes_last(input), (), target, weight, ignore_index, reduction, 0)


def cross_entropy(
    input: Any,
    target: Any,
    weight: Any = None,
    *,
    ignore_index: int = -100,
    reduction: str = "mean",
    label_smoothing: float = 0.0,
) -> Any:
    """`input` is logits with the classes on axis 1. `target` is labels, or probabilities."""
    check_fraction(label_smoothing, "label_smoothing")
    scores, target = _classes_last(input), np.asarray(target)
    if target.dtype.kind != "f":
        top = stop_gradient(np.max(scores, axis=-1, keepdims=True))
        offsets = top, np.log(np.sum(np.exp(scores - top), axis=-1, keepdims=True))
        return _of_labels(scores, offsets, target, weight, ignore_index, reduction, label_smoothing)
    if ignore_index >= 0:
        raise ValueError("ignore_index needs a target of class labels, not of probabilities")
    target, log_probs = (
        _classes_last(of_shape(target, input.shape, "target")),
        log_softmax(scores, -1),
    )
    shares = (1 - label_smoothing) * target + label_smoothing / log_probs.shape[-1]
    losses = -np.sum(shares * _class_weights(weight, log_probs) * log_probs, axis=-1)
    return reduced(losses, reduction)
