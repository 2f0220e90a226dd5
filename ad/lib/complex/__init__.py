"""The complex forms of overloads, in terms of the real ones, and the Fourier transforms.

They may import `ad.lib.numpy` and `ad.lib.python`.
"""
