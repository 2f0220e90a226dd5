"""jitgrad: JIT-compiled automatic differentiation for plain NumPy."""

import importlib
from typing import TYPE_CHECKING, Any

import ad.lib  # noqa: F401  (registers what stands in for NumPy under a trace)
from ad.api.callback import callback
from ad.api.checking import check_grads
from ad.api.checkpoint import checkpoint
from ad.api.custom import custom_jvp, custom_vjp
from ad.api.debugging import debug_nans
from ad.api.explain import explain
from ad.api.gradients import grad, jit, value_and_grad
from ad.api.implicit import fixed_point
from ad.api.mapping import vmap
from ad.api.matrices import hessian, jacobian
from ad.api.native import c_callback
from ad.api.products import hvp, jvp, stop_gradient, vjp
from ad.api.vectors import ravel
from ad.errors import TraceError

if TYPE_CHECKING:
    from ad import distributed, nn, optim

__all__ = [
    "TraceError",
    "c_callback",
    "callback",
    "check_grads",
    "checkpoint",
    "custom_jvp",
    "custom_vjp",
    "debug_nans",
    "distributed",
    "explain",
    "fixed_point",
    "grad",
    "hessian",
    "hvp",
    "jacobian",
    "jit",
    "jvp",
    "nn",
    "optim",
    "ravel",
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
