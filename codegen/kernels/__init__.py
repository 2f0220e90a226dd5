"""Tuned routines that a `Kernel` statement can name. `table` lists them.

They import `runtime`, `cost`, `llvm` and the loop IR.
"""
