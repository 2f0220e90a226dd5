"""Tuned routines that a `Kernel` statement can name. `table` lists them.

They import `codegen.runtime` and `codegen.llvm`.
"""
