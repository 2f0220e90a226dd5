"""Control flow on traced values: branches, loops and iteration, as IR regions.

It imports `values` and `guards`, and knows nothing of Python's syntax.
"""
