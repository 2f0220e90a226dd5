"""Forward and reverse mode, Jacobians, and derivatives that users or the implicit function
theorem supply.

It imports `tape` and `remat`.
"""
