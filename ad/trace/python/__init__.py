"""The interpreter of Python's syntax trees, with its call and attribute protocols.

It imports `ad.trace.control` and `ad.trace.values`.
"""
