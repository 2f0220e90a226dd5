"""Checks of arguments that NumPy would accept, with a meaning that nobody wants."""

from __future__ import annotations

from typing import Any

import numpy as np


def _check_integers(x: Any, what: str) -> None:
    if x.dtype.kind not in "iu":
        raise TypeError(f"{what} must be integers, not {x.dtype}")


def check_indices(indices: Any, count: int, what: str) -> None:
    """NumPy would count a negative index from the end."""
    _check_integers(indices, what)
    if np.any((indices < 0) | (indices >= count)):
        raise IndexError(f"{what} must be at least 0 and less than {count}")


def checked_lengths(lengths: Any, batch: int, most: int, name: str) -> Any:
    lengths = np.asarray(lengths).reshape(-1)
    _check_integers(lengths, name)
    if len(lengths) != batch:
        raise ValueError(f"{name} has {len(lengths)} entries for a batch of {batch}")
    if np.any((lengths < 0) | (lengths > most)):
        raise ValueError(f"{name} must be between 0 and {most}")
    return lengths.astype(np.int64)


def of_shape(x: Any, shape: tuple[int, ...], name: str) -> Any:
    """`x` as an array, or None. Broadcasting a column against a row would give another result."""
    if x is None:
        return None
    x = np.asarray(x)
    if x.shape != shape:
        raise ValueError(f"the {name} has shape {x.shape}, but the input needs {shape}")
    return x


def check_fraction(p: float, name: str) -> None:
    if not 0 <= p <= 1:
        raise ValueError(f"{name} is between 0 and 1, not {p}")


def check_reduction(reduction: str, *others: str) -> str:
    if reduction not in ("mean", "sum", "none", *others):
        raise ValueError(f"reduction is 'mean', 'sum' or 'none', not {reduction!r}")
    return reduction
