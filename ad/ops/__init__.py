"""The primitives, by family. An op's type rule, meaning, derivative and samples sit together."""

from ad.ops import algebra, effects, elementwise, indexing, products, reduction

__all__ = ["algebra", "effects", "elementwise", "indexing", "products", "reduction"]
