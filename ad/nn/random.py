"""Where initial weights, dropout masks and shuffles come from."""

from __future__ import annotations

import numpy as np
from numpy.typing import DTypeLike

Seed = int | np.random.Generator | None

#: Used wherever `rng` is None. Compiled code holds on to it, so it is reseeded and never replaced.
default = np.random.default_rng()


def manual_seed(seed: int) -> None:
    """Seed everything in `ad.nn` that is not given an `rng` of its own."""
    default.bit_generator.state = np.random.default_rng(seed).bit_generator.state


def generator(rng: Seed) -> np.random.Generator:
    return default if rng is None else np.random.default_rng(rng)


def own_generator(rng: Seed) -> np.random.Generator:
    """A stream for one layer, which other layers' draws do not disturb."""
    return np.random.default_rng(generator(rng).integers(2**63))


def float_dtype(dtype: DTypeLike | None) -> np.dtype:
    found = np.dtype(np.float32 if dtype is None else dtype)
    if found not in (np.float32, np.float64):
        raise TypeError(f"parameters are float32 or float64, not {found}")
    return found


def uniform(
    rng: np.random.Generator, fan_in: int, shape: tuple[int, ...], dtype: DTypeLike | None
) -> np.ndarray:
    """PyTorch's default for weights and biases: uniform within `1 / sqrt(fan_in)` of zero."""
    bound = fan_in**-0.5 if fan_in else 0.0
    return rng.uniform(-bound, bound, shape).astype(float_dtype(dtype))
