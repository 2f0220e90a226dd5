"""Where initial weights, dropout masks and shuffles come from."""

from __future__ import annotations

import copy
import itertools
import weakref
from typing import Any

import numpy as np
from numpy.typing import DTypeLike

from ad.nn.module import Module, float_dtype

Seed = int | np.random.Generator | None

#: Used wherever `rng` is None. Compiled code holds on to it, so it is reseeded and never replaced.
default = np.random.default_rng()
_copies = itertools.count()
#: Layers that have a generator of their own only because a file had one for them.
_resumed: weakref.WeakValueDictionary[int, Stochastic] = weakref.WeakValueDictionary()


def manual_seed(seed: int) -> None:
    """Seed everything in `ad.nn`, made or yet to be made, that is not given an `rng` of its own."""
    global _copies
    default.bit_generator.state = np.random.default_rng(seed).bit_generator.state
    _copies = itertools.count()
    for layer in list(_resumed.values()):
        layer._resume(None)


def generator(rng: Seed) -> np.random.Generator:
    return default if rng is None else np.random.default_rng(rng)


def own_generator(rng: Seed) -> np.random.Generator | None:
    """A stream for a layer that was given `rng`, which other layers' draws do not disturb."""
    source = generator(rng)
    return None if source is default else np.random.default_rng(source.integers(2**63))


class Stochastic(Module):
    """A layer that draws as it runs: from `rng`, or if that is None from the default generator."""

    rng: np.random.Generator | None

    def _follows_default(self) -> bool:
        return self.rng is None or id(self) in _resumed

    def _resume(self, rng: np.random.Generator | None) -> None:
        """Draw from `rng`, which a file had for this layer, until the next `manual_seed`."""
        self.rng = rng
        _resumed.pop(id(self), None)
        if rng is not None:
            _resumed[id(self)] = self

    def __getstate__(self) -> dict[str, Any]:
        return vars(self) | {"rng": None if self._follows_default() else self.rng}

    def __setstate__(self, state: dict[str, Any]) -> None:
        """A copy gets a stream of its own, or it would drop the same units as the original."""
        vars(self).update(state)
        if isinstance(self.rng, np.random.Generator):
            position = int(copy.deepcopy(self.rng).integers(2**63))
            self.rng = np.random.default_rng([position, next(_copies)])


def uniform(
    rng: np.random.Generator, fan_in: int, shape: tuple[int, ...], dtype: DTypeLike | None
) -> np.ndarray:
    """PyTorch's default for weights and biases: uniform within `1 / sqrt(fan_in)` of zero."""
    bound = fan_in**-0.5 if fan_in else 0.0
    return rng.uniform(-bound, bound, shape).astype(float_dtype(dtype))
