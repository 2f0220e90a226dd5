"""The ways into a kernel: from Python, from C, and from a user's `njit` function.

They may import all of `codegen` but `compiler`.
"""
