"""Dropout of elements and of whole channels."""

from __future__ import annotations

from typing import Any

import numpy as np

from ad.nn.compiling import intrinsic
from ad.nn.functional.checks import check_fraction
from ad.nn.random import default

Rng = np.random.Generator | None


@intrinsic
def or_default(rng: Rng) -> np.random.Generator:
    if not (rng is None or hasattr(rng, "random")):  # A seed would give one mask for ever.
        raise TypeError("dropout takes a generator as `rng`, not a seed")
    return default if rng is None else rng


def _drop(input: Any, shape: tuple[int, ...], p: float, training: bool, rng: Rng) -> Any:
    check_fraction(p, "a dropout probability")
    if not training:
        return input
    is_kept = or_default(rng).random(shape, dtype=np.float32) >= p
    return np.where(is_kept, input * (1 / (1 - p) if p < 1 else 0.0), 0)


def dropout(
    input: Any, p: float = 0.5, training: bool = True, inplace: bool = False, *, rng: Rng = None
) -> Any:
    return _drop(input, input.shape, p, training, rng)


def _channel_dropout(rank: int) -> Any:
    def drop_channels(
        input: Any, p: float = 0.5, training: bool = True, inplace: bool = False, *, rng: Rng = None
    ) -> Any:
        """Drops whole channels. Like PyTorch's, `dropout2d` takes three axes for a batch."""
        if input.ndim not in (rank + 1, rank + 2):
            raise ValueError(f"the input needs {rank + 1} or {rank + 2} axes, not {input.ndim}")
        leading = 2 if rank == 2 else input.ndim - rank
        return _drop(input, input.shape[:leading] + (1,) * (input.ndim - leading), p, training, rng)

    return drop_channels


dropout1d, dropout2d, dropout3d = map(_channel_dropout, (1, 2, 3))
