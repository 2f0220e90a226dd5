"""Overloads of Python's builtins, operators and standard library.

They may import `ad.lib.numpy`, since an operator on arrays is a ufunc.
"""
