"""`numpy.random` and Python's `random`. They may import the rest of `ad.lib.numpy`."""
