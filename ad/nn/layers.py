"""Linear, embedding, dropout, PReLU and reshaping layers."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import Any, ClassVar, Self

import numpy as np
from numpy.typing import DTypeLike

from ad.lib.convert import to_axis
from ad.nn.compiling import is_constant
from ad.nn.functional import activations, basic, dropouts
from ad.nn.functional.checks import check_fraction
from ad.nn.module import Module, check_device, float_dtype
from ad.nn.random import Seed, Stochastic, generator, own_generator, uniform
from ad.optim.state import as_array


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
        device: Any = None,
        dtype: DTypeLike | None = None,
        rng: Seed = None,
    ) -> None:
        super().__init__()
        check_device(device)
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
        sparse: bool = False,
        device: Any = None,
        dtype: DTypeLike | None = None,
        rng: Seed = None,
    ) -> None:
        super().__init__()
        check_device(device)
        self.num_embeddings, self.embedding_dim = num_embeddings, embedding_dim
        self.padding_idx = padding_idx
        shape = num_embeddings, embedding_dim
        self.weight = generator(rng).standard_normal(shape).astype(float_dtype(dtype))
        if padding_idx is not None:
            self.weight[padding_idx] = 0

    @classmethod
    def from_pretrained(
        cls,
        embeddings: Any,
        freeze: bool = True,
        padding_idx: int | None = None,
        *,
        sparse: bool = False,
    ) -> Self:
        """An embedding whose rows are a copy of `embeddings`."""
        weight = as_array(embeddings)
        if weight.ndim != 2:
            raise ValueError(f"embeddings have two axes, not the shape {weight.shape}")
        made = cls(0, weight.shape[1])
        made.num_embeddings, made.padding_idx = len(weight), padding_idx
        made.weight = np.array(weight, "f8" if weight.dtype == "f8" else "f4", order="C")
        return made.requires_grad_(not freeze)

    def forward(self, input: Any) -> Any:
        return basic.embedding(input, self.weight, self.padding_idx)


class Dropout(Stochastic):
    function: ClassVar[Any] = staticmethod(dropouts.dropout)

    def __init__(self, p: float = 0.5, inplace: bool = False, *, rng: Seed = None) -> None:
        super().__init__()
        check_fraction(p, "a dropout probability")
        # An int is a constant to the compiler, so no dropout costs nothing.
        self.p, self.rng = p or 0, own_generator(rng)

    def forward(self, input: Any) -> Any:
        is_on = self.training and not is_constant(self.p, 0)
        return self.function(input, self.p, is_on, rng=self.rng)


class Dropout1d(Dropout):
    function = staticmethod(dropouts.dropout1d)


class Dropout2d(Dropout):
    function = staticmethod(dropouts.dropout2d)


class Dropout3d(Dropout):
    function = staticmethod(dropouts.dropout3d)


class PReLU(Module):
    def __init__(
        self,
        num_parameters: int = 1,
        init: float = 0.25,
        *,
        device: Any = None,
        dtype: DTypeLike | None = None,
    ) -> None:
        super().__init__()
        check_device(device)
        self.num_parameters, self.weight = (
            num_parameters,
            np.full(num_parameters, init, float_dtype(dtype)),
        )

    def forward(self, input: Any) -> Any:
        return activations.prelu(input, self.weight)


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
