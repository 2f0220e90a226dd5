"""The primitives, by family. An op's type rule, meaning, derivative and samples sit together."""

from ad.ops import (
    algebra,
    convolution,
    effects,
    elementwise,
    fourier,
    indexing,
    pooling,
    products,
    reduction,
    solving,
    sparse,
    special,
    spectral,
)

__all__ = [
    "algebra",
    "convolution",
    "effects",
    "elementwise",
    "fourier",
    "indexing",
    "pooling",
    "products",
    "reduction",
    "solving",
    "sparse",
    "special",
    "spectral",
]
