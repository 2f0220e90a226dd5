"""`scipy.special`."""

from __future__ import annotations

from ad.ir import PRIMITIVES
from ad.lib.ufuncs import ufunc
from ad.ops import special  # noqa: F401

for _name in ("gammaln", "erf", "erfc", "expit"):
    ufunc(f"scipy.special.{_name}", PRIMITIVES[_name])
