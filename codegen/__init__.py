"""Loop IR to Numba kernels. This package knows nothing of tracing or derivatives.

Its layers, from the top: `compiler` and `verifier`; `entry`; `statements`; `kernels`; `runtime`;
`jit` and `maths`; `cost`; `llvm`; `printer`; `loopir` and `config`.
"""

from codegen.compiler import Compiled, compile_program, host_target
from codegen.verifier import verify

__all__ = ["Compiled", "compile_program", "host_target", "verify"]
