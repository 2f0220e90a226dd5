"""Overloads of NumPy, for real arrays.

Of `ad.lib` they import only `convert` and `hosted`.
"""
