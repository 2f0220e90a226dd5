"""Connectionist temporal classification, as a forward recursion with no adjoint of its own."""

from __future__ import annotations

from typing import Any

import numpy as np

from ad.nn.functional.checks import check_indices, checked_lengths
from ad.nn.functional.losses import reduced


def _label_columns(targets: Any, sizes: Any, blank: int) -> Any:
    """A column for each target, with blanks below its end, and always at least one."""
    if targets.ndim == 1:
        if np.sum(sizes) != len(targets):
            raise ValueError("target_lengths must add up to the length of concatenated targets")
        width, starts = np.max(sizes), np.cumsum(sizes) - sizes
    else:
        if len(targets) != len(sizes):
            raise ValueError(f"there are {len(targets)} targets for a batch of {len(sizes)}")
        width = targets.shape[1]
        starts = np.arange(len(sizes)) * width
    rows = np.arange(width + 1)[:, None]
    flat = np.concatenate([targets.ravel(), np.full(1, blank)])
    return flat[np.where(rows < sizes, starts + rows, targets.size)]


def _log_likelihoods(log_probs: Any, labels: Any, frames: Any, sizes: Any, blank: int) -> Any:
    """Row `k` of the state is for paths that end on label `k`, or on the blank before it.

    The batch is the last axis, so that every step is whole vectors. Keeping labels and blanks apart
    lets the two share a sum: a pair of states costs two exponentials a frame, not six.
    """
    batch, rows = np.arange(len(sizes)), np.arange(len(labels))[:, None]
    never = np.full((1, len(sizes)), -np.inf, log_probs.dtype)
    on_label = np.full(labels.shape, -np.inf, log_probs.dtype)
    on_blank = np.where(rows == 0, 0, on_label)
    is_repeat = labels == np.concatenate([labels[:1], labels[:-1]])
    label_scores, blank_scores = log_probs[:, batch, labels], log_probs[:, :, blank]

    def spelled(on_blank: Any, on_label: Any) -> Any:
        """Row `k` is for all the paths that have spelled `k` labels."""
        return np.logaddexp(on_blank, np.concatenate([never, on_label[:-1]]))

    for t in range(len(log_probs)):
        ready, is_live = spelled(on_blank, on_label), t < frames
        entering = np.logaddexp(on_label, np.where(is_repeat, on_blank, ready))
        on_label = np.where(is_live, entering + label_scores[t], on_label)
        on_blank = np.where(is_live, ready + blank_scores[t], on_blank)
    return spelled(on_blank, on_label)[sizes, batch]


def ctc_loss(
    log_probs: Any,
    targets: Any,
    input_lengths: Any,
    target_lengths: Any,
    blank: int = 0,
    reduction: str = "mean",
    zero_infinity: bool = False,
) -> Any:
    """`log_probs` is (frames, batch, classes). `targets` is padded rows, or concatenated.

    The gradient is finite where `log_probs` is -inf, and zero for a target that cannot be spelled.
    """
    targets, is_batched = np.asarray(targets), log_probs.ndim == 3
    if log_probs.ndim not in (2, 3) or targets.ndim not in (1, 2):
        raise ValueError("log_probs must have 2 or 3 axes, and targets 1 or 2")
    if not is_batched:
        log_probs, targets = log_probs[:, None], targets.reshape(1, -1)
    steps, batch, classes = log_probs.shape
    frames = checked_lengths(input_lengths, batch, steps, "input_lengths")
    sizes = checked_lengths(target_lengths, batch, targets.shape[-1], "target_lengths")
    labels = _label_columns(targets, sizes, blank)
    check_indices(labels, classes, "the targets and the blank")
    losses = -_log_likelihoods(log_probs, labels, frames, sizes, blank)
    losses = np.where(losses == np.inf, 0.0 if zero_infinity else np.inf, losses)
    if reduction == "mean":
        losses = losses / np.maximum(sizes, 1).astype(losses.dtype)
    return reduced(losses if is_batched else losses[0], reduction)
