"""Convolution and its gradients, in register tiles.

It imports `codegen.runtime` and `codegen.llvm`.
"""
