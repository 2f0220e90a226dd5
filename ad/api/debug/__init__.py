"""Tools for looking into a compiled function: `check_grads`, `debug_nans` and `explain`.

They may import the transforms of `ad.api`, and none of those imports them.
"""
