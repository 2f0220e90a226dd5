"""`scipy.linalg`. It may import `ad.lib.numpy`.

The `overwrite` options only permit something, so they are ignored.
"""

from ad.lib.scipy.linalg.solvers import solve_banded, solve_triangular

__all__ = ["solve_banded", "solve_triangular"]
