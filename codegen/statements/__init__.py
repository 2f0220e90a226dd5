"""Emitting the statements of the loop IR, with explicit vector loops for nests.

It imports `kernels`, `runtime`, `maths`, `cost`, `llvm` and the loop IR.
"""
