"""Control flow on traced values: branches, loops and iteration, as IR regions.

It imports `ad.trace.values`, and knows nothing of Python's syntax.
"""
