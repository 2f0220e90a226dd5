"""Passes from IR to IR: differentiation, rematerialisation and optimisation.

They import `ad.ir` and `ad.ops`, and know nothing of the tracer.
"""
