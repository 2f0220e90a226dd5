"""The path of a call: finding or compiling a version of a function, and running it.

It imports every stage of the compiler, and nothing of `ad.api`.
"""
