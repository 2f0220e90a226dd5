"""Array IR to loop IR: fusion and buffer assignment."""

from ad.lower.function import Lowered, compile_function, lower

__all__ = ["Lowered", "compile_function", "lower"]
