"""Matrix products, factorisations and solves.

They are built on the elementwise, indexing and reduction ops.
"""
