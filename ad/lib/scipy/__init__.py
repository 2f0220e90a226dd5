"""Overloads of SciPy, in files named after its modules. SciPy itself is imported only on use.

They may import `ad.lib.numpy`, `ad.lib.python` and `ad.lib.complex`.
"""
