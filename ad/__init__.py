"""jitgrad: JIT-compiled automatic differentiation for plain NumPy."""

import importlib
from typing import TYPE_CHECKING, Any

import ad.lib  # noqa: F401  (registers what stands in for NumPy under a trace)
from ad.api.checkpoint import checkpoint
from ad.api.explain import explain
from ad.api.gradients import grad, jit, value_and_grad
from ad.api.mapping import vmap
from ad.api.matrices import hessian, jacobian
from ad.api.products import hvp, jvp, stop_gradient, vjp
from ad.errors import TraceError

if TYPE_CHECKING:
    from ad import distributed, nn, optim

__all__ = [
    "TraceError",
    "checkpoint",
    "distributed",
    "explain",
    "grad",
    "hessian",
    "hvp",
    "jacobian",
    "jit",
    "jvp",
    "nn",
    "optim",
    "stop_gradient",
    "value_and_grad",
    "vjp",
    "vmap",
]


def __getattr__(name: str) -> Any:
    """Load the subpackages on first use, so that `import ad` stays quick."""
    if name in ("distributed", "nn", "optim"):
        return importlib.import_module(f"ad.{name}")
    raise AttributeError(f"module 'ad' has no attribute {name!r}")
