"""The edge of a trace: guards on what it read from outside, and write-backs of what it changed.

It imports `ad.trace.values` and the base of `ad.trace`.
"""
