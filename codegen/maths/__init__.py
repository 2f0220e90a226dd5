"""The scalar and vector operations of the loop IR, and the elementary functions.

It imports `codegen.llvm` and `codegen.loopir`.
"""
