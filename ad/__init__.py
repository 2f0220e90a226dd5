"""jitgrad: JIT-compiled automatic differentiation for plain NumPy."""

import ad.lib  # noqa: F401  (registers what stands in for NumPy under a trace)
from ad.api.gradients import grad, jit, value_and_grad
from ad.errors import TraceError

__all__ = ["TraceError", "grad", "jit", "value_and_grad"]
