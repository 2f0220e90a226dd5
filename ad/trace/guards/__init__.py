"""The edge of a trace: guards on what it read from outside, and write-backs of what it changed.

It may import the rest of `ad.trace`, except `entry`.
"""
