"""Loop IR to Numba kernels. This package knows nothing of tracing or derivatives."""

from codegen.compiler import Compiled, compile_program

__all__ = ["Compiled", "compile_program"]
