"""`numpy.linalg`, and NumPy's products. They may import the rest of `ad.lib.numpy`."""
