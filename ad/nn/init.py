"""The functions of `torch.nn.init`. Each fills an array in place, and returns it."""

from __future__ import annotations

import math
from typing import Any

import numpy as np

from ad.nn import random
from ad.nn.random import Seed

_GAINS = {"tanh": 5 / 3, "relu": math.sqrt(2), "selu": 0.75, "linear": 1.0, "sigmoid": 1.0}
_GAINS |= {f"{kind}{rank}d": 1.0 for kind in ("conv", "conv_transpose") for rank in (1, 2, 3)}


def calculate_gain(nonlinearity: str, param: float | None = None) -> float:
    if nonlinearity == "leaky_relu":
        return math.sqrt(2 / (1 + (0.01 if param is None else param) ** 2))
    if nonlinearity not in _GAINS:
        raise ValueError(f"there is no gain for the nonlinearity {nonlinearity!r}")
    return _GAINS[nonlinearity]


def constant_(tensor: Any, val: Any) -> Any:
    tensor[...] = val
    return tensor


def zeros_(tensor: Any) -> Any:
    return constant_(tensor, 0)


def ones_(tensor: Any) -> Any:
    return constant_(tensor, 1)


def _check_axes(tensor: Any, least: int, most: int = 64) -> None:
    if not least <= tensor.ndim <= most:
        raise ValueError(f"this initialiser cannot fill an array of shape {tensor.shape}")


def eye_(tensor: Any) -> Any:
    _check_axes(tensor, 2, 2)
    return constant_(tensor, np.eye(*tensor.shape))


def dirac_(tensor: Any, groups: int = 1) -> Any:
    """A convolution's weight that passes on as many channels as it can."""
    _check_axes(tensor, 3, 5)
    if len(tensor) % groups:
        raise ValueError(f"{len(tensor)} output channels cannot make {groups} groups")
    size, centre = len(tensor) // groups, tuple(n // 2 for n in tensor.shape[2:])
    channels = np.arange(min(size, tensor.shape[1]))
    zeros_(tensor)[(size * np.arange(groups)[:, None] + channels, channels, *centre)] = 1
    return tensor


def uniform_(tensor: Any, a: float = 0.0, b: float = 1.0, generator: Seed = None) -> Any:
    return constant_(tensor, random.generator(generator).uniform(a, b, tensor.shape))


def normal_(tensor: Any, mean: float = 0.0, std: float = 1.0, generator: Seed = None) -> Any:
    return constant_(tensor, random.generator(generator).normal(mean, std, tensor.shape))


def trunc_normal_(
    tensor: Any,
    mean: float = 0.0,
    std: float = 1.0,
    a: float = -2.0,
    b: float = 2.0,
    generator: Seed = None,
) -> Any:
    """The bounds `a` and `b` are values, not numbers of standard deviations."""
    from scipy.stats import truncnorm

    law = truncnorm((a - mean) / std, (b - mean) / std, mean, std)
    return constant_(tensor, law.rvs(tensor.shape, random.generator(generator)))


def _fans(tensor: Any) -> dict[str, int]:
    _check_axes(tensor, 2)
    taps = math.prod(tensor.shape[2:])
    return {"fan_in": max(tensor.shape[1] * taps, 1), "fan_out": max(len(tensor) * taps, 1)}


def _xavier(tensor: Any, gain: float) -> float:
    return gain * math.sqrt(2 / sum(_fans(tensor).values()))


def _kaiming(tensor: Any, a: float, mode: str, nonlinearity: str) -> float:
    if mode not in ("fan_in", "fan_out"):
        raise ValueError(f"mode is 'fan_in' or 'fan_out', not {mode!r}")
    return calculate_gain(nonlinearity, a) / math.sqrt(_fans(tensor)[mode])


def _uniform_with(tensor: Any, std: float, generator: Seed) -> Any:
    return uniform_(tensor, -math.sqrt(3) * std, math.sqrt(3) * std, generator)


def xavier_uniform_(tensor: Any, gain: float = 1.0, generator: Seed = None) -> Any:
    return _uniform_with(tensor, _xavier(tensor, gain), generator)


def xavier_normal_(tensor: Any, gain: float = 1.0, generator: Seed = None) -> Any:
    return normal_(tensor, 0.0, _xavier(tensor, gain), generator)


def kaiming_uniform_(
    tensor: Any,
    a: float = 0,
    mode: str = "fan_in",
    nonlinearity: str = "leaky_relu",
    generator: Seed = None,
) -> Any:
    return _uniform_with(tensor, _kaiming(tensor, a, mode, nonlinearity), generator)


def kaiming_normal_(
    tensor: Any,
    a: float = 0,
    mode: str = "fan_in",
    nonlinearity: str = "leaky_relu",
    generator: Seed = None,
) -> Any:
    return normal_(tensor, 0.0, _kaiming(tensor, a, mode, nonlinearity), generator)


def orthogonal_(tensor: Any, gain: float = 1, generator: Seed = None) -> Any:
    """Orthonormal rows or columns, whichever are fewer, with the later axes as one."""
    _check_axes(tensor, 2)
    shape = len(tensor), math.prod(tensor.shape[1:])
    q, r = np.linalg.qr(random.generator(generator).standard_normal((max(shape), min(shape))))
    q = q * np.sign(np.diag(r))  # This makes every such matrix equally likely.
    return constant_(tensor, gain * (q.T if shape[0] < shape[1] else q).reshape(tensor.shape))


def sparse_(tensor: Any, sparsity: float, std: float = 0.01, generator: Seed = None) -> Any:
    """Normal, with the fraction `sparsity` of each column zero."""
    _check_axes(tensor, 2, 2)
    source = random.generator(generator)
    normal_(tensor, 0.0, std, source)[: math.ceil(sparsity * len(tensor))] = 0
    return constant_(tensor, source.permuted(tensor, axis=0))
