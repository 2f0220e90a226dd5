"""Writing LLVM text: the builder, typed registers, the target, and CPython's C API.

It imports nothing else of `codegen`.
"""
