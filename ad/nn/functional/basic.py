"""Linear maps and embeddings."""

from __future__ import annotations

from typing import Any

import numpy as np

from ad.api.jvp_vjp import stop_gradient
from ad.nn.functional.checks import check_indices


def affine(x: Any, weight: Any, bias: Any) -> Any:
    x = x if weight is None else x * weight
    return x if bias is None else x + bias


def linear(input: Any, weight: Any, bias: Any = None) -> Any:
    return affine(input @ weight.T, None, bias)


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
