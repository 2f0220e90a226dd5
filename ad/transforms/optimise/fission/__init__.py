"""Loop fission: moving work out of a recurrence, to be done for many iterations at once.

It imports the analyses of `ad.transforms.optimise`, and not its pipeline.
"""
