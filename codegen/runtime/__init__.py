"""What a running kernel stands on: its frame, scratch memory, threads and failures.

It imports `jit`, `cost`, `llvm`, `config` and the loop IR.
"""
