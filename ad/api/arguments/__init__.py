"""Between users' containers and the flat lists of IR values that transforms work on.

It also names the parameters of modules, and gives gradients the notes that optimisers read.
It imports the tracer and `ad.lib`, and none of the transforms of `ad.api`.
"""
