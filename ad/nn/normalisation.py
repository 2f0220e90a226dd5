"""Normalisation layers."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any, ClassVar

import numpy as np
from numpy.typing import DTypeLike

from ad.nn.functional import normalisation
from ad.nn.module import Module, check_device, float_dtype


class LayerNorm(Module):
    def __init__(
        self,
        normalized_shape: int | Sequence[int],
        eps: float = 1e-5,
        elementwise_affine: bool = True,
        bias: bool = True,
        *,
        device: Any = None,
        dtype: DTypeLike | None = None,
    ) -> None:
        super().__init__()
        check_device(device)
        shape, dtype = tuple(np.ravel(normalized_shape).tolist()), float_dtype(dtype)
        self.normalized_shape, self.eps = shape, eps
        self.weight = np.ones(shape, dtype) if elementwise_affine else None
        self.bias = np.zeros(shape, dtype) if elementwise_affine and bias else None

    def forward(self, input: Any) -> Any:
        return normalisation.layer_norm(
            input, self.normalized_shape, self.weight, self.bias, self.eps
        )


class BatchNorm(Module):
    """Normalises axis 1 of an input of any rank. With `momentum=None` batches count equally."""

    ranks: ClassVar[Sequence[int]] = range(2, 65)
    running_mean: Any
    running_var: Any
    num_batches_tracked: Any

    def __init__(
        self,
        num_features: int,
        eps: float = 1e-5,
        momentum: float | None = 0.1,
        affine: bool = True,
        track_running_stats: bool = True,
        *,
        device: Any = None,
        dtype: DTypeLike | None = None,
    ) -> None:
        super().__init__()
        check_device(device)
        self.num_features, self.eps, self.momentum = num_features, eps, momentum
        self.track_running_stats, dtype = track_running_stats, float_dtype(dtype)
        self.weight = np.ones(num_features, dtype) if affine else None
        self.bias = np.zeros(num_features, dtype) if affine else None
        statistics = {
            "running_mean": np.zeros(num_features, dtype),
            "running_var": np.ones(num_features, dtype),
            "num_batches_tracked": np.zeros((), np.int64),
        }
        for name, start in statistics.items():
            self.register_buffer(name, start if track_running_stats else None)

    def _check(self, input: Any) -> None:
        if input.ndim not in self.ranks or input.shape[1] != self.num_features:
            kind = f"{type(self).__name__}({self.num_features})"
            raise ValueError(f"{kind} cannot take an input of shape {input.shape}")

    def forward(self, input: Any) -> Any:
        self._check(input)
        mean, variance, momentum = self.running_mean, self.running_var, self.momentum
        if self.training and self.track_running_stats:
            if momentum is None:
                momentum = 1 / (int(self.num_batches_tracked) + 1)
        elif self.training:
            mean = variance = None
        from_batch = self.training or mean is None
        options: Any = self.weight, self.bias, from_batch, momentum, self.eps
        output = normalisation.batch_norm(input, mean, variance, *options)
        if self.training and self.track_running_stats:
            self.num_batches_tracked[...] += 1
        return output


class BatchNorm1d(BatchNorm):
    ranks = 2, 3


class BatchNorm2d(BatchNorm):
    ranks = (4,)


class BatchNorm3d(BatchNorm):
    ranks = (5,)


class _InstanceNorm(BatchNorm):
    """Normalises each channel of each example. The batch axis may be left out."""

    def __init__(
        self,
        num_features: int,
        eps: float = 1e-5,
        momentum: float | None = 0.1,
        affine: bool = False,
        track_running_stats: bool = False,
        **options: Any,
    ) -> None:
        super().__init__(num_features, eps, momentum, affine, track_running_stats, **options)

    def forward(self, input: Any) -> Any:
        x = input[None] if input.ndim == self.ranks[0] - 1 else input
        self._check(x)
        from_input = self.training or not self.track_running_stats
        momentum = 0.0 if self.momentum is None else self.momentum
        arrays = self.running_mean, self.running_var, self.weight, self.bias
        output = normalisation.instance_norm(x, *arrays, from_input, momentum, self.eps)
        return output.reshape(input.shape)


class InstanceNorm1d(_InstanceNorm):
    ranks = (3,)


class InstanceNorm2d(_InstanceNorm):
    ranks = (4,)


class InstanceNorm3d(_InstanceNorm):
    ranks = (5,)


class GroupNorm(Module):
    def __init__(
        self,
        num_groups: int,
        num_channels: int,
        eps: float = 1e-5,
        affine: bool = True,
        *,
        device: Any = None,
        dtype: DTypeLike | None = None,
    ) -> None:
        super().__init__()
        check_device(device)
        if num_groups < 1 or num_channels % num_groups:
            raise ValueError(f"{num_channels} channels cannot make {num_groups} groups")
        self.num_groups, self.num_channels, self.eps = num_groups, num_channels, eps
        dtype = float_dtype(dtype)
        self.weight = np.ones(num_channels, dtype) if affine else None
        self.bias = np.zeros(num_channels, dtype) if affine else None

    def forward(self, input: Any) -> Any:
        return normalisation.group_norm(input, self.num_groups, self.weight, self.bias, self.eps)


class RMSNorm(Module):
    def __init__(
        self,
        normalized_shape: int | Sequence[int],
        eps: float | None = None,
        elementwise_affine: bool = True,
        *,
        device: Any = None,
        dtype: DTypeLike | None = None,
    ) -> None:
        super().__init__()
        check_device(device)
        shape, dtype = tuple(np.ravel(normalized_shape).tolist()), float_dtype(dtype)
        self.normalized_shape, self.eps = shape, eps
        self.weight = np.ones(shape, dtype) if elementwise_affine else None

    def forward(self, input: Any) -> Any:
        return normalisation.rms_norm(input, self.normalized_shape, self.weight, self.eps)
