"""Loop IR to Numba kernels. This package knows nothing of tracing or derivatives."""

from codegen.compiler import Compiled, compile_program, host_target

__all__ = ["Compiled", "compile_program", "host_target"]
