"""The interpreter of Python's syntax trees, with its call and attribute protocols.

It imports `ad.trace.control`, `ad.trace.guards` and `ad.trace.values`.
"""
