"""Sharing whole loops among threads.

It imports the analyses of `ad.transforms.optimise`, and not its pipeline.
"""
