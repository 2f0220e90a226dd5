"""Batches of sequences of different lengths."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import numpy as np


def pad_sequence(
    sequences: Sequence[Any],
    batch_first: bool = False,
    padding_value: float = 0.0,
    padding_side: str = "right",
) -> np.ndarray:
    """The sequences in one array, as long as the longest. A recurrent layer takes `lengths`."""
    if padding_side not in ("left", "right"):
        raise ValueError(f"padding_side is 'left' or 'right', not {padding_side!r}")
    parts = [np.asarray(x) for x in sequences]
    if not parts or any(x.shape[1:] != parts[0].shape[1:] for x in parts):
        raise ValueError("expected one or more sequences, which differ only in their first axis")
    longest, dtype = max(len(x) for x in parts), np.result_type(*parts)
    padded = np.full((len(parts), longest, *parts[0].shape[1:]), padding_value, dtype)
    for k, x in enumerate(parts):
        start = 0 if padding_side == "right" else longest - len(x)
        padded[k, start : start + len(x)] = x
    return padded if batch_first else np.ascontiguousarray(padded.swapaxes(0, 1))
