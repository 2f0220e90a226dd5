"""What a running kernel stands on: its frame, scratch memory, threads and failures.

It imports `codegen.llvm`, `codegen.jit` and the loop IR.
"""
