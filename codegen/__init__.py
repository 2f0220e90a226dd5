"""Loop IR to Numba kernels. This package knows nothing of tracing or derivatives.

Its layers, from the top: `compiler` and `verifier`; `entry` and `printer`; `statements`; `kernels`
and `maths`; `runtime`; `cost` and `jit`; `llvm`; `config` and `loopir`.
"""

from codegen.compiler import Compiled, compile_program, host_target
from codegen.verifier import verify

__all__ = ["Compiled", "compile_program", "host_target", "verify"]
