"""Linear, embedding, normalisation, dropout and reshaping layers."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import Any, ClassVar

import numpy as np
from numpy.typing import DTypeLike

from ad.lib.convert import to_axis
from ad.nn.functional import basic
from ad.nn.functional.checks import check_fraction
from ad.nn.module import Module, float_dtype
from ad.nn.random import Seed, Stochastic, generator, own_generator, uniform


class Identity(Module):
    def forward(self, input: Any) -> Any:
        return input


class Linear(Module):
    def __init__(
        self,
        in_features: int,
        out_features: int,
        bias: bool = True,
        *,
        dtype: DTypeLike | None = None,
        rng: Seed = None,
    ) -> None:
        super().__init__()
        self.in_features, self.out_features, rng = in_features, out_features, generator(rng)
        self.weight = uniform(rng, in_features, (out_features, in_features), dtype)
        self.bias = uniform(rng, in_features, (out_features,), dtype) if bias else None

    def forward(self, input: Any) -> Any:
        return basic.linear(input, self.weight, self.bias)


class Embedding(Module):
    def __init__(
        self,
        num_embeddings: int,
        embedding_dim: int,
        padding_idx: int | None = None,
        *,
        dtype: DTypeLike | None = None,
        rng: Seed = None,
    ) -> None:
        super().__init__()
        self.num_embeddings, self.embedding_dim = num_embeddings, embedding_dim
        self.padding_idx = padding_idx
        shape = num_embeddings, embedding_dim
        self.weight = generator(rng).standard_normal(shape).astype(float_dtype(dtype))
        if padding_idx is not None:
            self.weight[padding_idx] = 0

    def forward(self, input: Any) -> Any:
        return basic.embedding(input, self.weight, self.padding_idx)


class LayerNorm(Module):
    def __init__(
        self,
        normalized_shape: int | Sequence[int],
        eps: float = 1e-5,
        elementwise_affine: bool = True,
        bias: bool = True,
        *,
        dtype: DTypeLike | None = None,
    ) -> None:
        super().__init__()
        shape, dtype = tuple(np.ravel(normalized_shape).tolist()), float_dtype(dtype)
        self.normalized_shape, self.eps = shape, eps
        self.weight = np.ones(shape, dtype) if elementwise_affine else None
        self.bias = np.zeros(shape, dtype) if elementwise_affine and bias else None

    def forward(self, input: Any) -> Any:
        return basic.layer_norm(input, self.normalized_shape, self.weight, self.bias, self.eps)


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
        dtype: DTypeLike | None = None,
    ) -> None:
        super().__init__()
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

    def forward(self, input: Any) -> Any:
        if input.ndim not in self.ranks or input.shape[1] != self.num_features:
            kind = f"{type(self).__name__}({self.num_features})"
            raise ValueError(f"{kind} cannot take an input of shape {input.shape}")
        mean, variance, momentum = self.running_mean, self.running_var, self.momentum
        if self.training and self.track_running_stats:
            if momentum is None:
                momentum = 1 / (int(self.num_batches_tracked) + 1)
        elif self.training:
            mean = variance = None
        from_batch = self.training or mean is None
        options: Any = self.weight, self.bias, from_batch, momentum, self.eps
        output = basic.batch_norm(input, mean, variance, *options)
        if self.training and self.track_running_stats:
            self.num_batches_tracked[...] += 1
        return output


class BatchNorm1d(BatchNorm):
    ranks = 2, 3


class BatchNorm2d(BatchNorm):
    ranks = (4,)


class BatchNorm3d(BatchNorm):
    ranks = (5,)


class Dropout(Stochastic):
    def __init__(self, p: float = 0.5, *, rng: Seed = None) -> None:
        super().__init__()
        check_fraction(p, "a dropout probability")
        self.p, self.rng = p, own_generator(rng)

    def forward(self, input: Any) -> Any:
        return basic.dropout(input, self.p, self.training, rng=self.rng)


class Flatten(Module):
    def __init__(self, start_dim: int = 1, end_dim: int = -1) -> None:
        super().__init__()
        self.start_dim, self.end_dim = start_dim, end_dim

    def forward(self, input: Any) -> Any:
        start, stop = to_axis(self.start_dim, input.ndim), to_axis(self.end_dim, input.ndim) + 1
        if start >= stop:
            raise ValueError("start_dim must not come after end_dim")
        shape = input.shape
        return input.reshape((*shape[:start], math.prod(shape[start:stop]), *shape[stop:]))


class Unflatten(Module):
    def __init__(self, dim: int, unflattened_size: Sequence[int]) -> None:
        super().__init__()
        self.dim, self.unflattened_size = dim, tuple(unflattened_size)

    def forward(self, input: Any) -> Any:
        axis, shape = to_axis(self.dim, input.ndim), input.shape
        return input.reshape((*shape[:axis], *self.unflattened_size, *shape[axis + 1 :]))
