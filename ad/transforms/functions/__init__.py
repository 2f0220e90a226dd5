"""Functions in the IR: recursion, and code that is shared between calls.

It imports `autodiff` and `optimise`.
"""
