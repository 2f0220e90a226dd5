"""Array IR to loop IR: fusion and buffer assignment.

It imports `ad.ir`, `ad.ops`, `ad.transforms` and the loop IR of `codegen`.
"""

from ad.lower.function import Lowered, lower

__all__ = ["Lowered", "lower"]
