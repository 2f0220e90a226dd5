"""Rematerialisation: the tape budget, snapshots of long loops, and `checkpoint`.

It imports `tape`, and not `autodiff`.
"""
