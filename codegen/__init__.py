"""Loop IR to Numba kernels. This package knows nothing of tracing or derivatives."""
